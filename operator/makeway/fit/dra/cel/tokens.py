"""Splits a CEL expression into tokens."""

import re

_QUOTED = "|".join(
    [
        *(rf"[bB]?[rR]{q}{{3}}.*?{q}{{3}}" for q in "'\""),
        *(rf"[bB]?[rR]{q}[^{q}\n]*{q}" for q in "'\""),
        *(rf"[bB]?{q}{{3}}(?:\\.|[^\\])*?{q}{{3}}" for q in "'\""),
        *(rf"[bB]?{q}(?:\\.|[^\\{q}\n])*{q}" for q in "'\""),
    ]
)
_TOKEN = re.compile(
    rf"\s+|//[^\n]*|({_QUOTED}"
    r"|0[xX][0-9a-fA-F]+[uU]?|[0-9]*\.?[0-9]+(?:[eE][+-]?[0-9]+)?[uU]?"
    r"|[A-Za-z_][A-Za-z0-9_]*|&&|\|\||[<>=!]=|[-+*/%!<>?:.,()\[\]{}])",
    re.DOTALL,
)


class Malformed(Exception):
    """The text is not a CEL expression."""


class Tokens:
    def __init__(self, text: str) -> None:
        self._tokens: list[str] = []
        self._at = position = 0
        while position < len(text):
            match = _TOKEN.match(text, position)
            if match is None:
                raise Malformed(f"syntax error at {text[position : position + 10]!r}")
            if match[1]:
                self._tokens.append(match[1])
            position = match.end()

    def peek(self, ahead: int = 0) -> str:
        """The empty string at the end."""
        index = self._at + ahead
        return self._tokens[index] if index < len(self._tokens) else ""

    def next(self) -> str:
        token = self.peek()
        self._at += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self._at += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected()

    def name(self) -> str:
        if not self.peek().isidentifier():
            raise self.unexpected()
        return self.next()

    def unexpected(self) -> Malformed:
        return Malformed(f"syntax error at {repr(self.peek()[:20]) if self.peek() else 'the end'}")


def string_value(token: str) -> str | None:
    """What a string literal stands for. None if it has escapes other than a doubled backslash."""
    body = token.lstrip("rR")
    if body[0] not in "'\"":
        return None
    quotes = 3 if body[:3] in ("'''", '"""') else 1
    text = body[quotes:-quotes]
    if body != token:
        return text
    return None if "\\" in text.replace("\\\\", "") else text.replace("\\\\", "\\")
