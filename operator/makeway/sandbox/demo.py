"""A narrated preemption, and then a move. Every fact shown is read back from the cluster."""

import json
import sys

from rich.console import Console

from makeway.model import keys
from makeway.sandbox import demo_scene as scene
from makeway.sandbox.client import Json
from makeway.sandbox.components import KUBELETS
from makeway.sandbox.control_plane import ControlPlane
from makeway.sandbox.demo_narrator import CLAIMS, HERE, PODS, Narrator
from makeway.sandbox.install import install_crds
from makeway.sandbox.processes import LOOPBACK, free_port


def run_demo(plane: ControlPlane, console: Console) -> None:
    narrator = Narrator(plane, console)
    _set_up(narrator)
    _fill_gpus(narrator)
    _preempt(narrator)
    _fragment(narrator)
    _move(narrator)


def _set_up(narrator: Narrator) -> None:
    plane, client = narrator.plane, narrator.client
    install_crds(client)
    client.create_namespace(keys.NAMESPACE)
    command = [sys.executable, "-m", "makeway", "run", "--namespace", keys.NAMESPACE]
    command += ["--http-address", f"{LOOPBACK}:{free_port()}"]
    env = {"KUBECONFIG": str(plane.kubeconfig)}
    narrator.needs.append(plane.nursery.start("makeway", command, env))
    for obj in scene.cluster():
        client.create(obj)
    version = client.get("/version")["gitVersion"]
    narrator.step(f"Kubernetes {version} is up, with its stock scheduler")
    narrator.say("The nodes and their GPUs are simulated. makeway runs, with no policy yet.")


def _fill_gpus(narrator: Narrator) -> None:
    allowed = _start(narrator, scene.batch_work(), pods=2 * scene.REPLICAS)
    narrator.step("Batch pods take every GPU")
    narrator.draw_gpus()
    narrator.say(
        f"The PodDisruptionBudget of `training` allows {allowed} evictions. `sweep` has no budget."
    )


def _preempt(narrator: Narrator) -> None:
    client, name = narrator.client, scene.URGENT
    priority = client.create(scene.urgent_pod())["spec"]["priority"]
    message = narrator.wait_refused(name)
    narrator.step(f"`{name}`, priority {priority}, needs two GPUs and is stuck")
    narrator.say("The scheduler does not preempt for devices:")
    narrator.say(message, "yellow")

    narrator.step("One policy lets makeway act")
    narrator.show_manifest(client.create(scene.policy()))

    record = narrator.wait("the preemption to succeed", lambda: narrator.succeeded_preemption(name))
    status, victims = record["status"], record["status"]["victims"]
    nodes = ", ".join(node["name"] for node in status["nodes"])
    narrator.step(f"makeway holds {nodes}, evicts the fewest pods that will do, and says why")
    narrator.say(f"Preemption {record['metadata']['name']}: {status['phase']}")
    rows: list[tuple[str, ...]] = [
        (victim["name"], ", ".join(victim.get("frees", [])), victim["state"]) for victim in victims
    ]
    narrator.draw_table(("victim", "freed", "state"), rows)
    narrator.say_events({name, *(victim["name"] for victim in victims)})

    node = narrator.wait_served(name)["spec"]["nodeName"]
    narrator.step(f"The stock scheduler binds `{name}`: Running on {node}")
    narrator.draw_gpus()
    evictions, deletes = _removals(narrator.plane)
    waiting = [pod for pod in client.items(PODS) if "nodeName" not in pod["spec"]]
    narrator.say(f"The audit log shows {evictions} evictions and {deletes} direct deletes.")
    narrator.say(f"{len(waiting)} replacement pods wait for a GPU. No hold is left.")


def _fragment(narrator: Narrator) -> None:
    client = narrator.client
    client.request("DELETE", f"/apis/apps/v1/{HERE}/deployments")
    client.request("DELETE", f"{PODS}/{scene.URGENT}")
    narrator.wait("the GPUs to be free", lambda: not (client.items(PODS) or client.items(CLAIMS)))
    allowed = _start(narrator, scene.service(), pods=scene.NODES)
    priority = client.create(scene.job())["spec"]["priority"]
    narrator.wait_refused(scene.JOB)
    narrator.step(f"Later, most GPUs are free, and yet `{scene.JOB}` cannot get {scene.GPUS}")
    narrator.draw_gpus()
    narrator.say(
        f"The service `chat` outranks the job's priority of {priority}, and its budget allows "
        f"{allowed} evictions."
    )


def _move(narrator: Narrator) -> None:
    client, ready = narrator.client, []
    narrator.step("A `relocate` rule lets makeway move a replica, replacement first")
    narrator.show_manifest(client.create(scene.relocate_policy()))

    def succeeded() -> Json | None:
        replicas = client.items(f"{PODS}?labelSelector=app%3Dchat")
        ready.append(sum(map(_is_ready, replicas)))
        return narrator.succeeded_preemption(scene.JOB)

    victims = narrator.wait("the move to succeed", succeeded)["status"]["victims"]
    rows: list[tuple[str, ...]] = [
        (each["name"], each["action"], each["node"], each["to"], each["move"]["replacement"])
        for each in victims
    ]
    narrator.draw_table(("pod", "action", "from", "to", "replacement"), rows)
    narrator.say_events({victim["name"] for victim in victims}, "Moving", "Moved")

    node = narrator.wait_served(scene.JOB)["spec"]["nodeName"]
    narrator.step(f"`{scene.JOB}` is Running on {node}")
    narrator.draw_gpus()
    narrator.say(f"`chat` never had fewer than {min(ready)} of {scene.NODES} replicas ready.")


def _start(narrator: Narrator, objects: list[Json], pods: int) -> int:
    """Create Deployments and, last, a budget. Returns the evictions that it then allows."""
    client = narrator.client
    *_, budget = map(client.create, objects)

    def settled() -> Json | None:
        status: Json = client.get(client.path(budget))["status"]
        is_counted = status["currentHealthy"] == budget["spec"]["minAvailable"]
        return status if is_counted and sum(map(_is_ready, client.items(PODS))) == pods else None

    return int(narrator.wait("the pods to run", settled)["disruptionsAllowed"])


def _is_ready(pod: Json) -> bool:
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def _removals(plane: ControlPlane) -> tuple[int, int]:
    """Pods evicted, and pods deleted by anyone but the kubelets, which only confirm a stop."""
    evictions = deletes = 0
    for line in plane.audit_log.read_text().split("\n")[:-1]:
        entry = json.loads(line)
        target = entry.get("objectRef", {})
        if target.get("resource") != "pods" or entry["stage"] != "ResponseComplete":
            continue
        request = entry["requestURI"] + json.dumps(entry.get("requestObject"))
        if "dryRun" not in request and entry["responseStatus"]["code"] < 300:
            evictions += target.get("subresource") == "eviction"
            deletes += entry["verb"] == "delete" and entry["user"]["username"] != KUBELETS
    return evictions, deletes
