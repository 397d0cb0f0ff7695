"""Adds random devices, their holders and the subject's claims to a case."""

import uuid
from collections import Counter
from dataclasses import dataclass

from tests.differential.case import manifest
from tests.unit.device_builders import (
    cel,
    claim_spec,
    device,
    first_available,
    request,
    slice_spec,
)

API = "resource.k8s.io/v1"
_FEATURES = """
    exact-count all-mode first-available match-attribute distinct-attribute admin-access
    admin-holder several-claims several-requests selector selector-error old-generation
    incomplete-pool split-pool invalid-pool allocated-claim shared-claim foreign-consumer
    unreserved-claim node-selector-pool all-nodes-pool per-device-pool partitions shares
    capacity-policy capacity-minimum device-taint taint-rule device-toleration extended
    implicit-extended vanished-device missing-class
"""
FEATURES = frozenset(f"dra-{name}" for name in _FEATURES.split())

SELECTORS = [
    "{A}.model == 'a'",
    "{A}.model == 'b'",
    "{A}.model in ['a', 'c'] || {A}.index == 0",
    "{A}.?numa.orValue(0) == 0",
    "has({A}.numa) && {A}.numa > 0",
    "{A}.firmware.isGreaterThan(semver('1.9.0'))",
    "{C}.memory.compareTo(quantity('16Gi')) >= 0",
    "cel.bind(gpu, {A}, gpu.index % 2 == 0 || gpu.model.matches('^[bc]'))",
]
FAILING = ["{A}.numa == 0", "{A}.firmware == '1.10.0'", "{A}.missing || {A}.model == 'a'"]
POLICIES = [
    {"default": "4Gi", "validRange": {"min": "2Gi", "step": "2Gi"}},
    {"default": "2Gi", "validRange": {"min": "1Gi", "max": "6Gi"}},
    {"default": "4Gi", "validValues": ["2Gi", "4Gi", "8Gi"]},
]
LAYOUT = {"whole": range(4), "half": (0, 1), "mid": (1, 2), "rear": (2, 3), "q0": (0,), "q3": (3,)}


@dataclass
class Placed:
    pool: str
    nodes: list
    """Those that reach it."""
    manifest: dict
    held: bool = False


def add_devices(case, rng):
    _Setup(case, rng).build()


