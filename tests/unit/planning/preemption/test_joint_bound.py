"""The bound that takes all of a pod's requests together."""

import random
from itertools import combinations

from makeway.planning.preemption.victims.set_bounds import joint_price


def test_it_counts_the_gpu_holder_among_the_pods_that_free_cpu():
    holder, cheap = (100, (1, 2)), (1, (0, 2))
    assert joint_price([1, 4], [holder, cheap, cheap]) == 101


def test_no_set_that_meets_every_need_costs_less():
    rng, exact = random.Random(1), 0
    for _ in range(500):
        needs = [rng.randint(1, 6) for _ in range(rng.randint(2, 3))]
        pods = [
            (rng.randint(1, 20), tuple(rng.choice([0, 0, 1, 2, 5]) for _ in needs))
            for _ in range(rng.randint(1, 7))
        ]
        prices = [
            sum(price for price, _ in chosen)
            for size in range(1, len(pods) + 1)
            for chosen in combinations(pods, size)
            if all(sum(freed[i] for _, freed in chosen) >= need for i, need in enumerate(needs))
        ]
        if prices:
            bound = joint_price(needs, pods)
            assert bound <= min(prices), (needs, pods)
            exact += bound == min(prices)
    assert exact > 100
