"""Kubernetes' CEL dialect: verdicts, what is refused, and what is remembered."""

from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from makeway.fit.dra.cel import selector
from makeway.fit.obstacle import Exhausted, StepLimit
from makeway.model.devices import Device
from makeway.model.reasons import Code
from tests.unit.device_builders import DRIVER, device
from tests.unit.fit.dra.cel_examples import DEVICE, ERROR, FALSE, TRUE, UNADMITTED, spelled_out


def verdict(example, manifest=DEVICE, steps=None):
    compiled = selector(spelled_out(example, DRIVER))
    return compiled.judge(DRIVER, msgspec.convert(manifest, Device), steps or StepLimit(10_000))


@pytest.mark.parametrize("example", TRUE + UNADMITTED)
def test_true(example):
    assert verdict(example) is True


@pytest.mark.parametrize("example", FALSE)
def test_false(example):
    assert verdict(example) is False


@pytest.mark.parametrize("example", ERROR)
def test_a_runtime_error_is_not_a_mismatch(example):
    assert verdict(example).code is Code.SELECTOR_ERROR


@pytest.mark.parametrize(
    ("example", "words"),
    [
        ("A.missing == 1", 'no such key: "missing"'),
        ("A.cores", "its result is not a bool"),
        ("A.firmware == '1.2.3'", "a semver or quantity is compared with a value of another type"),
        ("A.cores ==", "syntax error at the end"),
        ("A.cores # 1", "syntax error at '# 1'"),
        ("'open", 'syntax error at "\'open"'),
        ("node.name == 'a'", "undeclared reference to 'node'"),
        ("", "syntax error at the end"),
        ("true" + " " * 10_240, "it is longer than 10 KiB"),
    ],
    ids=range(9),
)
def test_an_error_names_its_cause(example, words):
    assert verdict(example).message() == f"a device selector fails: {words}"


@pytest.mark.parametrize(
    ("example", "function"),
    [
        ("url('https://example.com').getHost() != ''", "url"),
        ("true || isIP(A.model)", "isIP"),
        ("format.dns1123Label().validate(A.model).hasValue()", "format.dns1123Label"),
        ("equalTagged(b'', b'')", "equalTagged"),
    ],
)
def test_a_function_that_is_missing_is_named(example, function):
    assert (
        verdict(example).message() == f"the effect of CEL function {function} cannot be predicted"
    )


def test_an_attribute_of_an_unknown_type_is_unmodelled_only_where_it_is_read():
    odd = device("gpu", attributes={"numa": {}, "cores": 8})
    assert verdict("A.cores == 8", odd) is True
    assert verdict("has(A.numa)", odd).code is Code.UNMODELLED


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("A.numa.includes(3)", True),
        ("A.numa.includes(1)", False),
        ("A.numa.includes('3')", False),
        ("3 in A.numa && A.numa.size() == 2 && A.numa.all(n, n < 4)", True),
        ("A.links.includes('nvlink') && !A.links.includes('nv')", True),
        ("A.flags.includes(true) && !A.flags.includes(1)", True),
        ("A.cuda.includes(semver('12.4.0'))", True),
        ("A.cuda.exists(v, v.isGreaterThan(semver('13.0.0')))", False),
        ("A.model.includes('h100') && !A.model.includes('h1')", True),
    ],
)
def test_list_attributes(example, expected):
    attributes = {
        "numa": {"ints": [0, 3]},
        "links": {"strings": ["pcie", "nvlink"]},
        "flags": {"bools": [True]},
        "cuda": {"versions": ["11.8.0", "12.4.0"]},
        "model": "h100",
    }
    assert verdict(example, device("gpu", attributes=attributes)) is expected


def test_the_shared_flag_is_visible():
    assert verdict("device.allowMultipleAllocations", device("a", shared=True)) is True
    assert verdict("device.allowMultipleAllocations", device("a")) is False


def doubling(seed, double, times=40):
    return (
        f"cel.bind(x, {seed}, " + f"cel.bind(x, {double}, " * times + "x == x" + ")" * (times + 1)
    )


@pytest.mark.parametrize(
    "example",
    [
        doubling("'ab'", "x + x"),
        doubling("[1]", "[x, x]"),
        doubling("A.model", "x.replace('', x)", times=5),
        "[1]" + ".map(x, {x: x})" * 40 + " == []",
        "lists.range(100000000).size() > 0",
        "lists.range(9000).distinct().size() > 0",
        "lists.range(500).all(a, lists.range(500).all(b, lists.range(500).all(c, true)))",
        r"lists.range(5000).all(n, !A.model.matches(r'\pL{1000}'))",
        "'%.999999999f'.format([1.0]) != ''",
        "(" * 2000 + "true" + ")" * 2000,
    ],
    ids=range(10),
)
def test_a_costly_selector_is_refused_without_running(example):
    assert verdict(example).code is Code.TOO_COMPLEX


def test_a_computed_range_is_bounded():
    assert verdict("lists.range(A.cores).size() == 108") is True
    assert verdict("lists.range(A.cores * 100000000).size() > 0").code is Code.SELECTOR_ERROR


def test_a_computed_pattern_is_bounded():
    assert verdict("['^H', '^A1'].exists(pattern, A.model.matches(pattern))") is True
    assert "too large" in verdict(r"A.model.matches(r'\pL' + '{400}')").message()


def test_a_regex_does_not_backtrack():
    long = device("gpu", attributes={"model": "a" * 60 + "!"})
    assert verdict("A.model.find('(a+)+$') == ''", long) is True


def test_a_long_list_of_alternatives_is_ordinary():
    names = [f"model-{i}" for i in range(100)] + ["A100-SXM4"]
    assert verdict(" || ".join(f"A.model == '{name}'" for name in names)) is True
    assert verdict(f"{names}.exists(name, A.model.startsWith(name))") is True


def test_devices_that_differ_only_in_unread_attributes_share_one_evaluation():
    example = "lists.range(100).all(n, A.cores + n > 7)"
    devices = [device("gpu", attributes={"cores": 8, "uuid": str(i)}) for i in range(3)]
    assert verdict(example, devices[0]) is True
    assert verdict(example, devices[1], StepLimit(0)) is True
    with pytest.raises(Exhausted):
        verdict(example, device("gpu", attributes={"cores": 9}), StepLimit(0))


@pytest.mark.parametrize(
    "example",
    [
        "A.uuid == 'one'",
        "cel.bind(a, A, a.uuid == 'one')",
        "A['uu' + 'id'] == 'one'",
        "A.exists(k, A[k] == 'one')",
        "[device].all(d, d.attributes['gpu.example.com'].uuid == 'one')",
        "(true ? A : {}).uuid == 'one'",
    ],
)
def test_a_verdict_is_not_reused_for_a_device_that_differs(example):
    devices = [device("gpu", attributes={"uuid": uuid}) for uuid in ("one", "two")]
    assert [verdict(example, each) for each in devices] == [True, False]


def test_threads_get_the_same_verdicts():
    def judge(n):
        gpu = device("gpu", capacity={"memory": n})
        return verdict(f"C.memory.isGreaterThan(quantity('{n % 7}00'))", gpu)

    with ThreadPoolExecutor(4) as threads:
        verdicts = list(threads.map(judge, range(700)))
    assert verdicts == [n > n % 7 * 100 for n in range(700)]
