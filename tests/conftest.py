"""Every test may use the harness's fixtures; a cluster boots only when one asks for it."""

pytest_plugins = ["tests.harness.fixtures"]
