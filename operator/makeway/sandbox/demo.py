"""A narrated preemption on a sandbox. Every fact that it shows is read back from the cluster."""

import json
import sys
from collections.abc import Callable
from typing import TypeVar

import yaml
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from makeway.model import keys
from makeway.sandbox import demo_scene as scene
from makeway.sandbox.client import Json
from makeway.sandbox.components import KUBELETS
from makeway.sandbox.control_plane import ControlPlane
from makeway.sandbox.errors import SandboxError
from makeway.sandbox.install import install_crds
from makeway.sandbox.objects import DRA_API
from makeway.sandbox.processes import LOOPBACK, free_port, wait_until

T = TypeVar("T")
HERE = f"namespaces/{scene.NAMESPACE}"
PODS = f"/api/v1/{HERE}/pods"


class Demo:
    def __init__(self, plane: ControlPlane, console: Console) -> None:
        self._plane = plane
        self._client = plane.client
        self._console = console
        self._needs = list(plane.children.values())
        self._steps = 0

    def run(self) -> None:
        self._set_up()
        self._fill_gpus()
        self._strand_urgent_pod()
        self._apply_policy()
        self._show_preemption()
        self._show_outcome()

    def _set_up(self) -> None:
        install_crds(self._client)
        self._client.create_namespace(keys.NAMESPACE)
        command = [sys.executable, "-m", "makeway", "run", "--namespace", keys.NAMESPACE]
        command += ["--http-address", f"{LOOPBACK}:{free_port()}"]
        env = {"KUBECONFIG": str(self._plane.kubeconfig)}
        self._needs.append(self._plane.nursery.start("makeway", command, env))
        for obj in scene.cluster():
            self._client.create(obj)
        version = self._client.get("/version")["gitVersion"]
        self._step(f"Kubernetes {version} is up, with its stock scheduler")
        self._say("The nodes and their GPUs are simulated. makeway runs, with no policy yet.")

    def _fill_gpus(self) -> None:
        _, _, budget = (self._client.create(obj) for obj in scene.batch_work())

        def settled() -> Json | None:
            status: Json = self._client.get(self._client.path(budget))["status"]
            running = [p for p in self._client.items(PODS) if p["status"]["phase"] == "Running"]
            is_full = len(running) == 2 * scene.REPLICAS
            return status if is_full and status["currentHealthy"] == scene.REPLICAS else None

        status = self._wait("the batch pods to run", settled)
        self._step("Batch pods take every GPU")
        self._draw_gpus()
        self._say(
            f"The PodDisruptionBudget of `training` allows {status['disruptionsAllowed']} "
            "evictions. `sweep` has no budget."
        )

    def _strand_urgent_pod(self) -> None:
        pod = self._client.create(scene.urgent_pod())

        def refusal() -> str | None:
            conditions = self._client.get(self._client.path(pod))["status"].get("conditions", [])
            return next(
                (c["message"] for c in conditions if "claims" in c.get("message", "")), None
            )

        message = self._wait("the scheduler to refuse the urgent pod", refusal)
        self._step(f"`urgent`, priority {pod['spec']['priority']}, needs two GPUs and is stuck")
        self._say("The scheduler does not preempt for devices:")
        self._say(message, "yellow")

    def _apply_policy(self) -> None:
        policy = self._client.create(scene.policy())
        self._step("One policy lets makeway act")
        shown = {key: policy[key] for key in ("apiVersion", "kind")}
        shown |= {"metadata": {"name": policy["metadata"]["name"]}, "spec": policy["spec"]}
        self._say(yaml.safe_dump(shown, sort_keys=False, default_flow_style=None).strip(), "cyan")

    def _show_preemption(self) -> None:
        record = self._wait("the preemption to succeed", self._finished_preemption)
        status = record["status"]
        nodes = ", ".join(node["name"] for node in status["nodes"])
        self._step(f"makeway holds {nodes}, evicts the fewest pods that will do, and says why")
        self._say(f"Preemption {record['metadata']['name']}: {status['phase']}")
        table = _table("victim", "freed", "state")
        for victim in status["victims"]:
            row = (victim["name"], ", ".join(victim.get("frees", [])), victim["state"])
            table.add_row(*map(Text, row))
        self._console.print(Padding(table, (1, 3), expand=False))
        names = {"urgent", *(victim["name"] for victim in status["victims"])}
        for event in self._wait("makeway's Events", lambda: self._events_about(names)):
            about = event["involvedObject"]["name"]
            self._say(f"Event on {about}: {event['reason']}: {event['message']}", "dim")

    def _show_outcome(self) -> None:
        def running() -> Json | None:
            pod: Json = self._client.get(f"{PODS}/urgent")
            return pod if pod["status"]["phase"] == "Running" else None

        pod = self._wait("the urgent pod to run", running)
        self._wait("the hold to be released", lambda: not self._held_nodes())
        self._step(f"The stock scheduler binds `urgent`: Running on {pod['spec']['nodeName']}")
        self._draw_gpus()
        evictions, deletes = self._removals()
        waiting = [p for p in self._client.items(PODS) if "nodeName" not in p["spec"]]
        self._say(f"The audit log shows {evictions} evictions and {deletes} direct deletes.")
        self._say(f"{len(waiting)} replacement pods wait for a GPU. No hold is left.")

    def _finished_preemption(self) -> Json | None:
        for record in self._client.items(f"/apis/{keys.API_VERSION}/preemptions"):
            status = record.get("status", {})
            if status.get("phase") == "Abandoned":
                raise SandboxError(f"the preemption was abandoned: {status.get('message')}")
            if status.get("phase") == "Succeeded":
                return record
        return None

    def _events_about(self, names: set[str]) -> list[Json] | None:
        """makeway's Events in order, once each of the pods has one."""
        events = [
            event
            for event in self._client.items(f"/api/v1/{HERE}/events")
            if "makeway" in event.get("reportingComponent", "") + json.dumps(event.get("source"))
            if event["involvedObject"]["name"] in names
        ]
        events.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
        return events if {event["involvedObject"]["name"] for event in events} == names else None

    def _held_nodes(self) -> list[Json]:
        return [
            node
            for node in self._client.items("/api/v1/nodes")
            if any(taint["key"] == keys.HOLD_TAINT for taint in node["spec"].get("taints", []))
        ]

    def _removals(self) -> tuple[int, int]:
        """Pods evicted, and pods deleted by anyone but the kubelets, which only confirm a stop."""
        evictions = deletes = 0
        for line in self._plane.audit_log.read_text().split("\n")[:-1]:
            entry = json.loads(line)
            target = entry.get("objectRef", {})
            if target.get("resource") != "pods" or entry["stage"] != "ResponseComplete":
                continue
            request = entry["requestURI"] + json.dumps(entry.get("requestObject"))
            if "dryRun" not in request and entry["responseStatus"]["code"] < 300:
                evictions += target.get("subresource") == "eviction"
                deletes += entry["verb"] == "delete" and entry["user"]["username"] != KUBELETS
        return evictions, deletes

    def _draw_gpus(self) -> None:
        pods = {pod["metadata"]["uid"]: pod for pod in self._client.items(PODS)}
        holders = {
            (result["pool"], result["device"]): pods[consumer["uid"]]
            for claim in self._client.items(f"/apis/{DRA_API}/{HERE}/resourceclaims")
            for consumer in claim["status"].get("reservedFor", [])
            for result in claim["status"]["allocation"]["devices"]["results"]
            if consumer["uid"] in pods
        }
        pools = [obj["spec"] for obj in self._client.items(f"/apis/{DRA_API}/resourceslices")]
        table = _table("", *(pool["nodeName"] for pool in pools))
        for device in (device["name"] for device in pools[0]["devices"]):
            row = (holders.get((pool["pool"]["name"], device)) for pool in pools)
            table.add_row(device, *map(_holder, row))
        self._console.print(Padding(table, (0, 3, 1, 3), expand=False))

    def _wait(self, what: str, probe: Callable[[], T | None]) -> T:
        return wait_until(what, probe, self._needs)

    def _step(self, title: str) -> None:
        self._steps += 1
        self._console.print(Text(f"\n{self._steps}. {title}", "bold"))

    def _say(self, text: str, style: str = "") -> None:
        self._console.print(Padding(Text(text, style), (0, 0, 0, 3), expand=False))


def _table(*headers: str) -> Table:
    return Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def _holder(pod: Json | None) -> Text:
    if pod is None:
        return Text("free", "dim")
    name = pod["metadata"]["name"]
    return Text(f"{name} ({pod['spec']['priority']})", "bold green" if name == "urgent" else "")
