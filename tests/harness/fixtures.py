"""The pytest plugin: options, fixtures, test order and failure reports."""

import contextlib
import os
from pathlib import Path

import pytest

from tests.harness import report, waiting
from tests.harness.admission import AdmissionWebhook
from tests.harness.cluster import named_cluster, sandbox_cluster
from tests.harness.proxy import Proxy
from tests.harness.world import World

KUBECONFIG_VARIABLE = "MAKEWAY_E2E_KUBECONFIG"
WORLDS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption(
        "--e2e-kubeconfig",
        default=os.environ.get(KUBECONFIG_VARIABLE),
        help="test the makeway that runs in this cluster, not a sandbox "
        f"(also ${KUBECONFIG_VARIABLE}; $KUBECONFIG is never used)",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "operator_may_raise: the operator may log a traceback")


def pytest_collection_modifyitems(items):
    """Keep the tests that share an operator together, since every other kind stops it."""

    def group(item):
        names = getattr(item, "fixturenames", ())
        if "cluster" not in names:
            return 2  # mostly quick, so they fill the workers evenly at the end
        return int("world" in names and "operators" not in names)

    items.sort(key=group)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """The operator retries after an exception, which would hide the bug from a passing test."""
    result = yield
    if not item.get_closest_marker("operator_may_raise"):
        for world in item.stash.get(WORLDS, []):
            for operator in world.cluster.started_operators():
                if tracebacks := operator.tracebacks():
                    pytest.fail(f"{operator.name} logged:\n{tracebacks[0]}", pytrace=False)
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    result = yield
    if result.failed and call.when != "teardown":
        for world in item.stash.get(WORLDS, []):
            result.sections += report.sections(world)
    return result


@pytest.fixture(scope="session", autouse=True)
def _no_current_context():
    """Nothing that a test starts can fall back on the user's own cluster."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", os.devnull)
        patch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        yield


@pytest.fixture(scope="session")
def cluster(request):
    """One cluster for all the tests of this process."""
    named = request.config.getoption("--e2e-kubeconfig")
    with named_cluster(Path(named).absolute()) if named else sandbox_cluster() as cluster:
        yield cluster


@pytest.fixture
def make_world(request):
    """`make_world(cluster)`, for a test with a cluster of its own or with several worlds."""
    with contextlib.ExitStack() as stack:

        def make(cluster):
            world = World(cluster)
            request.node.stash.setdefault(WORLDS, []).append(world)
            stack.callback(_close, world)
            if cluster not in waiting.CLUSTERS:
                waiting.CLUSTERS.append(cluster)
                stack.callback(waiting.CLUSTERS.remove, cluster)
            return world

        yield make


def _close(world):
    plane = world.cluster.sandbox
    if plane and not plane.folder.exists():
        return  # the test's own cluster has ended already
    world.close()


@pytest.fixture
def world(request, cluster, make_world):
    """A test's own part of the cluster. The shared operator runs, unless it has `operators`."""
    if cluster.sandbox and "operators" not in request.fixturenames:
        cluster.operators.shared().forget_log()
    return make_world(cluster)


@pytest.fixture
def bare_world(operators, world):
    """A world with no operator running."""
    return world


@pytest.fixture
def operators(cluster, make_world):
    """Starts the test's own operators. They end before its world is cleared."""
    cluster.operators.stop_all()
    yield cluster.operators
    if "kube-apiserver" not in cluster.plane.children:
        cluster.plane.start_api_server()
    cluster.operators.stop_all()


@pytest.fixture
def admission(world, tmp_path):
    """A webhook of somebody else's. Set its `judge` to delay or refuse the operator's writes."""
    if not world.cluster.sandbox:
        pytest.skip("the API server must reach this machine's loopback")
    with contextlib.closing(AdmissionWebhook(world, tmp_path)) as webhook:
        configuration = webhook.register()
        yield webhook
        world.delete(configuration)


@pytest.fixture
def proxy(cluster):
    """For `operators.start(proxy=proxy)`."""
    proxy = Proxy(cluster.plane)
    yield proxy
    proxy.close()
    if proxy.errors:
        raise proxy.errors[0]
