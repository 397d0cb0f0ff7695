"""From a seed to a case."""

import random

from tests.differential import device_cases, filter_cases, volume_cases
from tests.differential.case import Case
from tests.differential.filter_cases import ZONES, chance

FEATURES = {"terminating", "finished"}.union(
    filter_cases.FEATURES, volume_cases.FEATURES, device_cases.FEATURES
)
_SETUPS = filter_cases.SETUPS | volume_cases.SETUPS


def generate(seed, device_share=0.4):
    rng = random.Random(seed)
    case = Case(seed)
    for _ in range(rng.choice([1, 2, 2, 3, 3, 4])):
        _add_node(case, rng)
    with_devices = rng.random() < device_share
    count = rng.choice([0, 0, 0, 1] if with_devices else [1, 1, 2, 2, 3])
    chosen = rng.choices(list(_SETUPS), list(_SETUPS.values()), k=count)
    for setup in _SETUPS:
        if setup in chosen:
            setup(case, rng)
    for pod in case.residents:
        if chance(rng, case, "terminating", 0.05):
            case.terminating.append(pod)
        elif not with_devices and chance(rng, case, "finished", 0.04):
            pod["status"] = {"phase": rng.choice(["Succeeded", "Failed"])}
    if with_devices:
        device_cases.add_devices(case, rng)
    return case


def _add_node(case, rng):
    labels = {case.label("host"): f"host-{len(case.nodes)}"}
    if rng.random() < 0.9:
        labels["zone"] = labels[case.label("zone")] = rng.choice(ZONES)
    if rng.random() < 0.7:
        labels["size"] = rng.choice(["2", "5", "8", "large"])
    case.add_node(**labels)
