"""Why a pod does not fit, or why nothing is evicted for it: fixed codes, with their words."""

from collections.abc import Sequence
from enum import StrEnum

import msgspec

_SUMMARIZED = 6


class Code(StrEnum):
    """Each code has a sentence, where `{}` stands for the reason's subject, and a remedy."""

    sentence: str
    remedy: str

    def __new__(cls, value: str, sentence: str = "", remedy: str = "") -> "Code":
        code = str.__new__(cls, value)
        code._value_, code.sentence, code.remedy = value, sentence, remedy
        return code

    # What keeps a pod off a node.
    NO_NODES = "NoNodes", "no node can take it", "add nodes"
    NODE_AFFINITY = (
        "NodeAffinity",
        "the node selector or affinity does not match",
        "label a node, or widen the selector",
    )
    TAINT = "Taint", "taint {} is not tolerated", "tolerate the taint, or remove it"
    CORDONED = "Cordoned", "the node is cordoned", "uncordon it"
    NODE_NOT_READY = "NodeNotReady", "the node is not ready", "repair it"
    NODE_FEATURE = "NodeFeature", "the node lacks {}", "upgrade or configure the node"
    INSUFFICIENT = "Insufficient", "not enough {}", "ask for less, or add capacity"
    HOST_PORT = "HostPort", "host port {} is in use", "use another port"
    POD_AFFINITY = "PodAffinity", "required pod affinity is not met", "start the pods it needs"
    POD_ANTI_AFFINITY = "PodAntiAffinity", "pod anti-affinity forbids it", "add a topology domain"
    TOPOLOGY_SPREAD = (
        "TopologySpread",
        "topology spread over {} is not met",
        "raise maxSkew, or add room in the emptiest domain",
    )
    VOLUME_UNAVAILABLE = "VolumeUnavailable", "volume claim {}", "repair the claim"
    VOLUME_AFFINITY = (
        "VolumeAffinity",
        "the volume of claim {} cannot be reached from the node",
        "add a node where the volume is",
    )
    VOLUME_IN_USE = "VolumeInUse", "volume {} is in use by another pod", "stop that pod"
    VOLUME_LIMIT = "VolumeLimit", "the attach limit of {} is reached", "add a node"
    DEVICES_BUSY = "DevicesBusy", "the devices for {} are in use", "add devices"
    NO_MATCHING_DEVICE = (
        "NoMatchingDevice",
        "too few devices match {}",
        "check the request's class, selectors, constraints, tolerations and count",
    )
    CLAIM_UNAVAILABLE = "ClaimUnavailable", "resource claim {}", "repair the claim"
    CLAIM_ELSEWHERE = (
        "ClaimElsewhere",
        "claim {} is allocated to devices that the node cannot reach",
        "make room where the claim is allocated",
    )
    POD_GROUP_CLAIM = (
        "PodGroupClaim",
        "the devices are reserved for PodGroup {}, and evicting its pods does not free them",
        "delete that PodGroup",
    )
    DEVICE_CLASS_MISSING = "DeviceClassMissing", "DeviceClass {} does not exist", "create it"
    SELECTOR_ERROR = "SelectorError", "a device selector fails: {}", "correct the CEL expression"
    INVALID_POOL = "InvalidPool", "device pool {}", "check the driver that publishes it"
    UNMODELLED = "Unmodelled", "the effect of {} cannot be predicted", "make room by hand"
    TOO_COMPLEX = "TooComplex", "the search for {} ran past its bound", "simplify the request"
    OTHER_SCHEDULER = (
        "OtherScheduler",
        "scheduler {} places this pod",
        "name it with --scheduler-name if it filters as kube-scheduler does",
    )
    FRAGMENTED = (
        "Fragmented",
        "enough is free in total, but no node has it",
        "add a `relocate` rule to a PreemptionPolicy, or `pack` to a PlacementPolicy",
    )
    PARTIAL_FIT = "PartialFit", "room can be made for only {} members", "add nodes"
    TOPOLOGY = "Topology", "no one domain of {} has room for all members", "add nodes to a domain"

    # Why the pods in the way may not be evicted.
    PRIORITY = (
        "Priority",
        "pods of equal or higher priority are in the way",
        "raise the pod's priority",
    )
    NOT_SELECTED = (
        "NotSelected",
        "no policy's `from` matches the pods in the way",
        "widen preempt.from",
    )
    NODE_POD = "NodePod", "DaemonSet or static pods are in the way", "ask for less"
    NOT_PREEMPTIBLE = (
        "NotPreemptible",
        "policy {} says `preemptible: false` for pods in the way",
        "change that protect rule",
    )
    EVICTION_RESPONDERS = (
        "EvictionResponders",
        "pod {} lists evictionResponders, which a direct eviction would bypass",
        "create an EvictionRequest for it",
    )
    MIN_RUNTIME = "MinRuntime", "pods in the way are within the minRuntime of policy {}", "wait"
    MAX_PREEMPTIONS = (
        "MaxPreemptions",
        "the owner {} of pods in the way has reached its maxPreemptions",
        "wait, or raise maxPreemptions",
    )
    PREEMPTIONS_COUNTED = (
        "PreemptionsCounted",
        "policy {} has maxPreemptions for pods in the way, which counts only makeway's evictions",
        "let makeway preempt them",
    )
    NOTICE = "Notice", "pods in the way are owed notice", "let makeway preempt them"
    BUDGET = (
        "DisruptionBudget",
        "PodDisruptionBudget {} allows too few evictions",
        "add ready replicas, relax it, or set allowDisruptionByPriorityGreaterThanOrEqual",
    )
    STALE_BUDGET = (
        "StaleBudget",
        "the status of PodDisruptionBudget {} is behind its spec",
        "wait for the disruption controller",
    )
    BUDGET_SYNC_FAILED = (
        "BudgetSyncFailed",
        "the disruption controller cannot compute PodDisruptionBudget {}, so it allows nothing",
        "give it an integer minAvailable, or set allowDisruptionByPriorityGreaterThanOrEqual",
    )
    SEVERAL_BUDGETS = (
        "SeveralBudgets",
        "several PodDisruptionBudgets select pod {}, so the Eviction API refuses it",
        "leave it one",
    )
    PROMISED = "Promised", "the room is promised to work of equal or higher priority", "wait"
    OVERDUE = (
        "Overdue",
        "pod {} is still there after its grace period",
        "check its finalizers and its node",
    )
    EVICTION_REFUSED = (
        "EvictionRefused",
        "the API server refused to evict pod {}",
        "see the Preemption for its answer",
    )
    NOTICE_REFUSED = (
        "NoticeRefused",
        "the API server refused the notice to pod {}",
        "let makeway annotate pods",
    )
    WRITE_REFUSED = (
        "WriteRefused",
        "the API server refused {}",
        "exempt makeway from the admission rule, or grant the permission",
    )
    HOLD_REMOVED = (
        "HoldRemoved",
        "another controller removes the hold from node {}",
        "make it leave the hold's taint alone, then delete the Preemptions that name the node",
    )
    KUEUE_NODE = (
        "KueueAssignedNode",
        "a hold would make Kueue evict a Workload that is assigned to the node",
        "tolerate the hold's taint in Kueue's ResourceFlavor or the pod templates;"
        " against a victim's replacement, --webhook-address is enough",
    )
    HOLD_NOT_TOLERATED = (
        "HoldNotTolerated",
        "the Kueue Workload has a topology assignment and does not tolerate taint {}",
        "tolerate that key, with operator Exists, in its pod templates or its ResourceFlavor",
    )

    # Why the pods in the way may not be moved.
    NOT_MOVABLE = (
        "NotMovable",
        "pod {} cannot be moved",
        "make the pods in the way movable, or widen relocate",
    )
    NO_TARGET = "NoTarget", "no other node has room for the pods in the way", "add capacity"
    TOO_MANY_MOVES = "TooManyMoves", "it takes more moves than {}", "raise relocate.maxMoves"
    MOVE_FAILED = "MoveFailed", "the move of pod {} failed", "see its Preemption"

    # Why makeway does not act for a pod.
    NO_POLICY = "NoPolicy", "no PreemptionPolicy's `for` matches", "add one, or widen preempt.for"
    UNREADABLE = "Unreadable", "{} cannot be read", "correct or delete it"
    NEVER_PREEMPTS = (
        "NeverPreempts",
        "its preemptionPolicy is Never",
        "list its PriorityClass in preempt.takeOver",
    )
    GATED = "Gated", "scheduling gate {} holds it back", "wait for the gate's controller"
    INCOMPLETE = "Incomplete", "the gang {}", "create its members, and keep it active"
    DELAY = "Delay", "the delay of policy {} has not passed", "wait"
    SCHEDULER_PREEMPTS = (
        "SchedulerPreempts",
        "no device or guard is in the way, so preemption is left to the stock scheduler",
        "use preempt.takeOver, or guard the victims, to have makeway do it",
    )
    TAKEN = "Taken", "pod {} has taken the room", "keep it from tolerating the hold"
    PLAN_CHANGED = "PlanChanged", "the pods of the plan, or their terms, have changed", "wait"
    ROOM_COMING = "RoomComing", "pods that are already leaving will make room", "wait"
    BACKOFF = "Backoff", "the last try failed, and the next is at {}", "see its Preemption"
    TRIES_EXHAUSTED = (
        "TriesExhausted",
        "five tries have evicted pods in vain, and no policy or node has changed since",
        "remove the cause that its Preemptions name, then edit the policy or delete them",
    )
    LIMIT = "Limit", "the operator's limit {} is reached", "wait, or raise it"
    PAUSED = "Paused", "makeway is paused", "run `makeway resume`"


class Reason(msgspec.Struct, frozen=True):
    code: Code
    subject: str = ""
    namespace: str = ""
    """Where the subject lives, if it is a namespaced object that may be another tenant's."""
    nodes: int = 0
    """On how many nodes it holds, if it is about nodes."""
    detail: str = ""
    """Another component's own words. They may name anything in the subject's namespace."""

    def message(self, audience: str | None = None) -> str:
        """In words. For the namespace `audience`, it names nothing from another."""
        subject, hidden = self.subject, False
        if self.namespace:
            hidden = audience not in (None, self.namespace)
            subject = "in another namespace" if hidden else f"{self.namespace}/{subject}"
        text = self.code.sentence.format(subject)
        text += f": {self.detail}" if self.detail and not hidden else ""
        return f"{text} ({self.nodes} node{'s' * (self.nodes > 1)})" if self.nodes else text


def summarize(reasons: Sequence[Reason], audience: str | None = None) -> str:
    """The first few reasons in one line. For `audience`, nothing from another namespace."""
    messages = list(dict.fromkeys(reason.message(audience) for reason in reasons))
    more = len(messages) - _SUMMARIZED
    return "; ".join(messages[:_SUMMARIZED]) + (f"; and {more} more" if more > 0 else "")
