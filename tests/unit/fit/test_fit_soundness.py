"""What the victim search relies on, checked by brute force on the differential test's cases."""

from itertools import combinations

import msgspec
import pytest

from makeway.fit.obstacle import Refused
from makeway.fit.whatif import vacate
from makeway.model.cluster import Cluster
from makeway.model.kinds import find_kind
from makeway.model.reasons import Code
from tests.differential.generator import generate
from tests.unit.fit.fit_builders import fitter

MOST_PODS = 6


def decoded(obj):
    """The object, roughly as the API server and the volume controller would leave it."""
    metadata = {"uid": obj["metadata"]["name"], **obj["metadata"]}
    obj = {**obj, "metadata": metadata}
    if obj["kind"] == "PersistentVolume":
        obj["status"] = {"phase": "Available"}
    elif obj["kind"] == "PersistentVolumeClaim" and "volumeName" in obj["spec"]:
        metadata["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    kind = find_kind(obj["apiVersion"], obj["kind"])
    return kind.slim(msgspec.convert(obj, kind.manifest))


def small_cases(seeds):
    for case in (generate(seed, device_share=0) for seed in seeds):
        if len(case.residents) <= MOST_PODS:
            cluster = Cluster(map(decoded, (*case.nodes, *case.residents, *case.objects)))
            try:
                yield case, cluster, fitter(cluster, decoded(case.subject))
            except Refused:
                continue


def subsets(keys):
    return [frozenset(c) for size in range(len(keys) + 1) for c in combinations(keys, size)]


def fits_without(cluster, subject, gone):
    world = cluster.fork()
    for key in gone:
        vacate(world, cluster.pods[key])
    fit = fitter(world, subject)
    return {name for name, state in world.states.items() if fit.fits(state)}


def withheld(case, obstacle):
    feature = {Code.POD_AFFINITY: "pod-affinity", Code.VOLUME_LIMIT: "attach-limit"}
    return not obstacle.freeable and feature.get(obstacle.reason.code) in case.features


@pytest.mark.parametrize("first_seed", range(0, 600, 200))
def test_obstacles_match_real_removal_and_hide_no_plan(first_seed):
    checked = 0
    for case, cluster, fit in small_cases(range(first_seed, first_seed + 200)):
        fitting = {g: fits_without(cluster, fit.pod, g) for g in subsets(list(cluster.pods))}
        for name, state in cluster.states.items():
            plans = [gone for gone, nodes in fitting.items() if name in nodes]
            for gone in fitting:
                obstacles = fit.obstacles(state, gone)
                assert (not obstacles) == (gone in plans), (case.seed, name, gone)
                for obstacle in (o for o in obstacles if not withheld(case, o)):
                    assert not gone & obstacle.freeable.keys(), case.seed
                    for plan in filter(gone.issubset, plans):
                        freeable = sum(obstacle.freeable.get(key, 0) for key in plan)
                        assert freeable >= obstacle.need, (case.seed, name, gone, plan)
                        checked += 1
    assert checked > 1000
