"""The check of `makeway doctor` on refused writes, also those that belong to no Preemption."""

from collections import defaultdict

from makeway.cli.doctor.finding import Finding, warning
from makeway.cli.output import some
from makeway.cli.snapshot.capture import View
from makeway.model.kinds import KINDS

ALLOW = "exempt makeway's ServiceAccount from what refuses the write, or grant it the permission"
_SHOWN = 5


def check_refused_writes(view: View) -> list[Finding]:
    """Only a warning: an Event is kept for an hour, so its cause may have been removed since."""
    subjects = defaultdict(set)
    for event in view.refusals:
        found = (view.cluster.get(k.stored, event.key) for k in KINDS if k.name == event.kind)
        if any(each and each.uid == event.uid for each in found):
            subjects[event.message].add(f"{event.kind} {event.key}")
    commonest = sorted(subjects, key=lambda answer: (-len(subjects[answer]), answer))
    return [
        warning("writes", f"lately, for {some(subjects[answer])}: {answer}", ALLOW)
        for answer in commonest[:_SHOWN]
    ]
