"""How many multi-GPU pods of the openb trace are stranded, on a real control plane.

The trace gives the order of arrivals and departures, each pod's CPU, memory and GPUs (a share
counts as one), and the size of a node. Only the pods that are alive when a multi-GPU pod arrives
are replayed. All have one priority, and each is a Deployment. Time is left out: each event is
settled before the next, and a pod that does not start is withdrawn.
"""

from dataclasses import dataclass

from benchmarks import openb, report, stage
from benchmarks.report import count
from makeway.model import keys
from makeway.sandbox import objects
from tests.harness.waiting import wait_for

STOCK, PACK, RELOCATE = "stock scheduler", "pack", "relocate"
NODES = 8
NODE_MODEL = "G3"

_NAMESPACE = stage.BATCH
_PODS = stage.pods_path(_NAMESPACE)
_CLAIMS = f"/apis/{objects.DRA_API}/namespaces/{_NAMESPACE}/resourceclaims"
_RECORDS = f"/apis/{keys.API_VERSION}/preemptions"


@dataclass
class Outcome:
    arrived: int = 0
    """Multi-GPU pods, like the next two."""
    too_few_free: int = 0
    stranded: int = 0
    """Did not start, although enough GPUs were free in total."""
    moves: int = 0
    evictions: int = 0


def fragmentation(scale, traces):
    stock, packed, moved = (replay(scale, traces, setup) for setup in (STOCK, PACK, RELOCATE))
    case = f"Of {stock.arrived} multi-GPU pods, stranded"
    return [
        report.alone(f"{case} by the stock scheduler", stock.stranded, count),
        report.alone("  with pack", packed.stranded, count, at_most=2),
        report.exactly("  with relocate alone", moved.stranded, 0),
        report.alone("    its moves", moved.moves, count, at_most=130),
        report.exactly("    its evictions without a replacement", moved.evictions, 0),
        report.alone("    pods that found too few GPUs free in total", moved.too_few_free, count),
    ]


def events_of(pods, scale):
    """In order, each pod with whether it arrives. A trial stops after its share of arrivals."""
    pods = [pod for pod in pods if pod.gpus]
    large = sorted(pod.created for pod in pods if pod.gpus > 1)
    if not large:
        raise openb.TraceError("the trace has no pod with several GPUs")
    large = large[: stage.scaled(len(large), scale)]
    kept = [pod for pod in pods if any(pod.created <= at < pod.deleted for at in large)]
    events = [(pod.created, True, pod) for pod in kept]
    events += [(pod.deleted, False, pod) for pod in kept if pod.deleted <= large[-1]]
    return [(pod, arrives) for _, arrives, pod in sorted(events, key=lambda e: (*e[:2], e[2].name))]


def replay(scale, traces, setup):
    events = events_of(openb.read_pods(traces), scale)
    node = next((each for each in openb.read_nodes(traces) if each.model == NODE_MODEL), None)
    if node is None:
        raise openb.TraceError(f"the trace has no node of model {NODE_MODEL}")
    outcome, running, leaving = Outcome(), set(), set()
    with stage.stage() as cluster:
        client = cluster.plane.client
        _prepare(cluster, node, {pod.gpus for pod, _ in events}, setup)
        for pod, arrives in events:
            if arrives:
                _remove(client, leaving)
                leaving = set()
                enough = NODES * node.gpus - sum(each.gpus for each in running) >= pod.gpus
                started = _starts(client, pod, may_be_helped=enough and setup == RELOCATE)
                (running if started else leaving).add(pod)
                if pod.gpus > 1:
                    outcome.arrived += 1
                    outcome.too_few_free += not enough
                    outcome.stranded += enough and not started
            elif pod in running:
                running.remove(pod)
                leaving.add(pod)
        for record in client.items(_RECORDS):
            outcome.moves += record["status"].get("moves", 0)
            outcome.evictions += record["status"].get("evictions", 0)
    return outcome


def _prepare(cluster, node, gpu_counts, setup):
    client, names = cluster.plane.client, [f"node-{index}" for index in range(NODES)]
    sizes = {"cpu": f"{node.cpu_milli}m", "memory": f"{node.memory_mib}Mi"}
    gpus = [objects.gpu(index) for index in range(node.gpus)]
    manifests = [objects.device_class(), *(objects.node(name, **sizes) for name in names)]
    manifests += [objects.resource_slice(name, gpus) for name in names]
    manifests += [stage.gpu_template(_NAMESPACE, each) for each in gpu_counts]
    stage.create_all(cluster, manifests)
    if setup == STOCK:
        return
    kind = "PlacementPolicy" if setup == PACK else "PreemptionPolicy"
    rule = {"pack": True} if setup == PACK else {"relocate": {"for": {}, "from": {}}}
    client.create(stage.custom(kind, "trace", {"mode": "Enforce", **rule}))
    cluster.operators.start()
    probe = stage.pod("probe", _NAMESPACE, cpu=1, gpus=min(gpu_counts))

    def is_packed():
        return client.request("POST", f"{_PODS}?dryRun=All", probe)["spec"].get("schedulingGates")

    wait_for(lambda: setup != PACK or is_packed(), "the webhook to apply the policy")


def _deployment(pod):
    labels = {"app": pod.name}
    spec = stage.pod(pod.name, _NAMESPACE, cpu=f"{pod.cpu_milli}m", gpus=pod.gpus)["spec"]
    spec["containers"][0]["resources"]["requests"]["memory"] = f"{pod.memory_mib}Mi"
    template = {"metadata": {"labels": labels}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": pod.name, "namespace": _NAMESPACE},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }


def _starts(client, pod, *, may_be_helped):
    """Whether it starts. It does not once the scheduler, or else makeway, has given up."""
    client.create(_deployment(pod))

    def verdict():
        for made in client.items(f"{_PODS}?labelSelector=app%3D{pod.name}"):
            conditions = {each["type"]: each for each in made["status"].get("conditions", ())}
            if conditions.get("Ready", {}).get("status") == "True":
                return "started"
            refusal = conditions.get("PodScheduled", {}).get("message", "")
            lacks_room = "Insufficient" in refusal or "cannot allocate all claims" in refusal
            if lacks_room and (not may_be_helped or _is_blocked(client, made)):
                return "stuck"
        return None

    started = wait_for(verdict, f"{pod.name} to start", timeout=stage.PATIENCE) == "started"
    if may_be_helped and pod.gpus > 1:
        wait_for(lambda: all("finishedAt" in r["status"] for r in client.items(_RECORDS)))
    return started


def _is_blocked(client, pod):
    about = f"involvedObject.uid%3D{pod['metadata']['uid']},reason%3DPreemptionBlocked"
    return client.items(f"/api/v1/namespaces/{_NAMESPACE}/events?fieldSelector={about}")


def _remove(client, pods):
    """Returns once their GPUs are free."""
    for pod in pods:
        client.request("DELETE", f"{client.path(_deployment(pod))}?propagationPolicy=Background")
    names = tuple(f"{pod.name}-" for pod in pods)

    def left(path):
        return any(each["metadata"]["name"].startswith(names) for each in client.items(path))

    if pods:
        wait_for(
            lambda: not left(_PODS) and not left(_CLAIMS), "pods to go", timeout=stage.PATIENCE
        )
