"""Gangs that makeway does not admit, as victims and as preemptors."""

import pytest
import yaml

from tests.e2e.foreign_gangs.declarations import APIS, POD_GROUPS, members
from tests.e2e.preemption_helpers import (
    HIGH,
    LOW,
    READY_TO_EVICT,
    apply_policy,
    budget,
    names,
    notices,
    preempt,
    refusal,
    refused,
    running,
    served,
)
from tests.harness.cluster import ROOT
from tests.harness.command_line import makeway, on
from tests.harness.explaining import explained, explained_victims


def app(name):
    return {"podSelector": {"matchLabels": {"app": name}}}


def victims_in_snapshot(world, path, pod):
    assert on(world, "snapshot", path).status == 0
    ran = makeway("explain", pod.name, "-n", world.namespace, "--snapshot", path, "-o", "json")
    return sorted(victim["name"] for victim in ran.json["victims"])


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
def test_a_victim_gang_is_priced_budget_checked_noticed_and_evicted_whole(world, api):
    api.declare(world, "train", 4)
    world.node("a", gpus=1)
    running(world, "solo")  # the oldest, so any one member would be cheaper
    world.nodes(2, gpus=2)
    gang = world.wait_running(*members(world, api, "train", 4, priority=LOW))
    apply_policy(world, protect=[*api.protect, {"match": app("train"), "notice": "1h"}])
    assert preempt(world, "first") == ["solo"]

    for_three = budget(world, "train", min_available=1, allowed=3)
    second = refused(world, "DisruptionBudget", "second")
    world.delete(for_three)

    world.wait_for(lambda: sorted(notices(world)) == names(gang))
    assert len(set(notices(world).values())) == 1
    assert world.evicted() == ["solo"]
    for pod in gang:
        world.annotate(pod, {READY_TO_EVICT: "true"})
    record = served(world, second)
    assert world.evicted() == ["solo", *names(gang)]
    assert {victim["workload"] for victim in record.at("status.victims")} == {
        api.gang_name("train")
    }


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
def test_a_gang_preempts_only_if_all_its_pending_pods_then_fit(world, api):
    declared = api.declare(world, "train", 2)
    world.nodes(2, gpus=1)
    victims = [running(world, "batch"), running(world, "kept", labels={"app": "kept"})]
    gang = members(world, api, "train", 2, priority=HIGH)
    apply_policy(world, protect=[*api.protect, {"match": app("kept"), "preemptible": False}])

    world.wait_for(lambda: world.events(declared or gang[0], "PreemptionBlocked"))
    assert "PartialFit" in [reason["code"] for reason in explained(world, gang[1])["reasons"]]
    assert not world.preemptions() and not world.evicted()

    world.patch(victims[1], {"metadata": {"labels": {"app": "batch"}}})

    world.wait_running(*gang)
    record = world.wait_preemption(api.gang_name("train"))
    world.wait_no_holds()
    assert record.at("spec.preemptor.kind") == api.kind
    assert world.preemptions() == [record]
    assert world.evicted() == names(victims)


@pytest.mark.parametrize("api", POD_GROUPS.values(), ids=POD_GROUPS)
def test_a_group_is_whole_until_its_minimum_can_be_read(world, api, tmp_path):
    world.node(gpus=3)
    gang = world.wait_running(*members(world, api, "train", 3, priority=LOW))
    urgent = world.pod("urgent", gpus=1, priority=HIGH)
    world.wait_unschedulable(urgent)
    apply_policy(world, "trial", mode="DryRun")
    assert explained_victims(world, urgent) == set(names(gang))  # the CRD is not there

    group = api.declare(world, "train", 2)
    assert victims_in_snapshot(world, tmp_path / "readable.json", urgent) == ["train-2"]

    world.patch(group, {"spec": {"minMember": "two"}})
    assert victims_in_snapshot(world, tmp_path / "unreadable.json", urgent) == names(gang)
    budget(world, "train", min_available=2, allowed=1)
    apply_policy(world)
    refusal(world, urgent, "DisruptionBudget")

    world.patch(group, {"spec": {"minMember": 2}})
    served(world, urgent)
    assert world.evicted() == ["train-2"]


def test_the_example_for_jobs_evicts_an_indexed_job_whole_and_once(world):
    example = yaml.safe_load((ROOT / "manifests/examples/group-by-job.yaml").read_text())
    world.node(gpus=3)
    gang = world.wait_replicas(world.job("train", 3, indexed=True, gpus=1, priority=LOW))
    apply_policy(world, protect=example["spec"]["protect"])

    assert preempt(world) == names(gang)
