"""makeway's Workload CRD."""

from makeway.model.meta import Object


class Workload(Object, frozen=True):
    pass
