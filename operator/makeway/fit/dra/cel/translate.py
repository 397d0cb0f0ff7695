"""Translates a selector from Kubernetes' dialect of CEL into the library's.

One pass over the text also prices the expression, and finds which of a device's attributes it
reads, so that devices that differ only in others (a uuid) share one verdict.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from makeway.fit.dra.cel import cost
from makeway.fit.dra.cel.cost import Size
from makeway.fit.dra.cel.functions import MATCH_END, MATCH_START
from makeway.fit.dra.cel.tokens import Malformed, Tokens, string_value

Path = tuple[str, ...]
"""The way from `device` to a value, such as ("attributes", domain, name)."""

_PRECEDENCE = (("||",), ("&&",), ("==", "!=", "<", "<=", ">", ">=", "in"), "+-", "*/%")
_LEVEL = {operator: level for level, group in enumerate(_PRECEDENCE) for operator in group}
_NAMESPACES = ("cel", "lists", "optional", "sets", "strings")
_TYPES = ("int", "uint", "double", "bool", "string", "bytes", "list", "map", "type", "null_type")
_PREDICATES = ("all", "exists", "exists_one", "existsOne")
_TRANSFORMS = ("transformList", "transformMap", "transformMapEntry")
_MACROS = (*_PREDICATES, *_TRANSFORMS, "map", "filter", "sortBy", "optMap", "optFlatMap")
_BY_DOMAIN = (("attributes",), ("capacity",))


class Unsupported(Exception):
    """The expression uses something that is not available here."""


class TooCostly(Exception):
    """An evaluation could take too long."""


class Term(NamedTuple):
    text: str
    size: Size = cost.SCALAR
    path: Path | None = None
    literal: object = None
    tagged: bool = False
    """Whether it may be a quantity or a semver."""


class Translation(NamedTuple):
    text: str
    work: int
    reads: tuple[Path, ...] | None
    """The attributes and capacities that it reads. None if they cannot be listed."""


def translate(expression: str) -> Translation:
    translator = _Translator(expression)
    try:
        term = translator.value()
    except RecursionError:
        raise TooCostly from None
    translator.tokens.expect("")
    reads = sorted(path for path in translator.reads if not path or path[:1] in _BY_DOMAIN)
    listed = all(len(path) == 3 for path in reads)
    return Translation(term.text, translator.work, tuple(reads) if listed else None)


def _with_both(left: str, right: str, body: str) -> str:
    """`body`, over `lhs` and `rhs`. The expression's own variables have a prefix."""
    return f"cel.bind(lhs, dyn({left}), cel.bind(rhs, dyn({right}), {body}))"


