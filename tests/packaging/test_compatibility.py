"""Nothing that a release has published is gone. releases/ holds the names of each."""

import json
from pathlib import Path

import pytest

from tests.packaging import public_names

FILES = sorted(Path(__file__).with_name("releases").glob("*.json"))


@pytest.fixture(params=FILES, ids=lambda file: file.stem)
def released(request):
    return json.loads(request.param.read_text())


@pytest.mark.parametrize("topic", ["flags", "crd_fields", "metrics", "labels"])
def test_no_name_is_gone(released, topic):
    assert released[topic]
    assert set(released[topic]) - getattr(public_names, topic)() == set()


@pytest.mark.parametrize("topic", ["codes", "json_keys"])
def test_some_type_still_has_all_that_each_released_one_had(released, topic):
    types = getattr(public_names, topic)().values()

    gone = {
        name: min((set(had) - has for has in types), key=len)
        for name, had in released[topic].items()
    }

    assert gone
    assert {name: lost for name, lost in gone.items() if lost} == {}


@pytest.mark.parametrize(
    ("command", "keys"),
    [(["doctor"], {"ok", "checks"}), (["cleanup", "--dry-run"], {"dryRun", "items"})],
)
def test_the_keys_that_no_type_declares_are_printed(world, command, keys):
    printed = world.makeway(*command, "-o", "json")

    assert keys <= json.loads(printed.stdout).keys()
