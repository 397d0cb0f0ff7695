"""Random set-ups for the volume filters."""

from tests.differential.case import manifest
from tests.differential.filter_cases import ZONES, add_resident, chance, node_term

STORAGE = "storage.k8s.io/v1"
ZONE = "topology.kubernetes.io/zone"
LEGACY_ZONE = "failure-domain.beta.kubernetes.io/zone"

FEATURES = frozenset(
    {
        *("volume-affinity", "volume-zone", "sole-user", "inline-disks", "attach-limit"),
        *("attachments", "detaching", "stuck-detach", "shared-volume", "migrated-disks"),
        *("provisioning", "existing-volumes", "capacity-tracking", "ephemeral", "broken-claim"),
    }
)


def _name(case):
    return f"{case.name}-v{len(case.objects)}"


def _claim_spec(storage_class="", size="2Gi", mode="ReadWriteOnce"):
    return {
        "accessModes": [mode],
        "storageClassName": storage_class,
        "resources": {"requests": {"storage": size}},
    }


def _volume(case, mode="ReadWriteOnce", size="2Gi", **spec):
    name = _name(case)
    spec |= {
        "capacity": {"storage": size},
        "accessModes": [mode],
        "csi": {"driver": case.driver, "volumeHandle": name},
    }
    volume = manifest("v1", "PersistentVolume", name, metadata={"labels": {}}, spec=spec)
    case.objects.append(volume)
    return volume


def _claim(case, name, spec):
    case.objects.append(manifest("v1", "PersistentVolumeClaim", name, case.name, spec=spec))
    return name


def _bound(case, mode="ReadWriteOnce"):
    """A volume, and a claim of the same name that the controller binds to it."""
    name = _name(case)
    volume = _volume(case, mode, claimRef={"namespace": case.name, "name": name})
    _claim(case, name, {**_claim_spec(mode=mode), "volumeName": name})
    return name, volume


def _mount(pod, claim=None, **source):
    volumes = pod["spec"].setdefault("volumes", [])
    source = source or {"persistentVolumeClaim": {"claimName": claim}}
    volumes.append({"name": f"v{len(volumes)}", **source})


def _storage_class(case, provisioner, mode="WaitForFirstConsumer", **fields):
    name = _name(case)
    fields |= {"provisioner": provisioner, "volumeBindingMode": mode}
    case.objects.append(manifest(STORAGE, "StorageClass", name, **fields))
    return name


def _confine(case, rng, volume):
    terms = [node_term(case, rng) for _ in range(rng.randint(1, 2))]
    volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}


def bound_volume(case, rng):
    name, volume = _bound(case)
    _mount(case.subject, name)
    if chance(rng, case, "volume-affinity", 0.5):
        _confine(case, rng, volume)
        return
    case.features.add("volume-zone")
    zones = "__".join(rng.sample(ZONES, rng.randint(1, 2)))
    volume["metadata"]["labels"][rng.choice([ZONE, LEGACY_ZONE])] = zones
    for node in case.nodes:
        for key in rng.sample([ZONE, ZONE, LEGACY_ZONE], rng.choice([0, 1, 1, 1, 2])):
            node["metadata"]["labels"][key] = rng.choice(ZONES)


def sole_user(case, rng):
    case.features.add("sole-user")
    name, _ = _bound(case, rng.choice(["ReadWriteOncePod"] * 3 + ["ReadWriteOnce"]))
    _mount(case.subject, name)
    if rng.random() < 0.85:
        _mount(add_resident(case, rng, rng.choice(case.node_names)), name)


def _inline_disk(rng, kind):
    disk = rng.choice(["one", "one", "two"])
    source = {
        "gcePersistentDisk": {"pdName": disk},
        "awsElasticBlockStore": {"volumeID": f"vol-{disk}"},
        "iscsi": {"targetPortal": "192.0.2.1", "iqn": f"iqn.2001-04.com.example:{disk}", "lun": 0},
        "rbd": {"image": disk, "monitors": rng.sample(["m1", "m2", "m3"], rng.randint(1, 2))},
    }[kind]
    return {kind: {**source, "readOnly": rng.random() < 0.5}}


def inline_disks(case, rng):
    case.features.add("inline-disks")
    kind = rng.choice(["gcePersistentDisk", "awsElasticBlockStore", "iscsi", "rbd"])
    for name in case.node_names:
        for _ in range(rng.randint(1, 2)):
            _mount(add_resident(case, rng, name), **_inline_disk(rng, kind))
    _mount(case.subject, **_inline_disk(rng, kind))


