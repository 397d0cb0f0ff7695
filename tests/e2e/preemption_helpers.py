"""Steps that the preemption tests share. Each holds `makeway explain` to what then happens."""

import contextlib
import signal
from datetime import datetime

from tests.harness.audit import SCHEDULER
from tests.harness.command_line import on
from tests.harness.explaining import explained, explained_victims
from tests.harness.proxy import Proxy

LOW, HIGH = 10, 1000
EVICT_AT = "makeway.dev/evict-at"
READY_TO_EVICT = "makeway.dev/ready-to-evict"
OVERRIDE = "allowDisruptionByPriorityGreaterThanOrEqual"
OPEN_PHASES = ("Notifying", "Evicting", "Waiting")


def names(pods):
    return sorted(pod.name for pod in pods)


def seconds(timestamp):
    return datetime.fromisoformat(timestamp).timestamp()


def running(world, *pod_names, **options):
    """Running pods with no owner, by default of low priority and with one GPU each."""
    options = {"priority": LOW, "gpus": 1, **options}
    return world.wait_running(*[world.pod(name, **options) for name in pod_names])


def budget(world, app, *, min_available, allowed):
    """A PodDisruptionBudget over app=APP, once its status has settled."""
    return world.wait_budget(world.pdb(app, min_available=min_available), allowed)


def applied(world, policy):
    """The policy, once the operator says that it applies this generation."""
    generation = policy.at("metadata.generation")
    world.wait_for(
        lambda: world.get(policy).condition("Ready").get("observedGeneration") == generation
    )
    return policy


def apply_policy(world, name="preempt", **options):
    world.wait_seen()
    return applied(world, world.preemption_policy(name, **options))


def submit(world, name="urgent", **options):
    """A new pod, by default of high priority and with one GPU, and its foretold victims."""
    manifest = world.pod_manifest(name, **{"priority": HIGH, "gpus": 1, **options})
    foretold = sorted(explained_victims(world, manifest))
    return world.create(manifest), foretold


def served(world, pod):
    """Wait until the preemptor runs and its hold has gone. Returns its Preemption."""
    world.wait_running(pod)
    record = world.wait_preemption(pod, "Succeeded")
    world.wait_no_holds()
    return record


def preempt(world, name="urgent", **options):
    """Submit a pod and see it served. Returns the test's victims, which `explain` foretold."""
    earlier = world.evicted()
    pod, foretold = submit(world, name, **options)
    served(world, pod)
    assert world.evicted() == sorted(earlier + foretold)
    return world.evicted()


def refusal(world, pod, code):
    """Wait for the Event that gives this cause, which `explain` must give too; return its text."""
    event = world.wait_event(pod, "PreemptionBlocked", containing=f"{code}:")
    answer = explained(world, pod)
    assert answer["outcome"] == "Blocked"
    assert code in [reason["code"] for reason in answer["reasons"]]
    return event["message"]


def refused(world, code, name="urgent", **options):
    """Submit a pod and see it refused, with nothing touched for it. Returns the pod."""
    earlier = world.evicted()
    world.wait_seen()
    pod = world.pod(name, **{"priority": HIGH, "gpus": 1, **options})
    refusal(world, pod, code)
    assert not world.preemptions(pod)
    assert world.evicted() == earlier
    return pod


def waiter(world, policy, pod, code):
    """Wait until the policy's status lists the pod with this cause; return the entry."""

    def listed():
        waiters = world.get(policy).at("status.waiters", [])
        return [entry for entry in waiters if (entry["name"], entry["reason"]) == (pod.name, code)]

    return world.wait_for(listed, f"{policy} to list {pod} for {code}")[0]


def serve_a_control(make_world, cluster):
    """Have a later pod of lower priority served elsewhere: earlier ones have had their turn."""
    other = make_world(cluster)
    other.node(cpu=1)
    other.wait_running(other.pod("filler", priority=1, cpu=1))
    other.preemption_policy(take_over=[other.priority_class(2, never=True)])
    served(other, other.pod("control", priority=2, never=True, cpu=1))


def doctor(world, check, result):
    """The findings of one check of `makeway doctor` that have this result."""
    findings = on(world, "doctor", "-o", "json").json["checks"]
    return [each for each in findings if (each["check"], each["result"]) == (check, result)]


def notices(world):
    return {pod.name: at for pod in world.pods() if (at := pod.annotations.get(EVICT_AT))}


def victim_states(record):
    return {victim["name"]: victim["state"] for victim in record.at("status.victims", [])}


def deleted_by_scheduler(world):
    """Its own victims. It may also delete a pod that is leaving already, which changes nothing."""
    removals = world.evictions() + world.deletes(user=None)
    first_by = {}
    for call in sorted(removals, key=lambda call: call.time):
        if call.ok:
            first_by.setdefault(call.name, call.user)
    return sorted(name for name, user in first_by.items() if user == SCHEDULER)


@contextlib.contextmanager
def controllers_frozen(cluster):
    """Meanwhile no budget's status is updated, no claim released and no replica replaced."""
    manager = cluster.plane.children["kube-controller-manager"]
    manager.send(signal.SIGSTOP)
    try:
        yield
    finally:
        manager.send(signal.SIGCONT)


@contextlib.contextmanager
def proxied_operator(cluster, *flags):
    """One operator behind a proxy, for a module's tests to share."""
    cluster.operators.stop_all()
    with contextlib.closing(Proxy(cluster.plane)) as proxy:
        try:
            yield cluster.operators.start(*flags, proxy=proxy, webhooks=False), proxy
        finally:
            cluster.operators.stop_all()


@contextlib.contextmanager
def rules_for_one_test(operator, proxy):
    operator.forget_log()
    yield proxy
    proxy.clear()
    if proxy.errors:
        raise proxy.errors.pop()


def rival_after_first_eviction(world, proxy):
    """Two pods on node a share a budget of two with a third, which a rival evicts between them."""
    web = {"labels": {"app": "web"}, "node": "a"}
    running(world, "web-0", "web-1", **web)
    third = running(world, "web-without-gpu", gpus=0, **web)
    budget(world, "web", min_available=1, allowed=2)

    def spend_the_budget(_):
        assert world.evict(third) == 201

    return proxy.on("POST", "/eviction$", skip=1, before=spend_the_budget)
