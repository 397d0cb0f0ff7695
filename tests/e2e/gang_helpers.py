"""Builders and waits for makeway's Workloads."""

LABEL = GATE = "makeway.dev/workload"
RACK = "example.com/rack"
EVICT_AT = "makeway.dev/evict-at"
DRAIN = "example.com/dedicated"


def member(workload, *, pod_set=None, labels=None, **options):
    """The keywords that make a pod, or an owner's pods, members of a Workload."""
    in_set = {"makeway.dev/pod-set": pod_set} if pod_set else {}
    return {"labels": {LABEL: workload, **in_set, **(labels or {})}, "gates": [GATE], **options}


def gang(world, name, count, *, topology=None, owner="deployment", **options):
    """A Workload and the owner of its members. Returns the Workload."""
    workload = world.workload(name, count, topology=topology)
    getattr(world, owner)(name, count, **member(name, **options))
    return workload


def running_gang(world, name, count, **options):
    """The same, once all of it runs. Returns the Workload and its pods."""
    workload = gang(world, name, count, **options)
    return workload, wait_ready(world, workload, count)


def wait_ready(world, workload, count):
    wait_condition(world, workload, "PodsReady", "Ready")
    return world.wait_replicas(workload.name, count)


def wait_condition(world, workload, type_, reason, containing=""):
    def found():
        condition = world.get(workload).condition(type_)
        return (
            condition.get("reason") == reason and containing in condition["message"] and condition
        )

    return world.wait_for(found, f"{workload.name} to be {type_}: {reason} {containing!r}")


def wait_reason(world, policy, reason):
    """Wait until a TaintPolicy's status has a recovery at this step, and return it."""

    def entries():
        recoveries = world.get(policy).at("status.workloads", [])
        return [entry for entry in recoveries if entry.get("reason") == reason]

    return world.wait_for(entries, f"a recovery with reason {reason}")[0]


def assignment(world, workload):
    """Members by node, with the nodes named as the test named them."""
    nodes = {}
    for pod_set in world.get(workload).at("status.admission.podSetAssignments", []):
        for node in pod_set["nodes"]:
            name = short(world, node["name"])
            nodes[name] = nodes.get(name, 0) + node["count"]
    return nodes


def short(world, node):
    return node.removeprefix(f"{world.id}-")


def wait_on(world, app, *nodes):
    """Wait until the app's running pods are on exactly these nodes; return them."""

    def there():
        pods = [pod for pod in world.pods(app) if pod.running]
        return sorted(short(world, pod.node) for pod in pods) == sorted(nodes) and pods

    return world.wait_for(there, f"{app} to run on {nodes}")


def on(world, pods, node):
    return next(pod for pod in pods if short(world, pod.node) == node)


def gated(world, app):
    return [pod for pod in world.pods(app) if GATE in pod.gates and not pod.terminating]


def uids(pods):
    return {pod.uid for pod in pods}


def names(pods):
    return sorted(pod.name for pod in pods)


def pinned_to(world, node):
    """The operator's writes that pinned a pod to the node."""
    name = world.unique(node)
    return [call for call in world.writes("pods", "patch") if f"['{name}']" in str(call.body)]
