"""The objects that a pod belongs to, cut down to their selectors."""

from makeway.model.meta import Object


class Service(Object, frozen=True):
    pass


class ReplicationController(Object, frozen=True):
    pass


class ReplicaSet(Object, frozen=True):
    pass


class StatefulSet(Object, frozen=True):
    pass


class Job(Object, frozen=True):
    pass
