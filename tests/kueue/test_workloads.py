"""Which pods are a Workload's, how they rank, and what stopping them costs."""

from tests.harness.explaining import explained, explained_victims
from tests.harness.waiting import stays
from tests.kueue.queues import WORKLOAD

ZONE = "topology.kubernetes.io/zone"
FLAG = "--kueue-priority=workload"
ELASTIC = {"annotations": {"kueue.x-k8s.io/elastic-job": "true"}}


def test_a_resized_job_is_stopped_through_its_current_workload(world, kueue):
    world.node("a", gpus=3)
    kueue.queue()
    job = kueue.job("train", 2, gpus=1, priority=10, metadata=ELASTIC)
    world.wait_replicas(job)
    first = kueue.workload(job)
    pods = world.wait_replicas(world.patch(job, {"spec": {"parallelism": 3}}))
    world.wait_for(lambda: world.get(first).is_true("Finished"))
    assert first.name in {pod.annotations["kueue.x-k8s.io/workload"] for pod in pods}
    world.preemption_policy()

    world.wait_running(world.pod("urgent", gpus=1, priority=1000))

    assert kueue.stops(job) == ["Preempted"]
    assert world.evicted() == []
    assert not world.get(job).is_true("Failed")


def test_a_job_that_has_grown_preempts_for_its_new_pod(world, kueue):
    world.node("a", gpus=3)
    kueue.queue()
    job = kueue.job("train", 2, gpus=1, priority=1000, metadata=ELASTIC)
    world.wait_replicas(job)
    world.wait_running(world.pod("victim", gpus=1, priority=10))
    world.preemption_policy()

    world.wait_replicas(world.patch(job, {"spec": {"parallelism": 3}}))

    assert world.evicted() == ["victim"]


def test_a_job_that_waits_to_grow_is_stopped(world, kueue):
    world.node("a", gpus=2)
    kueue.queue(gpus=2)
    job = kueue.job("train", 2, gpus=1, priority=10, metadata=ELASTIC)
    world.wait_replicas(job)
    world.patch(job, {"spec": {"parallelism": 3}})
    world.wait_for(lambda: len(kueue.workloads(job)) == 2)
    world.preemption_policy()

    world.delete(world.wait_running(world.pod("urgent", gpus=1, priority=1000)))

    assert world.evicted() == []
    world.wait_replicas(world.patch(job, {"spec": {"parallelism": 2}}))


def test_a_budget_protects_a_workload_and_is_debited_when_it_goes(world, kueue):
    world.nodes(2, gpus=1)
    kueue.queue()
    job = kueue.job("train", 2, gpus=1, priority=10)
    pods = world.wait_replicas(job)
    budget = world.wait_budget(world.pdb("train", min_available=1), 1)
    world.preemption_policy()
    urgent = world.pod("urgent", gpus=1, priority=1000)
    world.wait_event(urgent, containing="PodDisruptionBudget")
    assert kueue.untouched(job)

    world.patch(budget, {"spec": {"minAvailable": 0}})

    world.wait_running(urgent)
    debit = next(call for call in world.writes("poddisruptionbudgets/status") if call.ok)
    assert set(debit.body["status"]["disruptedPods"]) == {pod.name for pod in pods}
    assert not world.get(job).is_true("Failed")


def test_a_workload_preempts_only_if_all_of_it_then_fits(world, kueue):
    world.node("a", gpus=2)
    kueue.queue()
    world.wait_running(*(world.pod(f"victim-{index}", gpus=1, priority=10) for index in range(2)))
    world.preemption_policy()
    huge = kueue.job("huge", 3, gpus=1, priority=1000)
    world.wait_event(kueue.workload(huge), containing="2 of 3")
    assert world.evicted() == []
    kueue.delete(huge)

    world.wait_replicas(kueue.job("fitting", 2, gpus=1, priority=1000))

    assert world.evicted() == ["victim-0", "victim-1"]


def test_a_deployment_under_kueue_is_spread(world, kueue):
    for zone in "ab":
        world.node(zone, labels={ZONE: zone})
    kueue.queue()
    spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    policy = world.placement_policy(defaultSpread=[spread])
    world.wait_for(lambda: world.get(policy).is_true("Ready"))

    pods = world.wait_replicas(kueue.deployment("serve", 4))

    assert all(pod.at("spec.topologySpreadConstraints.0.topologyKey") == ZONE for pod in pods)
    assert sorted(pod.node[-1] for pod in pods) == [*"aabb"]


