"""The APIs by which pods name a group that neither makeway nor Kueue admits.

To add one, write its `GroupSource` and list it here. The cache, the pod index and the adapter
follow from that. An annotation that it reads must also be one that `model.meta` keeps.
"""

from makeway.model.gangs.sources.coscheduling import Coscheduling
from makeway.model.gangs.sources.kai import Kai
from makeway.model.gangs.sources.leader_worker_set import LeaderWorkerSets
from makeway.model.gangs.sources.native import NativePodGroups, NativeWorkloads
from makeway.model.gangs.sources.source import GroupSource
from makeway.model.gangs.sources.volcano import Volcano

SOURCES: tuple[GroupSource, ...] = (
    NativePodGroups(),
    NativeWorkloads(),
    Coscheduling(),
    Volcano(),
    Kai(),
    LeaderWorkerSets(),
)
"""If several make a gang of a pod, the first has it."""

SOURCE_NAMED = {source.name: source for source in SOURCES}
