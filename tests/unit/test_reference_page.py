"""The reference pages list all that the code can say, and the docs link only to what exists."""

import re
from pathlib import Path

import pytest
from prometheus_client.metrics import MetricWrapperBase

from makeway.kube import metrics
from makeway.model import keys
from makeway.model.reasons import Code
from tests.packaging import field_reference

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs/reference.md").read_text()


def test_every_reason_code_is_listed():
    listed = re.findall(r"^\| `(\w+)` \|", REFERENCE.partition("## Reason codes")[2], re.MULTILINE)
    assert sorted(listed) == sorted(code.value for code in Code)


def test_every_label_and_annotation_is_listed():
    names = {str(value) for value in vars(keys).values() if str(value).startswith("makeway.dev/")}
    assert [name for name in names if f"`{name}`" not in REFERENCE] == []


def test_every_field_is_listed():
    assert field_reference.PAGE.read_text() == field_reference.render(), "run `make docs`"


def test_every_metric_is_listed_with_its_labels():
    page = (ROOT / "docs/operations.md").read_text()
    rows = re.findall(r"^\| `(makeway_\w+)` \|([^|]*)\|", page, re.MULTILINE)
    listed = {name.removesuffix("_total"): re.findall(r"\w+", labels) for name, labels in rows}
    served = [each for each in vars(metrics).values() if isinstance(each, MetricWrapperBase)]
    assert listed == {each.describe()[0].name: list(each._labelnames) for each in served}


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
