"""The allocation experiment of Weng et al. (USENIX ATC '23), through the planner of `pack`.

Pods are drawn at random from the openb trace until they have asked for all its GPUs. None leaves,
and one that finds no room is dropped. The figure is the share of the GPUs that is then allocated.
There is no API server. GPUs are DRA devices with consumable capacity, of which the scheduler's
allocator takes the first that is enough, and a pod's GPU models are a node affinity.

In the paper the policy places every pod, as `packAllPods` does. With `pack` alone, a pod without a
GPU goes where the scheduler's LeastAllocated and BalancedAllocation scores put it.
"""

import statistics
import time
from random import Random

from msgspec.structs import replace

from benchmarks import openb, report
from benchmarks.openb import WHOLE_GPU
from benchmarks.stage import scaled
from makeway.fit.resources import has_room
from makeway.model.cluster import Cluster
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.reservations import PodAssignment
from makeway.planning.placement.node_scoring import preference_of
from makeway.planning.placement.nomination import PlacementCache, PlacementPlanner
from makeway.planning.snapshot import Snapshot
from tests.unit import builders, device_builders

SEEDS = (3, 4, 5)
"""The weights of `pack` were tuned on seeds 1 and 2."""
KUBERNETES_MINOR = 36
"""Earlier schedulers have faults in allocating shares, which the planner would predict."""
MODEL = "example.com/gpu-model"
PUBLISHED = {"default": (92.9, 95.2), "gpuspec33": (80.4, 87.8)}
"""BestFit and FGD, as means of ten seeds."""
CASES = (("default", False), ("gpuspec33", False), ("default", True))
"""The pod list, and `packAllPods`."""


def allocation(scale, traces, seeds=SEEDS):
    seeds, nodes, rows = seeds[: scaled(len(seeds), scale)], openb.read_nodes(traces), []
    for pod_list, all_pods in CASES:
        pods = openb.read_pods(traces, pod_list)
        shares = [allocated(nodes, pods, seed, all_pods=all_pods) for seed in seeds]
        best_fit, fgd = PUBLISHED[pod_list]
        case = f"GPUs allocated at 100% demand, {pod_list} pods, mean of {len(seeds)} seeds"
        case += ", `packAllPods`" if all_pods else ", `pack` alone"
        case += f" (published: BestFit {best_fit}%, FGD {fgd}%)"
        mean = statistics.mean(shares)
        rows.append(report.alone(case, mean, "{:.1f}%".format, at_least=best_fit))
    return rows


def allocated(nodes, pods, seed, *, all_pods):
    """The percentage of the GPUs that is allocated when all have been asked for."""
    spec = {"mode": "Enforce", "pack": True, "packAllPods": all_pods}
    policy = builders.build(PlacementPolicy, "pack", spec=spec)
    snapshot, random = Snapshot(_cluster(nodes, pods)), Random(seed)
    planner = PlacementPlanner(snapshot, PlacementCache(), random)
    capacity = WHOLE_GPU * sum(node.gpus for node in nodes)
    asked = given = arrived = 0
    began = time.process_time()
    while asked < capacity:
        drawn = random.choice(pods)
        pod = _pod(f"pod-{arrived}", drawn)
        arrived += 1
        asked += drawn.gpu_demand
        if preference := preference_of(pod, policy, snapshot.settings):
            given += drawn.gpu_demand if planner.place(pod, preference).assignment else 0
        elif node := _schedulers_choice(planner.world, pod):
            planner.assume(PodAssignment(pod, node, ()))
    share, each = 100 * given / capacity, (time.process_time() - began) / arrived
    print(f"seed {seed}: {share:.2f}% with {arrived:,} pods, {report.seconds(each)} of CPU each")
    return share


def _cluster(nodes, pods):
    objects = [device_builders.device_class()]
    for node in nodes:
        gpus = [
            device_builders.device(f"gpu-{index}", capacity={"milli": WHOLE_GPU}, shared=True)
            for index in range(node.gpus)
        ]
        sizes = {"cpu": f"{node.cpu_milli}m", "memory": f"{node.memory_mib}Mi"}
        built = builders.node(node.name, labels={MODEL: node.model}, **sizes)
        objects.append(replace(built, kubelet_minor=KUBERNETES_MINOR))
        objects.append(device_builders.resource_slice(node.name, gpus))
    for gpus, milli in {(pod.gpus, pod.gpu_milli) for pod in pods if pod.gpus}:
        request = device_builders.request(gpus, capacity={"milli": milli})
        objects.append(device_builders.template(f"{gpus}x{milli}", request))
    return Cluster(objects)


def _pod(name, drawn):
    fields = {"cpu": f"{drawn.cpu_milli}m", "requests": {"memory": f"{drawn.memory_mib}Mi"}}
    if drawn.models:
        term = {"matchExpressions": [{"key": MODEL, "operator": "In", "values": drawn.models}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        fields["affinity"] = {"nodeAffinity": required}
    templates = [f"{drawn.gpus}x{drawn.gpu_milli}"] if drawn.gpus else []
    return device_builders.device_pod(name, *templates, **fields)


def _schedulers_choice(cluster, pod):
    requests = pod.needs.requests

    def score(state):
        cpu, memory = (
            (state.free[name] - requests[name]) / state.node.allocatable[name]
            for name in ("cpu", "memory")
        )
        return (cpu + memory) / 2 - abs(cpu - memory) / 2, state.node.name

    fitting = (state for state in cluster.states.values() if has_room(requests.items(), state))
    best = max(fitting, key=score, default=None)
    return best and best.node.name