class _Setup:
    def __init__(self, case, rng):
        self.case, self.rng = case, rng
        self.devices = []
        self.style = rng.choice(["whole", "whole", "whole", "partitions", "shares", "mixed"])
        self.tainted = False
        self.consumed = Counter()

    def chance(self, feature, probability):
        happens = self.rng.random() < probability
        if happens:
            self.note(feature)
        return happens

    def note(self, feature):
        self.case.features.add(f"dra-{feature}")

    def add(self, kind, name, namespaced=False, api=API, **fields):
        name, namespace = (name, self.case.name) if namespaced else (self.own(name), None)
        self.case.objects.append(obj := manifest(api, kind, name, namespace, **fields))
        return obj

    def own(self, name):
        return f"{self.case.name}-{name}"

    def spelled(self, selector):
        domain = f"['{self.case.driver}']"
        return selector.format(A=f"device.attributes{domain}", C=f"device.capacity{domain}")

    def build(self):
        driver = self.case.driver
        selectors = cel(f"device.driver == '{driver}' && has(device.attributes['{driver}'].model)")
        self.device_class = self.add("DeviceClass", "any", spec={"selectors": selectors})
        narrow = [*selectors, *cel(self.spelled(SELECTORS[0]))]
        self.add("DeviceClass", "model-a", spec={"selectors": narrow})
        for node in self.case.node_names:
            if self.rng.random() < 0.85:
                self.local_pool(node)
        if self.rng.random() < 0.3 or not self.devices:
            self.network_pool()
        claims = self.holders()
        self.pad_slices()
        self.taints()
        if self.chance("extended", 0.15):
            self.extended_resource()
            if self.rng.random() < 0.7:
                return
        self.subject_claims(claims)

    # Devices

    def one_device(self, name, index, **fields):
        rng = self.rng
        attributes = {
            "index": index,
            "model": rng.choice("aaabc"),
            "firmware": {"version": rng.choice(["1.2.0", "1.10.0", "2.0.0-rc.1"])},
        }
        if rng.random() < 0.93:
            attributes[rng.choice(["numa", "numa", f"{self.case.driver}/numa"])] = rng.randrange(2)
        memory = {"value": rng.choice(["8Gi", "16Gi", "16Gi"])}
        capacity = {"memory": memory}
        shared = self.style == "shares" or (self.style == "mixed" and rng.random() < 0.3)
        if shared:
            self.note("shares")
            if self.chance("capacity-policy", 0.5):
                memory["requestPolicy"] = rng.choice(POLICIES)
            if rng.random() < 0.2:
                capacity["slots"] = {"value": "2", "requestPolicy": {"default": "1"}}
        return device(name, attributes=attributes, capacity=capacity, shared=shared, **fields)

    def some_devices(self):
        """The devices of one slice, and its counter sets."""
        rng = self.rng
        if self.style != "partitions" and (self.style != "mixed" or rng.random() < 0.5):
            count = rng.randint(1, 2 if self.style == "shares" else 4)
            return [self.one_device(f"gpu-{i}", i) for i in range(count)], None
        self.note("partitions")
        devices, sets = [], {}
        for gpu in range(rng.randint(1, 2)):
            sets[f"set-{gpu}"] = {"cores": 4, **{f"part-{i}": 1 for i in range(4)}}
            for name in rng.sample(list(LAYOUT), rng.randint(2, 4)):
                used = {"cores": len(LAYOUT[name]), **{f"part-{i}": 1 for i in LAYOUT[name]}}
                counters = {f"set-{gpu}": used}
                devices.append(self.one_device(f"gpu-{gpu}-{name}", gpu, counters=counters))
        return devices, sets

    def publish(self, name, pool, devices, **fields):
        spec = slice_spec(pool, devices, driver=self.case.driver, **fields)
        self.add("ResourceSlice", name, spec=spec)

    def local_pool(self, node):
        devices, counters = self.some_devices()
        self.devices += [Placed(node, [node], each) for each in devices]
        parts, count = [devices], 1
        if not counters and len(devices) > 1 and self.chance("split-pool", 0.2):
            parts, count = [devices[:1], devices[1:]], 2
        elif self.chance("incomplete-pool", 0.03):
            count = 2
        elif not counters and self.chance("invalid-pool", 0.03):
            parts, count = [devices, devices[:1]], 2
        for i, part in enumerate(parts):
            fields = {"on": node, "counters": counters, "generation": 2, "slices": count}
            self.publish(f"{node}-{i}", node, part, **fields)
        if self.chance("old-generation", 0.1):
            self.publish(f"{node}-old", node, [self.one_device("old", 9)], on=node, generation=1)

    def reach(self):
        """Node selection for a slice or a device, and the nodes that it selects."""
        case = self.case
        zone = self.rng.choice([node["metadata"]["labels"].get("zone", "a") for node in case.nodes])
        labels = {"case": case.name, **({"zone": zone} if self.rng.random() < 0.5 else {})}
        terms = [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]
        nodes = [n["metadata"] for n in case.nodes]
        names = [node["name"] for node in nodes if labels.items() <= node["labels"].items()]
        return {"nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": terms}]}}, names

    def network_pool(self):
        devices, counters = self.some_devices()
        kind = self.rng.choice(["node-selector-pool", "all-nodes-pool", "per-device-pool"])
        self.note(kind)
        fields, nodes = {"allNodes": True}, self.case.node_names
        if kind == "node-selector-pool":
            fields, nodes = self.reach()
        for each in devices:
            if kind == "per-device-pool":
                fields, node = (
                    {"perDeviceNodeSelection": True},
                    self.rng.choice(self.case.node_names),
                )
                reach, nodes = self.rng.choice([self.reach(), ({"nodeName": node}, [node])])
                each.update(reach)
            self.devices.append(Placed("fabric", nodes, each))
        self.publish("fabric", "fabric", devices, counters=counters, **fields)

    def pad_slices(self):
        """kube-scheduler 1.34 crashes if a request takes more devices than one's slice has."""
        for spec in (obj["spec"] for obj in self.case.objects if obj["kind"] == "ResourceSlice"):
            first = spec["devices"][0]
            reach = {key: first[key] for key in ("nodeName", "nodeSelector") if key in first}
            fillers = [
                device(f"{first['name']}-filler-{i}", capacity={"memory": "16Gi"}, **reach)
                for i in range(len(spec["devices"]), max(len(self.devices), 3) + 1)
            ]
            spec["devices"] = [*spec["devices"], *fillers]

    def taints(self):
        for placed in self.devices:
            if self.chance("device-taint", 0.04):
                # NoExecute would have the controller remove the holder.
                effect = (
                    "NoSchedule" if placed.held else self.rng.choice(["NoSchedule", "NoExecute"])
                )
                placed.manifest["taints"] = [{"key": "worn", "value": "yes", "effect": effect}]
                self.tainted = True
        if self.chance("taint-rule", 0.15):
            placed = self.rng.choice(self.devices)
            scope = self.rng.choice(
                [
                    {"pool": placed.pool},
                    {"device": placed.manifest["name"]},
                    {"deviceClassName": self.own("model-a")},
                    {"selectors": cel(self.spelled(self.rng.choice(SELECTORS)))},
                ]
            )
            spec = {
                "deviceSelector": {"driver": self.case.driver, **scope},
                "taint": {"key": "worn", "value": "rule", "effect": "NoSchedule"},
            }
            self.add("DeviceTaintRule", "rule", api="resource.k8s.io/v1alpha3", spec=spec)
            self.tainted = True

    # Holders

    def holders(self):
        claims, fullness = [], self.rng.choice([0.5, 0.8, 1, 1])
        waiting = [placed for placed in self.devices if placed.nodes]
        self.rng.shuffle(waiting)
        while waiting and len(claims) < 9:
            placed = waiting.pop()
            if self.rng.random() >= fullness or not self.pay_counters(placed):
                continue
            if placed.manifest.get("allowMultipleAllocations"):
                for amount in self.rng.choice([[8], [2, 4], [4, 4], [2, 2, 2], [6, 2]]):
                    claims.append(self.hold([placed], len(claims), {"memory": f"{amount}Gi"}))
                continue
            group = [placed]
            alike = waiting and waiting[-1].nodes == placed.nodes and self.rng.random() < 0.3
            if alike and not waiting[-1].manifest.get("allowMultipleAllocations"):
                group += [waiting.pop()] if self.pay_counters(waiting[-1]) else []
            claims.append(self.hold(group, len(claims)))
        return claims

    def pay_counters(self, placed):
        parts = [
            (placed.pool, use["counterSet"], name)
            for use in placed.manifest.get("consumesCounters", [])
            for name in use["counters"]
            if name != "cores"
        ]
        if any(self.consumed[part] for part in parts):
            return False
        self.consumed.update(parts)
        return True

    def hold(self, group, number, share=None):
        rng, name, nodes = self.rng, f"held-{number}", group[0].nodes
        admin = not share and self.chance("admin-holder", 0.04)
        results = []
        for placed in group:
            placed.held = True
            known = not self.chance("vanished-device", 0.02)
            result = {"request": "gpu", "driver": self.case.driver, "pool": placed.pool}
            result["device"] = placed.manifest["name"] + ("" if known else "-gone")
            if admin:
                result["adminAccess"] = True
            if share:
                slots = {"slots": "1"} if "slots" in placed.manifest["capacity"] else {}
                share_id = str(uuid.UUID(int=rng.getrandbits(128), version=4))
                result |= {"shareID": share_id, "consumedCapacity": share | slots}
            results.append(result)
        consumers = []
        if not self.chance("unreserved-claim", 0.02):
            for _ in range(1 + self.chance("shared-claim", 0.15)):
                pod = self.case.add_resident(rng.choice(nodes), evictable=rng.random() < 0.88)
                pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
                consumers.append({"resource": "pods", "name": pod["metadata"]["name"]})
            if self.chance("foreign-consumer", 0.03):
                other = {"apiGroup": "example.com", "resource": "vms", "name": "vm", "uid": "1"}
                consumers.append(other)
        reach = [
            {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            for node in nodes
        ]
        allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": reach}}
        fields = {"adminAccess": True} if admin else {}
        spec = claim_spec(request(len(group), of=self.own("any"), **fields))
        status = {"allocation": allocation, "reservedFor": consumers}
        self.add("ResourceClaim", name, True, spec=spec, status=status)
        return name

    # The subject

    def extended_resource(self):
        resource = self.case.label("gpu")
        self.device_class["spec"]["extendedResourceName"] = resource
        if self.chance("implicit-extended", 0.3):
            resource = f"deviceclass.resource.kubernetes.io/{self.own('model-a')}"
        elif self.rng.random() < 0.4:
            status = self.rng.choice(self.case.nodes)["status"]
            status["allocatable"][resource] = status["capacity"][resource] = self.rng.choice("012")
        containers = self.case.subject["spec"]["containers"]
        if self.rng.random() < 0.3:
            containers.append({"name": "second", "image": "example.com/pause", "resources": {}})
        for container in containers:
            amount = {resource: self.rng.choice("112")}
            for field in ("requests", "limits"):
                container["resources"].setdefault(field, {}).update(amount)

    def subject_claims(self, held):
        entries = self.case.subject["spec"].setdefault("resourceClaims", [])
        if held and self.chance("allocated-claim", 0.15):
            entries.append({"name": "old", "resourceClaimName": self.rng.choice(held)})
            if self.rng.random() < 0.5:
                return
        for number in range(1 + self.chance("several-claims", 0.2)):
            name, spec = f"wanted-{number}", self.claim()
            if self.rng.random() < 0.5:
                self.add("ResourceClaim", name, True, spec=spec)
                entries.append({"name": name, "resourceClaimName": name})
            else:
                self.add("ResourceClaimTemplate", name, True, spec={"spec": spec})
                entries.append({"name": name, "resourceClaimTemplateName": name})

    def claim(self):
        requests = []
        for number in range(1 + self.chance("several-requests", 0.3)):
            if self.chance("first-available", 0.2):
                ways = [self.request(f"way-{i}") for i in range(2)]
                requests.append(first_available(*ways, name=f"r{number}"))
            else:
                admin = {"adminAccess": True} if self.chance("admin-access", 0.06) else {}
                requests.append(self.request(f"r{number}", **admin))
        names = [each["name"] for each in requests]
        names += [f"{r['name']}/way-0" for r in requests if "firstAvailable" in r]
        constraints = []
        for feature, field, probability in (
            ("match-attribute", "matchAttribute", 0.25),
            ("distinct-attribute", "distinctAttribute", 0.12),
        ):
            if self.chance(feature, probability):
                attribute = self.rng.choice(["numa", "model", "index"])
                scope = [self.rng.choice(names)] if self.rng.random() < 0.25 else []
                constraints.append({field: f"{self.case.driver}/{attribute}", "requests": scope})
        return claim_spec(*requests, constraints=constraints)

    def request(self, name, **fields):
        rng, selectors = self.rng, []
        count = "All" if self.chance("all-mode", 0.12) else rng.choice([1, 1, 1, 2, 2, 3])
        if count != "All":
            self.note("exact-count")
        if self.chance("selector-error", 0.04):
            selectors.append(self.spelled(rng.choice(FAILING)))
        elif self.chance("selector", 0.35):
            selectors.append(self.spelled(rng.choice(SELECTORS)))
        if self.style in ("shares", "mixed") and rng.random() < 0.75:
            fields["capacity"] = {"memory": rng.choice(["1Gi", "3Gi", "5Gi", "7Gi", "12Gi"])}
        elif self.chance("capacity-minimum", 0.1):
            fields["capacity"] = {rng.choice(["memory"] * 4 + ["other"]): "12Gi"}
        if self.tainted and self.chance("device-toleration", 0.5):
            exists, equal = {"key": "worn", "operator": "Exists"}, {"key": "worn", "value": "yes"}
            fields["tolerations"] = [
                rng.choice([exists, equal, {**exists, "effect": "NoSchedule"}])
            ]
        of = (
            "none" if self.chance("missing-class", 0.015) else rng.choice(["any"] * 5 + ["model-a"])
        )
        return request(count, *selectors, name=name, of=self.own(of), **fields)
