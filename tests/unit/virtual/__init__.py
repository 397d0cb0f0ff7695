"""The operator's real controllers, run against a cluster in memory on a clock that never waits."""
