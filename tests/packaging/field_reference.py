"""Writes docs/fields.md from the CRDs. `make docs` runs it, and a test holds the page to it."""

from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/fields.md"
_HEAD = """# Fields

`make docs` writes this page from `crds/`, and `kubectl explain` gives the same descriptions.
The API version is `makeway.dev/v1alpha1`. Label selectors and conditions have their usual fields.
"""
_STANDARD = ("apiVersion", "kind", "metadata")


def render():
    crds = [yaml.safe_load(path.read_text()) for path in sorted(ROOT.glob("crds/*.yaml"))]
    return "\n".join([_HEAD, *(_section(crd["spec"]) for crd in crds)])


def _section(spec):
    (version,) = spec["versions"]
    schema = version["schema"]["openAPIV3Schema"]
    head = [f"## {spec['names']['kind']}", "", _words(schema), ""]
    table = ["| Field | Type | Meaning |", "|---|---|---|", *_rows(schema, "")]
    return "\n".join([*head, *table, ""])


def _rows(schema, prefix):
    for name, field in schema.get("properties", {}).items():
        if not prefix and name in _STANDARD:
            continue
        item, path = field.get("items", field), prefix + name + "[]" * ("items" in field)
        kind = " or ".join(f"`{value}`" for value in item.get("enum", ())) or item["type"]
        if "default" in field:
            kind += f", default `{yaml.safe_dump(field['default']).splitlines()[0]}`"
        elif name in schema.get("required", ()):
            kind += ", required"
        yield f"| `{path}` | {kind} | {_words(field)} |"
        if name != "conditions" and not name.endswith("Selector"):
            yield from _rows(item, f"{path}.")


def _words(schema):
    return " ".join(schema["description"].split())


if __name__ == "__main__":
    PAGE.write_text(render())
