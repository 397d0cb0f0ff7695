"""The storage objects that scheduling depends on."""

from makeway.model.meta import Object


class PersistentVolumeClaim(Object, frozen=True):
    pass


class PersistentVolume(Object, frozen=True):
    pass


class StorageClass(Object, frozen=True):
    pass


class CSINode(Object, frozen=True):
    pass


class CSIDriver(Object, frozen=True):
    pass


class VolumeAttachment(Object, frozen=True):
    pass
