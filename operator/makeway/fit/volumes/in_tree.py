"""The in-tree disk plugins whose volumes the scheduler treats as those of a CSI driver."""

from makeway.model.podspec import Volume
from makeway.model.volumes import PersistentVolumeSpec

_PLUGINS = (
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
)
DRIVER_OF = {plugin: driver for _, plugin, driver in _PLUGINS}


def in_tree_disk(source: Volume | PersistentVolumeSpec) -> tuple[str, str] | None:
    """The plugin and the disk's own name, if one of these plugins serves the volume."""
    for field, plugin, _ in _PLUGINS:
        if disk := getattr(source, field):
            # An EBS volume is spelled both `vol-1` and `aws://zone/vol-1`.
            return plugin, disk.pd_name or disk.disk_uri or disk.volume_id.rpartition("/")[2]
    return None
