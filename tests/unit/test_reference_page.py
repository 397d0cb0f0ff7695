"""The reference page lists all that the code can say, and the docs link only to what exists."""

import re
from pathlib import Path

import pytest

from makeway.model import keys
from makeway.model.reasons import Code

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs/reference.md").read_text()


def test_every_reason_code_is_listed():
    listed = re.findall(r"^\| `(\w+)` \|", REFERENCE.partition("## Reason codes")[2], re.MULTILINE)
    assert sorted(listed) == sorted(code.value for code in Code)


def test_every_label_and_annotation_is_listed():
    names = {str(value) for value in vars(keys).values() if str(value).startswith("makeway.dev/")}
    assert [name for name in names if f"`{name}`" not in REFERENCE] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