class _Translator:
    def __init__(self, expression: str) -> None:
        self.tokens = Tokens(expression)
        self.scope = {"device": Term("device", cost.DEVICE, path=())}
        self.reads: set[Path] = set()
        self.work = 0
        self.rounds = 1

    def charge(self, work: int) -> None:
        self.work += self.rounds * (cost.NODE + work)
        if self.work > cost.LIMIT:
            raise TooCostly

    def read(self, term: Term) -> Term:
        if term.path is not None:
            self.reads.add(term.path)
        return term._replace(path=None)

    def value(self) -> Term:
        return self.read(self.conditional())

    def conditional(self) -> Term:
        condition = self.binary(0)
        if not self.tokens.accept("?"):
            return condition
        then = self.value()
        self.tokens.expect(":")
        otherwise = self.value()
        text = f"{self.read(condition).text} ? {then.text} : {otherwise.text}"
        return Term(text, cost.together(then.size, otherwise.size), tagged=True)

    def binary(self, level: int) -> Term:
        left = self.unary()
        while _LEVEL.get(self.tokens.peek(), -1) >= level:
            operator = self.tokens.next()
            right = self.binary(_LEVEL[operator] + 1)
            if operator == "in" and isinstance(left.literal, str) and len(right.path or ()) == 2:
                right = right._replace(path=(*(right.path or ()), left.literal))
            left = self.operation(self.read(left), operator, self.read(right))
        return left

    def operation(self, left: Term, operator: str, right: Term) -> Term:
        both = cost.together(left.size, right.size)
        self.charge(both.weight)
        text = f"{left.text} {operator} {right.text}"
        if operator == "+":
            return Term(text, Size(both.weight, left.size.length + right.size.length))
        if operator == "==" and left.tagged:
            # Comparing a semver or a quantity with anything else is an error, and not false.
            body = "type(lhs) == bytes ? equalTagged(lhs, rhs) : lhs == rhs"
            return Term(_with_both(left.text, right.text, body))
        if operator[0] in "<>":
            if left.tagged and right.tagged:  # their bytes have an order, but they have none
                body = f"lhs {operator} (type(rhs) == bytes ? dyn(null) : rhs)"
                return Term(_with_both(left.text, right.text, body))
            return Term(f"dyn({left.text}) {operator} {right.text}")  # 1 < 2.0 is allowed
        return Term(text)

    def unary(self) -> Term:
        if self.tokens.peek() in ("!", "-"):
            return Term(self.tokens.next() + self.read(self.unary()).text)
        term = self.primary()
        while self.tokens.peek() in (".", "["):
            term = self.member(term) if self.tokens.next() == "." else self.index(term)
        return term

    def member(self, target: Term) -> Term:
        mark = "?" * self.tokens.accept("?")
        name = self.tokens.name()
        if not mark and self.tokens.accept("("):
            target = self.read(target)
            return self.macro(target, name) if name in _MACROS else self.call(name, target)
        return self.select(target, Term(f"'{name}'", literal=name), mark, f".{mark}{name}")

    def index(self, target: Term) -> Term:
        mark = "?" * self.tokens.accept("?")
        key = self.value()
        self.tokens.expect("]")
        return self.select(target, key, mark, f"[{mark}{key.text}]")

    def select(self, target: Term, key: Term, mark: str, suffix: str) -> Term:
        self.charge(key.size.weight)
        text = target.text + suffix
        if target.path in _BY_DOMAIN:  # an unknown domain is an empty map
            text = f"{target.text}[?{key.text}].orValue({{}})"
            text = f"optional.of({text})" if mark else text
        if target.path is None or len(target.path) == 3 or not isinstance(key.literal, str):
            return Term(text, self.read(target).size, tagged=True)
        path = (*target.path, key.literal)
        by_domain = path[:1] in _BY_DOMAIN
        size = cost.DEVICE if by_domain and len(path) < 3 else cost.ATTRIBUTE
        return Term(text, size, path, tagged=by_domain)

    def primary(self) -> Term:
        self.charge(0)
        if self.tokens.accept("("):
            inner = self.conditional()
            self.tokens.expect(")")
            return inner._replace(text=f"({inner.text})")
        if self.tokens.peek() in ("[", "{"):
            return self.collection()
        if self.tokens.peek().isidentifier():
            return self.identifier(self.tokens.next())
        token = self.tokens.peek()
        if token.endswith(("'", '"')):
            return Term(self.tokens.next(), Size(len(token.encode())), literal=string_value(token))
        if token.lstrip(".")[:1].isdigit():
            literal = int(token) if token.isdigit() and len(token) < 20 else None
            return Term(self.tokens.next(), Size(8), literal=literal)
        raise self.tokens.unexpected()

    def collection(self) -> Term:
        opening = self.tokens.next()
        closing = "]" if opening == "[" else "}"
        entries, sizes = [], []
        while not self.tokens.accept(closing):
            mark = "?" * self.tokens.accept("?")
            parts = [self.value()]
            if opening == "{":
                self.tokens.expect(":")
                parts.append(self.value())
            entries.append(mark + ": ".join(part.text for part in parts))
            sizes += [part.size for part in parts]
            if self.tokens.peek() != closing:
                self.tokens.expect(",")
        size = cost.together(Size(1, len(entries)), *sizes)
        self.charge(size.weight)
        return Term(opening + ", ".join(entries) + closing, size)

    def identifier(self, name: str) -> Term:
        if self.tokens.accept("("):
            return self.has() if name == "has" else self.call(name)
        if name in self.scope:
            return self.scope[name]
        if name in ("true", "false", "null", *_TYPES):
            return Term(name)
        if self.tokens.peek() == "." and self.tokens.peek(2) == "(":
            _, function, _ = self.tokens.next(), self.tokens.name(), self.tokens.next()
            if name not in _NAMESPACES:
                raise Unsupported(f"CEL function {name}.{function}")
            return self.bind() if name == "cel" else self.call(f"{name}.{function}")
        raise Malformed(f"undeclared reference to {name!r}")

    def has(self) -> Term:
        field = self.conditional()
        self.tokens.expect(")")
        if field.path and len(field.path) == 2 and field.path[:1] in _BY_DOMAIN:
            return Term("true")
        return Term(f"has({self.read(field).text})")

    @contextmanager
    def scoped(self, variables: dict[str, Term], rounds: int = 1) -> Iterator[None]:
        outer = self.scope, self.rounds
        self.scope = self.scope | {n: t._replace(text=f"v_{n}") for n, t in variables.items()}
        self.rounds = min(self.rounds * max(rounds, 1), cost.ITERATIONS)
        yield
        self.scope, self.rounds = outer

    def variable(self) -> str:
        name = self.tokens.name()
        self.tokens.expect(",")
        return name

    def bind(self) -> Term:
        name = self.variable()
        bound = self.conditional()
        self.tokens.expect(",")
        with self.scoped({name: bound}):
            body = self.value()
        self.tokens.expect(")")
        # `dyn` keeps the type checker from building types that double with each level.
        return body._replace(text=f"cel.bind(v_{name}, dyn({bound.text}), {body.text})")

    def macro(self, target: Term, name: str) -> Term:
        names = [self.variable()]
        if name in _TRANSFORMS or (name in _PREDICATES and self.tokens.peek(1) == ","):
            names.append(self.variable())
        length = target.size.length
        with self.scoped(dict.fromkeys(names, Term("", target.size, tagged=True)), length):
            *conditions, body = self.arguments() or [Term("")]
            self.charge(body.size.weight + length * body.size.weight * (name == "sortBy"))
        size = cost.together(target.size, Size(length * body.size.weight, body.size.length))
        receiver = target.text if name.startswith("opt") else f"dyn({target.text})"
        head = ", ".join([*(f"v_{n}" for n in names), *(c.text for c in conditions)])
        if name in ("transformMap", "transformMapEntry"):  # the library has no run time for them
            entry = f"{{v_{names[0]}: {body.text}}}" if name == "transformMap" else body.text
            self.charge(cost.CALLBACK + 10 * size.weight)
            size = Size(size.weight, max(size.length, length * body.size.length))
            return Term(f"mergeMaps({receiver}.transformList({head}, {entry}))", size)
        size = cost.SCALAR if name in _PREDICATES else size
        return Term(f"{receiver}.{name}({head}, {body.text})", size)

    def arguments(self) -> list[Term]:
        arguments: list[Term] = []
        while not self.tokens.accept(")"):
            if arguments:
                self.tokens.expect(",")
            arguments.append(self.value())
        return arguments

    def call(self, name: str, receiver: Term | None = None) -> Term:
        arguments = self.arguments()
        pattern = 0 if receiver else 1
        if name in cost.REGEX and len(arguments) > pattern and arguments[pattern].literal is None:
            arguments[pattern] = Term(
                f"affordable({arguments[pattern].text})", arguments[pattern].size
            )
        operands = [receiver, *arguments] if receiver else arguments
        sizes, literals = [term.size for term in operands], [term.literal for term in operands]
        size = cost.result_size(name, sizes, literals)
        if size is None:
            raise Unsupported(f"CEL function {name}")
        self.charge(cost.call_work(name, sizes, literals, size))
        text = _spelled_out(name, [term.text for term in operands])
        if text is None:
            listed = ", ".join(term.text for term in arguments)
            text = f"{receiver.text}.{name}({listed})" if receiver else f"{name}({listed})"
        return Term(text, size, tagged=name in cost.NO_LARGER_RESULT)