def _csi_node(case, node_name, driver, limit, annotations=None):
    entry = {"name": driver, "nodeID": node_name}
    if limit is not None:
        entry["allocatable"] = {"count": limit}
    metadata, spec = {"annotations": annotations or {}}, {"drivers": [entry]}
    case.objects.append(manifest(STORAGE, "CSINode", node_name, metadata=metadata, spec=spec))


def _attach(case, volume, node_name, **status):
    source = {"persistentVolumeName": volume}
    spec = {"attacher": case.driver, "nodeName": node_name, "source": source}
    status = {"status": {"attached": True, **status}} if status else {}
    case.objects.append(manifest(STORAGE, "VolumeAttachment", _name(case), spec=spec, **status))


def attach_limit(case, rng):
    case.features.add("attach-limit")
    if chance(rng, case, "migrated-disks", 0.2):
        _migrated_limit(case, rng)
        return
    everywhere = []
    for node_name in case.node_names[:2]:
        volumes = [_bound(case)[0] for _ in range(rng.randint(1, 2))]
        everywhere += volumes
        for volume in volumes:
            for _ in range(1 + chance(rng, case, "shared-volume", 0.25)):
                _mount(add_resident(case, rng, node_name), volume)
            if chance(rng, case, "stuck-detach", 0.15):
                _attach(case, volume, node_name, detachError={"message": "busy"})
            elif chance(rng, case, "attachments", 0.6):
                _attach(case, volume, node_name)
        if chance(rng, case, "detaching", 0.2):
            everywhere.append(_bound(case)[0])
            _attach(case, everywhere[-1], node_name)
        limit = len(volumes) + rng.choice([0, 0, 1])
        _csi_node(case, node_name, case.driver, limit if rng.random() < 0.9 else None)
    for node_name in case.node_names[2:]:
        _csi_node(case, node_name, case.driver, 0)
    if rng.random() < 0.35:
        _mount(case.subject, rng.choice(everywhere))
    if rng.random() < 0.7:
        _mount(case.subject, _bound(case)[0])
    else:
        _mount(case.subject, _claim(case, "new", _claim_spec(_storage_class(case, case.driver))))


def _migrated_limit(case, rng):
    plugins = {"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"}
    for name in case.node_names:
        migrated = plugins if rng.random() < 0.8 else None
        _csi_node(case, name, "ebs.csi.aws.com", rng.randint(1, 2), migrated)
        for number in range(rng.randint(1, 2)):
            disk = {"volumeID": f"vol-{number}"}
            _mount(add_resident(case, rng, name), awsElasticBlockStore=disk)
    _mount(case.subject, awsElasticBlockStore={"volumeID": "vol-9"})


def unbound_claims(case, rng):
    provisioner = f"unbound.{case.driver}"
    if chance(rng, case, "provisioning", 0.6):
        entry = {"key": "zone", "values": rng.sample(ZONES, rng.randint(1, 2))}
        topologies = [{"matchLabelExpressions": [entry]}] * (rng.random() < 0.8)
        storage_class = _storage_class(case, provisioner, allowedTopologies=topologies)
        if chance(rng, case, "capacity-tracking", 0.3):
            spec = {"storageCapacity": True}
            case.objects.append(manifest(STORAGE, "CSIDriver", provisioner, spec=spec))
    else:
        storage_class = _storage_class(case, "kubernetes.io/no-provisioner")
    if chance(rng, case, "existing-volumes", 0.6):
        for _ in range(rng.randint(1, 3)):
            mode = rng.choice(["ReadWriteOnce"] * 4 + ["ReadOnlyMany"])
            size = rng.choice(["1Gi", "2Gi", "3Gi"])
            volume = _volume(case, mode, size, storageClassName=storage_class)
            volume["spec"]["volumeMode"] = rng.choice(["Filesystem"] * 5 + ["Block"])
            _confine(case, rng, volume)
    for number in range(rng.choice([1, 1, 1, 2])):
        spec = _claim_spec(storage_class)
        if chance(rng, case, "ephemeral", 0.3):
            _mount(case.subject, ephemeral={"volumeClaimTemplate": {"spec": spec}})
        else:
            _mount(case.subject, _claim(case, f"unbound-{number}", spec))


def broken_claim(case, rng):
    case.features.add("broken-claim")
    _mount(case.subject, "broken")
    fault = rng.choice(["missing", "immediate", "no-class"])
    if fault == "immediate":
        _claim(case, "broken", _claim_spec(_storage_class(case, case.driver, "Immediate")))
    elif fault == "no-class":
        _claim(case, "broken", _claim_spec(f"{case.name}-absent"))


SETUPS = {
    bound_volume: 2,
    sole_user: 1.2,
    inline_disks: 1.5,
    attach_limit: 3,
    unbound_claims: 2.5,
    broken_claim: 0.4,
}
