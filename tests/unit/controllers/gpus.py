"""GPUs on a virtual cluster: their claims, the scheduling of their pods, and their taints."""

from msgspec.structs import replace

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import StepLimit
from makeway.model.pod import Pod
from makeway.model.units import format_time
from makeway.sandbox import objects
from tests.harness.api import Obj

ONE_GPU = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}
"""Part of a pod's spec. No other claim is served."""
_DELAY = 0.02  # ahead of the cluster's own scheduler, which turns down every pod with a claim


class Gpus:
    """A GPU is its node's name and its own. As in Kubernetes, no nomination keeps one."""

    def __init__(self, virtual):
        self.virtual = virtual
        self.all, self.tainted, self.held = set(), {}, {}
        """`tainted` has the effect by GPU, and `held` the GPU by the name of its pod."""
        self._cycle = None
        virtual.create("DeviceClass", objects.GPU_DRIVER, spec=objects.device_class()["spec"])
        virtual.create("ResourceClaimTemplate", "gpu", spec={"spec": objects.claim_spec(1)})
        virtual.server.listeners.append(self._changed)

    def node(self, name, gpus=1, **options):
        self.all |= {(name, f"gpu-{index}") for index in range(gpus)}
        devices = objects.resource_slice(name, [objects.gpu(index) for index in range(gpus)])
        self.virtual.create("ResourceSlice", name, spec=devices["spec"])
        return self.virtual.node(name, **{"cpu": 64, **options})

    def taint(self, gpu, key, effect, *, by_rule=False):
        virtual, (node, name) = self.virtual, gpu
        taint = {"key": key, "effect": effect, "timeAdded": format_time(virtual.now)}
        self.tainted[gpu] = effect
        if by_rule:
            spec = {"deviceSelector": {"pool": node, "device": name}, "taint": taint}
            virtual.create("DeviceTaintRule", f"{node}-{name}-{key}", spec=spec)
        else:
            published = virtual.get("ResourceSlice", node)
            devices = [
                {**each, "taints": [*each.get("taints", ()), taint]}
                if each["name"] == name
                else each
                for each in published.spec["devices"]
            ]
            virtual.patch(published, spec={"devices": devices})

    def _changed(self, plural, obj, event):
        if plural == "pods" and obj["spec"].get("resourceClaims"):
            if event == "ADDED":
                self.virtual.loop.call_soon(self._create_claim, Obj(obj))
                if node := Obj(obj).node:
                    self.held[Obj(obj).name] = self._free(node)[0]
            elif event == "DELETED":
                self.held.pop(Obj(obj).name, None)
                if claim := self.virtual.get("ResourceClaim", Obj(obj).name):
                    self.virtual.loop.call_soon(self.virtual.delete, claim)
        if plural in ("pods", "nodes", "resourceslices", "devicetaintrules"):
            self._cycle = self._cycle or self.virtual.loop.call_later(_DELAY, self._reconcile)

    def _free(self, node):
        free = (gpu for gpu in self.all - {*self.held.values()} if gpu[0] == node)
        return sorted(free, key=lambda gpu: (gpu in self.tainted, gpu))

    def _create_claim(self, pod):
        if not self.virtual.get(pod):
            return
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
        metadata = {"ownerReferences": [{**owner, "controller": True}]}
        spec, status = objects.claim_spec(1), self._allocation(pod) if pod.node else {}
        self.virtual.create("ResourceClaim", pod.name, metadata=metadata, spec=spec, status=status)
        named = [{"name": "gpu", "resourceClaimName": pod.name}]
        self.virtual.patch(pod, status={"resourceClaimStatuses": named})

    def _allocation(self, pod):
        node, name = self.held[pod.name]
        result = {"request": "gpu", "driver": objects.GPU_DRIVER, "pool": node, "device": name}
        here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        return {
            "allocation": {
                "devices": {"results": [result]},
                "nodeSelector": {"nodeSelectorTerms": [here]},
            },
            "reservedFor": [{"resource": "pods", "name": pod.name, "uid": pod.uid}],
        }

    def _reconcile(self):
        virtual, self._cycle = self.virtual, None
        for name, gpu in list(self.held.items()):
            if self.tainted.get(gpu) == "NoExecute":
                virtual.server.terminate(virtual.get("Pod", name), "DeletionByDeviceTaintManager")
        waiting = virtual._view.indexed(Pod, "waiting").values()
        for pod in sorted(waiting, key=lambda pod: (-pod.priority, pod.created, pod.key)):
            if pod.claim_statuses and not pod.gates and (gpu := self._gpu_for(pod)):
                self.held[pod.name] = gpu
                virtual.patch(virtual.get("ResourceClaim", pod.name), status=self._allocation(pod))
                since = format_time(virtual.now)
                conditions = [
                    {"type": type_, "status": "True", "lastTransitionTime": since}
                    for type_ in ("PodScheduled", "Ready")
                ]
                status = {"phase": "Running", "startTime": since, "conditions": conditions}
                status["nominatedNodeName"] = None
                virtual.patch(
                    virtual.get("Pod", pod.name), spec={"nodeName": gpu[0]}, status=status
                )

    def _gpu_for(self, pod):
        view = self.virtual._view
        fitter = Fitter(view, replace(pod, needs=replace(pod.needs, claims=())), StepLimit(100_000))
        nodes = (name for name in sorted(view.states) if fitter.fits(view.states[name]))
        return next((g for node in nodes for g in self._free(node) if g not in self.tainted), None)
