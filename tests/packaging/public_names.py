"""The names that users build on. `python -m tests.packaging.public_names` prints them as JSON.

Types are found by searching the package, so that moving or renaming one changes nothing here.
"""

import importlib
import inspect
import json
import pkgutil
from enum import StrEnum

import msgspec
import typer
from prometheus_client.metrics import MetricWrapperBase

from makeway.cli.doctor.crd_fields import field_names
from makeway.cli.main import VERBS, application
from makeway.model import keys
from makeway.sandbox.install import shipped_crds


def members(package):
    """Every value at the top of a module of the package."""
    folders = importlib.import_module(package).__path__
    for module in pkgutil.walk_packages(folders, f"{package}."):
        yield from vars(importlib.import_module(module.name)).values()


def subclasses(package, base):
    found = (each for each in members(package) if inspect.isclass(each) and issubclass(each, base))
    return {each for each in found if each.__module__.startswith(f"{package}.")}


def flags():
    return {
        f"{verb} {spelling}"
        for verb in VERBS
        for option in typer.main.get_command(application(verb)).params
        for spelling in (*option.opts, *option.secondary_opts)
        if spelling.startswith("-")
    }


def crd_fields():
    return {name for crd in shipped_crds() for name in field_names(crd)}


def metrics():
    """Each metric with its type, and each of its labels."""
    found = {each for each in members("makeway.kube") if isinstance(each, MetricWrapperBase)}
    return {
        name
        for metric in found
        for family in metric.describe()
        for name in (
            f"{family.name}: {family.type}",
            *(f"{family.name}{{{label}}}" for label in metric._labelnames),
        )
    }


def labels():
    """Labels, annotations, gates, taints and the names of objects."""
    texts = (value for name, value in vars(keys).items() if name.isupper())
    return {text for text in texts if isinstance(text, str) and text.startswith("makeway")}


def codes():
    """The values of each enum of the model: reason codes, phases and states."""
    return {
        kind.__name__: {each.value for each in kind}
        for kind in subclasses("makeway.model", StrEnum)
    }


def json_keys():
    """The key paths of each outermost type that a command may print."""

    def walk(kind, path, above):
        if isinstance(kind, msgspec.inspect.StructType) and kind.cls not in above:
            nested.update([kind.cls] if above else [])
            for field in kind.fields:
                yield f"{path}.{field.encode_name}"
                yield from walk(field.type, f"{path}.{field.encode_name}", (*above, kind.cls))
        for option in getattr(kind, "types", ()):
            yield from walk(option, path, above)
        for part, mark in (("item_type", "[]"), ("value_type", ".*")):
            if hasattr(kind, part):
                yield from walk(getattr(kind, part), path + mark, above)

    def is_printed(kind):
        """Not private, and made of plain data."""
        custom = (isinstance(field.type, msgspec.inspect.CustomType) for field in kind.fields)
        return kind.fields and not kind.cls.__name__.startswith("_") and not any(custom)

    nested = set()
    kinds = map(msgspec.inspect.type_info, subclasses("makeway.cli", msgspec.Struct))
    paths = {kind.cls: set(walk(kind, "", ())) for kind in kinds if is_printed(kind)}
    return {kind.__name__: own for kind, own in paths.items() if kind not in nested}


if __name__ == "__main__":
    lists = (flags, crd_fields, metrics, labels, codes, json_keys)
    print(
        json.dumps(
            {each.__name__: each() for each in lists}, indent=1, sort_keys=True, default=sorted
        )
    )