def test_a_pod_of_a_deployment_under_kueue_is_a_victim_alone(world, kueue):
    world.node("a", gpus=2)
    kueue.queue()
    pods = world.wait_replicas(kueue.deployment("serve", 2, gpus=1, priority=10))
    world.preemption_policy()

    world.wait_running(world.pod("urgent", gpus=1, priority=1000))

    assert len([pod for pod in pods if (now := world.get(pod)) and now.running]) == 1


def test_a_group_of_plain_pods_goes_whole_and_its_replacements_run_afterwards(world, kueue):
    world.nodes(2, gpus=1)
    kueue.queue()
    options = {"total": 2, "gpus": 1, "priority": 10}
    pods = world.wait_running(*(kueue.group_pod("train", name, **options) for name in "ab"))
    world.preemption_policy()

    urgent = world.wait_running(world.pod("urgent", gpus=1, priority=1000))

    assert {victim["name"] for victim in world.wait_preemption().status["victims"]} == {"a", "b"}
    assert all(not (now := world.get(pod)) or now.terminating for pod in pods)
    assert world.evicted() == []
    world.delete(urgent)
    world.wait_running(*(kueue.group_pod("train", name, **options) for name in "cd"))


def test_a_group_of_plain_pods_preempts_whole_and_is_stopped_for_a_lost_node(world, kueue):
    world.nodes(2, gpus=1)
    kueue.queue()
    world.wait_running(*(world.pod(f"victim-{index}", gpus=1, priority=10) for index in range(2)))
    world.preemption_policy()
    world.taint_policy()
    options = {"total": 2, "gpus": 1, "priority": 1000}
    lost, healthy = world.wait_running(*(kueue.group_pod("train", n, **options) for n in "ab"))
    assert world.wait_preemption().at("spec.preemptor.name") == "train"

    world.taint(lost.node, effect="NoExecute")
    world.wait_for(lambda: world.get(lost).status["phase"] == "Failed")
    kueue.group_pod("train", "c", **options)

    world.wait_for(lambda: not (now := world.get(healthy)) or now.terminating)
    replacements = [kueue.group_pod("train", name, **options) for name in "de"]
    stays(lambda: world.get(WORKLOAD, "train").is_true("makeway.dev/KeptOut"), seconds=2)
    world.node("spare", gpus=1)
    world.wait_running(*replacements)
    assert world.evicted() == ["victim-0", "victim-1"]


def test_a_stopped_workload_has_to_pass_its_admission_checks_again(world, kueue):
    world.node("a", gpus=1)
    kueue.queue(checked=True)
    job = kueue.job("train", gpus=1, priority=10)
    kueue.pass_check(job)
    world.wait_replicas(job)
    world.preemption_policy()

    world.delete(world.wait_running(world.pod("urgent", gpus=1, priority=1000)))

    world.wait_for(lambda: not kueue.workload(job).is_true("Evicted"))
    assert kueue.workload(job).at("status.admissionChecks.0.state") == "Pending"
    assert world.pods(job) == []
    kueue.pass_check(job)
    world.wait_replicas(job)


def test_priority_classes_that_are_ignored_are_warned_of(world, kueue):
    world.node("a", gpus=1)
    kueue.queue()
    policy = world.preemption_policy()

    kueue.job("train", gpus=1, queue_labels=kueue.priority_class(10_000))

    world.wait_for(lambda: FLAG in world.get(policy).condition("Ready").get("message", ""))
    assert FLAG in " ".join(world.makeway("doctor").stdout.split())


def test_workloads_rank_by_their_own_priority_on_both_sides(operators, world, kueue):
    operators.start(FLAG)
    world.node("a", gpus=1)
    kueue.queue()
    job = kueue.job("train", gpus=1, queue_labels=kueue.priority_class(10_000))
    world.wait_replicas(job)
    policy = world.preemption_policy()

    pod = world.wait_unschedulable(world.pod("modest", gpus=1, priority=10))
    assert explained(world, pod)["outcome"] == "Blocked"
    stays(lambda: kueue.untouched(job))
    assert FLAG not in world.get(policy).condition("Ready")["message"]

    kueue.delete(job)
    world.wait_running(pod)
    labels = kueue.priority_class(5000)
    assert explained_victims(world, world.pod_manifest("new", gpus=1, labels=labels)) == {"modest"}
    again = kueue.job("again", gpus=1, queue_labels=labels)
    world.wait_replicas(again)
    assert world.wait_preemption(kueue.workload(again)).at("spec.preemptor.priority") == 5000
