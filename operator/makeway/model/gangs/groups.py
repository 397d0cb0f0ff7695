"""Gangs whose pods name a group, and go straight to a scheduler.

Nobody admits them, so a gang is whichever pods of one namespace name it now.
"""

import uuid
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from makeway.model.cluster import GROUP_BY, Cluster, selector_for
from makeway.model.gangs.gang import Gang, GangAdapter, GangSet, NamedGroup
from makeway.model.gangs.members import is_live, seniority
from makeway.model.gangs.owner_sizes import missing_pods
from makeway.model.gangs.sources.source import UNKNOWN, GroupSource, GroupTerms
from makeway.model.meta import Metadata, Object, key_of
from makeway.model.pod import Pod
from makeway.model.preemption import PreemptorRef

MAX_MEMBERS = 5000
"""More pods than this are no gang: no Preemption could list them, so none could be evicted."""

_GATHERING = 2
"""Seconds after its newest pod until a group of unknown size counts as complete."""
_GATHERING_BEHIND_LEADER = 10
_ONLY_SET = "main"
_TYPICAL_SIZE = 100


class GroupAdapter(GangAdapter):
    admitter = "the scheduler"
    open_membership = True
    api_version = ""
    kind_name = "Gang"

    def __init__(self, earlier: Sequence[GangAdapter]) -> None:
        """`earlier` are the adapters that have the first claim to a pod."""
        self._earlier = tuple(earlier)

    @abstractmethod
    def _group_of(self, cluster: Cluster, pod: Pod) -> str:
        """The name of the pod's group, if that is a gang."""

    def _terms(self, cluster: Cluster, group: str, member: Pod) -> GroupTerms:
        return UNKNOWN

    def _object(self, cluster: Cluster, namespace: str, group: str) -> Object | None:
        """The API object that stands for this one group."""
        return None

    def _set_of(self, pod: Pod) -> str:
        return ""

    def claims(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(self._claimed(cluster, pod))

    def source_of(self, cluster: Cluster, pod: Pod) -> Object | None:
        group = self._claimed(cluster, pod)
        return self._source(cluster, group, pod) if group else None

    def get(self, cluster: Cluster, key: str) -> Object | None:
        namespace, _, group = key.partition("/")
        pods = self._pods(cluster, namespace, group)
        first = min(pods, key=lambda pod: (not is_live(pod), *seniority(pod)), default=None)
        return self._source(cluster, group, first) if first else None

    def gang(self, cluster: Cluster, source: Object) -> Gang:
        pods = sorted(self._pods(cluster, source.namespace, source.name), key=seniority)
        live = list(filter(is_live, pods))
        terms = self._terms(cluster, source.name, (live or pods)[0]) if pods else UNKNOWN
        newest = max((pod.created for pod in live), default=0)
        gathers_until = newest + _GATHERING if terms.minimum is None else None
        if terms.first_pod_leads and len(pods) == 1 and pods[0].waiting:
            terms, gathers_until = UNKNOWN, newest + _GATHERING_BEHIND_LEADER
        # The oldest start, or else a new pod now and then would renew the minRuntime of all.
        starts = [pod.started or pod.created for pod in pods if pod.occupies]
        return Gang(
            adapter=self,
            source=source,
            sets=self._sets(cluster, pods, terms),
            active=self.is_active(source),
            admitted_at=min(starts or [pod.created for pod in live], default=0),
            evicting=False,
            assignment={},
            gathers_until=gathers_until,
        )

    def is_active(self, source: Object) -> bool:
        """A finalizer keeps a PodGroup while its pods run, and they are a gang until they end."""
        return True

    def running(self, cluster: Cluster) -> Iterable[Object]:
        keys = (key_of(*group) for group in cluster.groups(self.name))
        return [source for key in keys if (source := self.get(cluster, key))]

    def stopping(self, cluster: Cluster) -> Iterable[Object]:
        return ()

    def size(self, source: Object) -> int:
        return source.size if isinstance(source, NamedGroup) else _TYPICAL_SIZE

    def priority(self, cluster: Cluster, source: Object) -> int:
        pods = cluster.group(self.name, source.namespace, source.name)
        return next((pod.priority for pod in pods.values()), 0)

    def reference(self, source: Object) -> PreemptorRef:
        return PreemptorRef(
            api_version=self.api_version,
            kind=self.kind_name,
            namespace=source.namespace,
            name=source.name,
            uid=source.uid,
        )

    def find(self, cluster: Cluster, reference: PreemptorRef) -> Object | None:
        api_group = reference.api_version.rpartition("/")[0]
        ours = (api_group, reference.kind) == (self.api_group, self.kind_name)
        return self.get(cluster, reference.key) if ours else None

    @property
    def api_group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def _claimed(self, cluster: Cluster, pod: Pod) -> str:
        group = self._group_of(cluster, pod)
        if not group or pod.belongs_to_node:
            return ""
        return group if len(cluster.group(self.name, pod.namespace, group)) <= MAX_MEMBERS else ""

    def _pods(self, cluster: Cluster, namespace: str, group: str) -> Iterator[Pod]:
        for finished in (False, True):
            named = cluster.group(self.name, namespace, group, finished=finished)
            for pod in islice(named.values(), MAX_MEMBERS):
                if self._claimed(cluster, pod) == group and not any(
                    adapter.claims(cluster, pod) for adapter in self._earlier
                ):
                    yield pod

    def _source(self, cluster: Cluster, group: str, member: Pod) -> Object:
        namespace = member.namespace
        if declared := self._object(cluster, namespace, group):
            return declared
        uid = uuid.uuid5(uuid.NAMESPACE_URL, f"{self.name}/{namespace}/{group}")
        return NamedGroup(
            metadata=Metadata(name=group, namespace=namespace, uid=str(uid)),
            adapter_name=self.name,
            member=member,
            size=len(cluster.group(self.name, namespace, group)),
        )

    def _sets(
        self, cluster: Cluster, pods: Sequence[Pod], terms: GroupTerms
    ) -> tuple[GangSet, ...]:
        """One for each set with a minimum of its own, if those add up to the group's."""
        minimums = terms.set_minimums
        by_set: dict[str, list[Pod]] = defaultdict(list)
        for pod in pods:
            by_set[self._set_of(pod)].append(pod)
        if minimums and sum(minimums.values()) == terms.minimum and by_set.keys() <= {*minimums}:
            return tuple(
                _pod_set(name, by_set[name], minimum, terms, shrinks=terms.shrinks)
                for name, minimum in sorted(minimums.items())
            )
        shrinks = terms.shrinks and not minimums
        return (_pod_set(_ONLY_SET, pods, terms.minimum, terms, shrinks=shrinks),)


def _pod_set(
    name: str, pods: Sequence[Pod], minimum: int | None, terms: GroupTerms, *, shrinks: bool
) -> GangSet:
    members = tuple(filter(is_live, pods))
    done = sum(pod.phase == "Succeeded" and not pod.terminating for pod in pods)
    needed = min(max((minimum or 0) - done, 0), MAX_MEMBERS)
    return GangSet(
        name=name,
        count=max(needed, len(members)),
        members=members,
        required=terms.topology,
        former=tuple(pod for pod in pods if not is_live(pod)),
        min_count=needed if shrinks else None,
    )


class SourceAdapter(GroupAdapter):
    """The gangs of one `GroupSource`."""

    def __init__(self, source: GroupSource, earlier: Sequence[GangAdapter]) -> None:
        super().__init__(earlier)
        self._api = source
        self.name = source.name
        self.kind = source.shape or NamedGroup
        self.admitter = source.scheduler
        self.api_version = f"{source.api_group}/{source.versions[0]}"
        self.kind_name = source.kind

    def _group_of(self, cluster: Cluster, pod: Pod) -> str:
        for source, group in pod.groups:
            if source == self.name and self._terms(cluster, group, pod).gang:
                return group
        return ""

    def _terms(self, cluster: Cluster, group: str, member: Pod) -> GroupTerms:
        return cluster.group_terms(self._api, group, member)

    def _object(self, cluster: Cluster, namespace: str, group: str) -> Object | None:
        one_each = self._api.kind == self._api.object_kind
        return cluster.get(self.kind, key_of(namespace, group)) if one_each else None

    def _set_of(self, pod: Pod) -> str:
        return self._api.set_of(pod.labels, pod.annotations)


class GroupByAdapter(GroupAdapter):
    """The gangs that protect rules make with `groupBy`. A gang's name is its label selector."""

    name = GROUP_BY
    kind = NamedGroup

    def _sets(
        self, cluster: Cluster, pods: Sequence[Pod], terms: GroupTerms
    ) -> tuple[GangSet, ...]:
        """Nothing declares its size, but its pods' controllers know what it lacks."""
        only = _pod_set(_ONLY_SET, pods, None, terms, shrinks=False)
        return (replace(only, count=min(only.count + missing_pods(cluster, pods), MAX_MEMBERS)),)

    def _group_of(self, cluster: Cluster, pod: Pod) -> str:
        for rule in cluster.group_rules:
            group = selector_for(rule.group_by, pod.labels)
            if group and rule.match.matches(pod, cluster.namespace_labels(pod.namespace)):
                return group
        return ""
