"""The PlacementPolicy CRD."""

from collections.abc import Iterable, Mapping

from makeway.model.meta import Object, Shape
from makeway.model.pod import Pod
from makeway.model.podspec import SpreadConstraint
from makeway.model.policies.common import Match, Mode, PolicyStatus


class PlacementPolicySpec(Shape, frozen=True):
    mode: Mode
    precedence: int = 0
    match: Match = Match()
    preferred_first: tuple[str, ...] = ()
    pack: bool = False
    pack_all_pods: bool = False
    default_spread: tuple[SpreadConstraint, ...] = ()
    keep_built_in_spread: bool = False


class PlacementPolicy(Object, frozen=True):
    spec: PlacementPolicySpec
    status: PolicyStatus = PolicyStatus()


def winning_policy(
    policies: Iterable[PlacementPolicy],
    pod: Pod,
    namespace_labels: Mapping[str, str],
    mode: Mode | None,
) -> PlacementPolicy | None:
    """The matching policy of that mode, or of any: highest precedence, then first name.

    Whatever acts asks for `Enforce`, so that a DryRun policy never hides an enforced one.
    """
    matching = (
        policy
        for policy in policies
        if mode in (None, policy.spec.mode) and policy.spec.match.matches(pod, namespace_labels)
    )
    return min(matching, key=lambda policy: (-policy.spec.precedence, policy.name), default=None)
