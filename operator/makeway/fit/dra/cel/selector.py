"""Compiles a device selector and evaluates it: the only module that sees the CEL library."""

import re
import threading
from collections.abc import Callable, Hashable, Mapping
from functools import cache, lru_cache
from hashlib import blake2b
from typing import Any, TypeVar

from cel_expr_python import cel

from makeway.fit.dra.cel import cost, functions
from makeway.fit.dra.cel.tokens import Malformed
from makeway.fit.dra.cel.translate import TooCostly, Unsupported, translate
from makeway.fit.obstacle import StepLimit
from makeway.model.devices import Attribute, Device
from makeway.model.pod import fingerprint
from makeway.model.reasons import Code, Reason

T = TypeVar("T")

Verdict = bool | Reason
"""A Reason if the selector fails, or its answer is not known."""

_MAX_LENGTH = 10 * 1024
_VERDICT_LIMIT = 100_000
_STEPS_TO_EVALUATE = 2
_CHARACTERS_PER_STEP = 3
_EXTENSIONS = "bindings optional strings sets lists two-var-comprehensions regex"
_TOO_COSTLY = Reason(Code.TOO_COMPLEX, "devices that match a costly selector")

_verdicts: dict[Hashable, Verdict] = {}
_compiling = threading.Lock()


def look_up(values: Mapping[str, T], driver: str, qualified: str) -> T | None:
    """An attribute or a capacity. A name without a domain belongs to the driver's."""
    return values.get(qualified) or values.get(qualified.removeprefix(driver + "/"))


class Selector:
    def __init__(self, expression: str) -> None:
        self._expression = expression
        self._running = threading.Lock()
        self._error: Reason | None = None
        self._unpaid = len(expression) // _CHARACTERS_PER_STEP
        """The steps that compiling it takes. Its first user pays them."""
        try:
            if len(expression) > _MAX_LENGTH:
                raise Malformed("it is longer than 10 KiB")
            translation = translate(expression)
            self._steps = _STEPS_TO_EVALUATE + translation.work // cost.STEP
            self._reads = translation.reads and [
                (field, f"{domain}/{name}") for field, domain, name in translation.reads
            ]
            with _compiling:
                self._program = _environment().compile(translation.text)
        except Malformed as error:
            self._error = Reason(Code.SELECTOR_ERROR, str(error))
        except Unsupported as error:
            self._error = Reason(Code.UNMODELLED, str(error))
        except TooCostly:
            self._error = _TOO_COSTLY
        except RuntimeError as error:
            self._error = _failure(str(error))

    def judge(self, driver: str, device: Device, steps: StepLimit) -> Verdict:
        if unpaid := self._unpaid:
            self._unpaid = 0
            steps.spend(unpaid)
        if self._error:
            return self._error
        seen = self._seen(driver, device)
        key = self._expression, driver, device.allow_multiple_allocations, seen
        verdict = _verdicts.get(key)
        if verdict is None:
            steps.spend(self._steps)
            read = seen if isinstance(seen, tuple) else device.attributes.values()
            unknown = [a.unmodelled for a in read if isinstance(a, Attribute) and a.unmodelled]
            if unknown:
                verdict = Reason(Code.UNMODELLED, unknown[0])
            else:
                verdict = self._evaluate(driver, device)
            if len(_verdicts) >= _VERDICT_LIMIT:
                _verdicts.clear()
            _verdicts[key] = verdict
        return verdict

    def _seen(self, driver: str, device: Device) -> tuple[object, ...] | bytes:
        """All of the device that the verdict can depend on."""
        if self._reads is None:
            return blake2b(fingerprint((device.attributes, device.capacity))).digest()
        if not self._reads:
            return ()
        return tuple([look_up(getattr(device, field), driver, name) for field, name in self._reads])

    def _evaluate(self, driver: str, device: Device) -> Verdict:
        try:
            data = {"device": _as_value(driver, device)}
            with self._running:  # a program is planned lazily, on its first evaluation
                result = self._program.eval(data=data)
                failed, value = result.type() == cel.Type.ERROR, result.plain_value()
        except (RuntimeError, ValueError) as error:
            return _failure(str(error))
        if isinstance(value, bool):
            return value
        return _failure(str(value) if failed else "its result is not a bool")


selector = lru_cache(maxsize=1024)(Selector)
"""The compiled form of an expression."""


def _failure(message: str) -> Reason:
    if "Iteration budget" in message or "recursion" in message.lower():
        return _TOO_COSTLY
    text = re.sub(r"^[A-Z_]+: (ERROR: <input>:\S+ )?| \[[A-Z_]+\]$", "", message.split("\n")[0])
    if "equalTagged" in text:
        text = "a semver or quantity is compared with a value of another type"
    return Reason(Code.SELECTOR_ERROR, text.replace("Key not found in map :", "no such key:")[:200])


def _as_value(driver: str, device: Device) -> dict[str, object]:
    attributes = {
        name: _attribute_value(attribute)
        for name, attribute in device.attributes.items()
        if not attribute.unmodelled
    }
    capacity = {name: functions.quantity(amount.value) for name, amount in device.capacity.items()}
    return {
        "driver": driver,
        "allowMultipleAllocations": device.allow_multiple_allocations,
        "attributes": _by_domain(driver, attributes),
        "capacity": _by_domain(driver, capacity),
    }


def _attribute_value(attribute: Attribute) -> object:
    if attribute.version is not None:
        return functions.semver(attribute.version)
    if attribute.versions is not None:
        return [functions.semver(each) for each in attribute.versions]
    for items in (attribute.ints, attribute.bools, attribute.strings):
        if items is not None:
            return list(items)
    values = attribute.integer, attribute.boolean, attribute.string
    return next(value for value in values if value is not None)


def _by_domain(driver: str, values: Mapping[str, object]) -> dict[str, dict[str, object]]:
    domains: dict[str, dict[str, object]] = {}
    for qualified, value in values.items():
        domain, _, name = qualified.rpartition("/")
        domains.setdefault(domain or driver, {})[name] = value
    return domains


@cache
def _environment() -> Any:
    overloads: dict[str, list[Any]] = {}
    for signature, implementation in (functions.PUBLIC | functions.INTERNAL).items():
        name, overload = _overload(signature, implementation)
        overloads.setdefault(name, []).append(overload)
    config = "extensions:\n" + "".join(f"- name: {name}\n" for name in _EXTENSIONS.split())
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(config),
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )


def _overload(signature: str, implementation: Callable[..., Any]) -> tuple[str, Any]:
    head, listed, result = re.split(r"\(|\) ", signature)
    receiver, _, name = head.rpartition(".")
    parameters = [_type(each) for each in (receiver, *listed.split(",")) if each]
    identifier = re.sub(r"\W+", "_", signature)
    return name, cel.Overload(identifier, _type(result), parameters, bool(receiver), implementation)


def _type(name: str) -> Any:
    return cel.Type.List(cel.Type.DYN) if name == "list" else getattr(cel.Type, name.upper())
