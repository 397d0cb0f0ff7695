"""Reading manifests as people keep them, and refusing what cannot be read."""

import codecs
import json

import pytest
import yaml

from makeway.cli.explain.documents import MAX_BYTES, MAX_VALUES, parse_documents, read_documents
from makeway.model.errors import MakewayError

POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "é"}}
YAML = yaml.safe_dump(POD, allow_unicode=True)
JSON = json.dumps(POD, indent=2)
HEAD = "apiVersion: v1\nkind: Pod\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 40)
)
ALIAS_TOWER = "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))


def bodies(data):
    data = data.encode() if isinstance(data, str) else data
    return [document.body for document in parse_documents(data, "in.yaml")]


@pytest.mark.parametrize("text", [YAML, JSON], ids=["yaml", "json"])
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-32"),
    ],
)
def test_encodings_and_line_ends(text, save):
    assert bodies(save(text)) == [POD]


@pytest.mark.parametrize(
    "text",
    [
        f"---\n# nothing\n---\n{YAML}---\n{YAML}...\n",
        f"\ufeff{YAML}---\n\ufeff{YAML}",
        f"{JSON}\n{JSON}",
        f"{JSON}\n---\n{JSON}",
        json.dumps([POD, POD], indent="\t"),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [POD, POD]}),
        json.dumps(
            {"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"name": "é"}}] * 2}
        ),
        "kind: List\nitems: [&pod {apiVersion: v1, kind: Pod, metadata: {name: é}}, {<<: *pod}]",
    ],
)
def test_several_objects(text):
    assert bodies(text) == [POD, POD]


@pytest.mark.parametrize(
    ("scalar", "value"),
    [
        ("1e3", 1000),
        ("0.5", 0.5),
        (".5", 0.5),
        ("2.0", 2),
        ("1_000", 1000),
        ("0644", 420),
        ("500m", "500m"),
        ("1E", "1E"),
        ("2026-01-01", "2026-01-01"),
        ("12:30", "12:30"),
        ("=", "="),
        ("yes", True),
    ],
)
def test_scalars_are_read_as_kubectl_reads_them(scalar, value):
    (body,) = bodies(f"{HEAD}value: {scalar}\nempty:\n")
    assert body == {"apiVersion": "v1", "kind": "Pod", "value": value}
    assert type(body["value"]) is type(value)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        pytest.param(data, cause, id=cause)
        for data, cause in [
            (f"{HEAD}spec:\n\tx: 1", "line 4, column 1: it is indented with a tab"),
            (f"{HEAD}a: {{{{ .Values.a }}}}", "it is a template; render it first"),
            (f"{HEAD}a: b: c", "not valid YAML: line 3, column 5"),
            (f"a:\xa0b\n{HEAD}", "the file has a non-breaking space"),
            (f"```yaml\n{HEAD}```", "line 1, column 1: it is a Markdown fence"),
            (f"{HEAD}{HEAD}", "`apiVersion` a second time on line 3; is a `---` missing?"),
            ('{"kind": "Pod", "kind": "Job"}', "has the key `kind` twice"),
            ('{"kind": "Pod"\n "a": [}', "not valid JSON: line 2, column 2"),
            (f"{HEAD}---\nkind: Pod", "in.yaml, line 4: the object has no `apiVersion`"),
            ("kind: List\nitems: [3]", "item 1: expected a Kubernetes object, found `3`"),
            (f"{HEAD}a: caf\xe9".encode("latin-1"), "line 3: byte 0xe9 is not valid UTF-8"),
            (f"{HEAD}a: \x1b[2J", "line 3 holds a control character"),
            (f"{HEAD}a: !!python/name:os.getcwd", "could not determine a constructor"),
            (f"{HEAD}a: !!int many", "a value does not suit its tag"),
            (f"{HEAD}a: &a [*a]", "undefined or circular alias on line 3"),
            (BOMB, "250,000 values by line 16, with its aliases expanded"),
            (MERGE_BOMB, "with its aliases expanded"),
            (ALIAS_TOWER, "nested more than 100 levels deep on line 100"),
            ("a: " + "[" * 100_000, "is nested more than 100 levels deep"),
            ("[" * 100_000, "nested more than 100 levels"),
            ("[" * 101 + "]" * 101, "100 levels deep"),
            (json.dumps([0] * MAX_VALUES), "holds more than 250,000 values"),
            (b"#" * (MAX_BYTES + 1), "is larger than 4 MiB"),
        ]
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(data, cause):
    with pytest.raises(MakewayError) as refusal:
        bodies(data)
    assert str(refusal.value).startswith("in.yaml")
    assert cause in str(refusal.value)


def test_a_folder_is_read_in_order_of_name(tmp_path):
    (tmp_path / "b.json").write_text(JSON)
    (tmp_path / "a.yml").write_text("apiVersion: batch/v1\nkind: Job")
    (tmp_path / "README.md").write_text("# Not a manifest")

    assert [document.kind for document in read_documents(str(tmp_path))] == ["Job", "Pod"]