def _spelled_out(function: str, operands: list[str]) -> str | None:
    """A call that the library cannot take as it is, in terms that it can."""
    match function, operands:
        case "indexOf" | "lastIndexOf", [target, item]:
            end = "first" if function == "indexOf" else "last"
            in_list = f"positions(lhs, [rhs]).{end}().value()"
            return _with_both(target, item, f"type(lhs) == list ? {in_list} : lhs.{function}(rhs)")
        case "includes", [target, item]:
            return _with_both(target, item, "listIncludes(type(lhs) == list ? lhs : [lhs], [rhs])")
        case "find" | "findAll", [target, pattern, *limit]:
            # Python's `re` backtracks, so the library's RE2 finds the matches.
            marks = rf"'\x{ord(MATCH_START):02x}\\0\x{ord(MATCH_END):02x}'"
            found = f"marked(regex.replace({target}, {pattern}, {marks}), {[*limit, '-1'][0]})"
            return found if function == "findAll" else f"{found}[?0].orValue('')"
        case "optional.unwrap" | "unwrapOpt", [items]:
            return f"({items}).map(item, item.hasValue(), item.value())"
        case "lists.range", [count]:
            guarded = f"count <= {cost.ITERATIONS} ? count : dyn('too long')"
            return f"cel.bind(count, dyn({count}), lists.range({guarded}))"
    return None
