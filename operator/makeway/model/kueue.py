"""Kueue's Workload, in v1beta2 and v1beta1."""

from makeway.model.meta import Object


class KueueWorkload(Object, frozen=True):
    pass
