"""makeway's predictions against the real kube-scheduler, on seeded random clusters.

MAKEWAY_DIFFERENTIAL_CASES sets how many; MAKEWAY_DIFFERENTIAL_SEEDS=12,345 replays some.
"""

import os
from collections import Counter

import pytest

from tests.differential import trial
from tests.differential.generator import FEATURES, generate

DEFAULT_CASES = 300
CASES = int(os.environ.get("MAKEWAY_DIFFERENTIAL_CASES", DEFAULT_CASES))
REPLAY = os.environ.get("MAKEWAY_DIFFERENTIAL_SEEDS")
SEEDS = [int(seed) for seed in REPLAY.split(",")] if REPLAY else range(CASES)
BATCH = 300
OUTCOMES = ("fits", "preempted", "blocked", "refused", "withheld")


def tally(trials):
    def row(title, members):
        counts = Counter(member.outcome for member in members)
        disagreements = sum(bool(member.disagreement) for member in members)
        cells = (len(members), *(counts[outcome] for outcome in OUTCOMES), disagreements)
        return f"{title:<24}" + "".join(f"{cell:>10}" for cell in cells)

    head = f"{'':<24}" + "".join(f"{title:>10}" for title in ("cases", *OUTCOMES, "disagree"))
    features = sorted({feature for member in trials for feature in member.case.features})
    rows = [row(name, [t for t in trials if name in t.case.features]) for name in features]
    return "\n".join(["", head, *rows, row("all", trials)])


@pytest.mark.timeout(300 + len(SEEDS))
def test_predictions_agree_with_the_scheduler(capsys, monkeypatch):
    monkeypatch.setenv("GOGC", "300")  # the control plane trades memory for time
    trials = []
    for start in range(0, len(SEEDS), BATCH):
        batch = trial.run([generate(seed) for seed in SEEDS[start : start + BATCH]])
        trials += batch
        if len(SEEDS) > BATCH:
            with capsys.disabled():
                counts = dict(Counter(member.outcome for member in batch))
                details = (member.detail for member in batch if member.disagreement)
                print(f"{len(trials)} of {len(SEEDS)}: {counts}", *details, sep="\n", flush=True)
    with capsys.disabled():
        print(tally(trials))

    wrong = [member for member in trials if member.disagreement]
    seeds = ",".join(str(member.case.seed) for member in wrong)
    report = [*(member.detail for member in wrong), f"MAKEWAY_DIFFERENTIAL_SEEDS={seeds}"]
    if wrong:
        pytest.fail("\n".join(report), pytrace=False)
    if len(SEEDS) >= DEFAULT_CASES:
        assert {member.outcome for member in trials} >= {"fits", "preempted", "blocked", "refused"}
        assert {feature for member in trials for feature in member.case.features} == FEATURES
