"""`make manifests`: write every packaging file that is derived from another.

| Source                          | Derived                                                   |
|---------------------------------|-----------------------------------------------------------|
| pyproject.toml's version        | Chart.yaml, and the Makefile's image                      |
| the flags of `makeway run`      | `flags` in the chart's values.yaml and values.schema.json |
| crds/, the alerts and dashboard | the chart's files/, and crds/Kustomization                |
| the chart's templates           | manifests/                                                |
"""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any, get_args

import typer

from hack.tools import CHART, ROOT, VERSION, helm
from makeway.cli import run
from makeway.cli.main import application

RENDERED = (
    "10-rbac.yaml",
    "20-operator.yaml",
    "30-services.yaml",
    "40-user-roles.yaml",
    "admission/hold-toleration.yaml",
    "monitoring/service-monitor.yaml",
)
"""Files in manifests/. Each comes from the chart's template of the same name."""
SET_BY_THE_CHART = ("namespace", "http-address", "webhook-address")

_OPTIONAL_PARTS = "admissionPolicy.enabled=true,monitoring.serviceMonitor.enabled=true"
_HEADER = "# `make manifests` writes this file from {}. Do not edit it.\n"
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number"}
_DURATION = r"^(0|([0-9]*\.?[0-9]+(ns|us|ms|s|m|h))+)$"


def derived_files() -> dict[Path, str]:
    """What each derived file should hold. It changes nothing in the checkout."""
    crds = sorted((ROOT / "crds").glob("*.yaml"))
    monitoring = ROOT / "manifests" / "monitoring"
    chart = {
        **{f"files/crds/{crd.name}": _copy(crd) for crd in crds},
        "files/alerts.yaml": _copy(monitoring / "alerts.yaml"),
        "files/dashboard.json": (monitoring / "dashboard.json").read_text(),
        "Chart.yaml": _replaced(CHART / "Chart.yaml", r"^((?:version|appVersion): ).*", VERSION),
        "values.yaml": _replaced(CHART / "values.yaml", r"^(flags: \{\}\n)(?:  #.*\n)*", _listed()),
        "values.schema.json": _schema(),
    }
    kustomization, names = ROOT / "crds" / "Kustomization", [f"- {crd.name}\n" for crd in crds]
    return {
        ROOT / "Makefile": _replaced(ROOT / "Makefile", r"^(IMAGE \?= makeway:).*", VERSION),
        kustomization: _replaced(kustomization, r"^(resources:\n)(?:- .*\n)*", "".join(names)),
        **{CHART / name: text for name, text in chart.items()},
        **dict(_manifests(chart)),
    }


def stale_files() -> dict[Path, str | None]:
    """The files that differ from what they should hold; None for one that should be gone."""
    wanted = derived_files()
    orphans = [path for path in (CHART / "files").rglob("*.*") if path not in wanted]
    changed = {p: text for p, text in wanted.items() if not p.exists() or p.read_text() != text}
    return {**changed, **dict.fromkeys(orphans)}


def run_flags() -> dict[str, Any]:
    """The options of `makeway run` that the chart's `flags` may set, by name without dashes."""
    command = typer.main.get_command(application("run"))
    return {
        spelling.removeprefix("--"): option
        for option in command.params
        for spelling in (*option.opts, *option.secondary_opts)
        if spelling.startswith("--") and spelling.removeprefix("--") not in SET_BY_THE_CHART
    }


def _schema() -> str:
    schema = json.loads((CHART / "values.schema.json").read_text())
    flags = {name: _flag_schema(f"--{name}", option) for name, option in run_flags().items()}
    schema["properties"]["flags"]["properties"] = flags
    return json.dumps(schema, indent=2) + "\n"


def _flag_schema(flag: str, option: Any) -> dict[str, Any]:
    kind = option.type_descriptor.annotation
    (kind,) = get_args(kind) or (kind,)
    schema: dict[str, Any] = {"type": _JSON_TYPES.get(kind, "string")}
    if issubclass(kind, Enum):
        schema["enum"] = [*(member.value for member in kind), None]
    elif kind is int:
        schema |= {"minimum": run.LEAST_COUNT.get(flag, 1), "maximum": run.LARGEST_COUNT}
    elif option.metavar == "DURATION":
        schema["pattern"] = _DURATION
        if flag in run.LEAST_SECONDS:
            schema["allOf"] = [{"pattern": "[1-9]"}]  # not zero
    elif flag == "--hold-taint-key":
        schema["pattern"] = f"^{run.TAINT_KEY}$"
    if option.multiple:
        schema = {"type": "array", "items": schema}
    return {"description": option.help, **schema, "type": [schema["type"], "null"]}


def _listed() -> str:
    """Each flag with its default, as comments for values.yaml."""
    lines = []
    for name, option in run_flags().items():
        default = option.default
        if option.multiple:
            default = list(default or ())
        elif f"--{name}" in option.secondary_opts:
            default = not default
        value = "" if default is None else f" {json.dumps(default)}"
        lines.append(f"  # {name}:{value}  # {option.help}\n")
    return "".join(lines)


def _manifests(chart: dict[str, str]) -> Iterator[tuple[Path, str]]:
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(CHART, Path(scratch, "chart"))
        for name, text in chart.items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_text(text)
        output = helm("template", "makeway", copy, "--namespace=makeway", "--set", _OPTIONAL_PARTS)
    documents = re.findall(r"^# Source: makeway/(\S+)\n(.*?)(?=^---$|\Z)", output, re.M | re.S)
    for name in RENDERED:
        template = f"templates/{Path(name).name}"
        own = [text.strip() + "\n" for source, text in documents if source == template]
        yield ROOT / "manifests" / name, _HEADER.format("charts/makeway") + "---\n".join(own)


def _copy(source: Path) -> str:
    return _HEADER.format(source.relative_to(ROOT)) + source.read_text()


def _replaced(path: Path, pattern: str, new: str) -> str:
    """The file's text, with `new` in place of all that follows the pattern's first group."""
    text, count = re.subn(pattern, lambda found: found[1] + new, path.read_text(), flags=re.M)
    if not count:
        raise ValueError(f"{path} has no line that matches {pattern}")
    return text


if __name__ == "__main__":
    for stale, content in stale_files().items():
        print("removed" if content is None else "wrote", stale.relative_to(ROOT))
        if content is None:
            stale.unlink()
        else:
            stale.parent.mkdir(parents=True, exist_ok=True)
            stale.write_text(content)
