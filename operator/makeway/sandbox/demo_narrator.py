"""What the demo's scenes share: waiting on the cluster, and telling what it shows."""

import json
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
from makeway.sandbox.control_plane import ControlPlane
from makeway.sandbox.errors import SandboxError
from makeway.sandbox.objects import DRA_API
from makeway.sandbox.processes import wait_until

T = TypeVar("T")
HERE = f"namespaces/{scene.NAMESPACE}"
PODS = f"/api/v1/{HERE}/pods"
CLAIMS = f"/apis/{DRA_API}/{HERE}/resourceclaims"


class Narrator:
    def __init__(self, plane: ControlPlane, console: Console) -> None:
        self.plane = plane
        self.client = plane.client
        self.needs = list(plane.children.values())
        """The processes without which no wait can end."""
        self._console = console
        self._steps = 0

    def wait(self, what: str, probe: Callable[[], T | None]) -> T:
        return wait_until(what, probe, self.needs)

    def wait_refused(self, name: str) -> str:
        """The scheduler's words for a pod that finds no devices."""

        def refusal() -> str | None:
            conditions = self.client.get(f"{PODS}/{name}")["status"].get("conditions", [])
            messages = (condition.get("message", "") for condition in conditions)
            return next((message for message in messages if "claims" in message), None)

        return self.wait(f"the scheduler to refuse pod {name}", refusal)

    def wait_served(self, name: str) -> Json:
        """The pod, once it runs and no node is held."""

        def running() -> Json | None:
            pod: Json = self.client.get(f"{PODS}/{name}")
            return pod if pod["status"]["phase"] == "Running" else None

        def is_held() -> bool:
            nodes = self.client.items("/api/v1/nodes")
            taints = (taint for node in nodes for taint in node["spec"].get("taints", []))
            return any(taint["key"] == keys.HOLD_TAINT for taint in taints)

        pod = self.wait(f"pod {name} to run", running)
        self.wait("the hold to be released", lambda: not is_held())
        return pod

    def succeeded_preemption(self, preemptor: str) -> Json | None:
        for record in self.client.items(f"/apis/{keys.API_VERSION}/preemptions"):
            status = record.get("status", {})
            if status.get("phase") == "Abandoned":
                raise SandboxError(f"the preemption was abandoned: {status.get('message')}")
            if (record["spec"]["preemptor"]["name"], status.get("phase")) == (
                preemptor,
                "Succeeded",
            ):
                return record
        return None

    def say_events(self, names: set[str], *reasons: str) -> None:
        """makeway's Events in order, once each of the pods has one, and each reason is there."""

        def found() -> list[Json] | None:
            events = [
                event
                for event in self.client.items(f"/api/v1/{HERE}/events")
                if "makeway"
                in event.get("reportingComponent", "") + json.dumps(event.get("source"))
                if event["involvedObject"]["name"] in names
                if not reasons or event["reason"] in reasons
            ]
            events.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
            complete = {event["involvedObject"]["name"] for event in events} == names
            return events if complete and {e["reason"] for e in events} >= {*reasons} else None

        for event in self.wait("makeway's Events", found):
            about = event["involvedObject"]["name"]
            self.say(f"Event on {about}: {event['reason']}: {event['message']}", "dim")

    def draw_gpus(self) -> None:
        pods = {pod["metadata"]["uid"]: pod for pod in self.client.items(PODS)}
        holders = {
            (result["pool"], result["device"]): pods[consumer["uid"]]
            for claim in self.client.items(CLAIMS)
            for consumer in claim["status"].get("reservedFor", [])
            for result in claim["status"]["allocation"]["devices"]["results"]
            if consumer["uid"] in pods
        }
        pools = [obj["spec"] for obj in self.client.items(f"/apis/{DRA_API}/resourceslices")]
        table = _table("", *(pool["nodeName"] for pool in pools))
        for device in (device["name"] for device in pools[0]["devices"]):
            row = (holders.get((pool["pool"]["name"], device)) for pool in pools)
            table.add_row(device, *map(_holder, row))
        self._console.print(Padding(table, (0, 3, 1, 3), expand=False))

    def draw_table(self, headers: tuple[str, ...], rows: list[tuple[str, ...]]) -> None:
        table = _table(*headers)
        for row in rows:
            table.add_row(*map(Text, row))
        self._console.print(Padding(table, (1, 3), expand=False))

    def show_manifest(self, obj: Json) -> None:
        shown = {key: obj[key] for key in ("apiVersion", "kind")}
        shown |= {"metadata": {"name": obj["metadata"]["name"]}, "spec": obj["spec"]}
        self.say(yaml.safe_dump(shown, sort_keys=False, default_flow_style=None).strip(), "cyan")

    def step(self, title: str) -> None:
        self._steps += 1
        self._console.print(Text(f"\n{self._steps}. {title}", "bold"))

    def say(self, text: str, style: str = "") -> None:
        self._console.print(Padding(Text(text, style), (0, 0, 0, 3), expand=False))


def _table(*headers: str) -> Table:
    return Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def _holder(pod: Json | None) -> Text:
    if pod is None:
        return Text("free", "dim")
    name = pod["metadata"]["name"]
    style = "bold green" if name in (scene.URGENT, scene.JOB) else ""
    return Text(f"{name} ({pod['spec']['priority']})", style)
