"""What a check of `makeway doctor` is given, and what it answers."""

from dataclasses import dataclass
from typing import Literal

from makeway.cli.output import Row
from makeway.cli.snapshot.capture import View
from makeway.kube.client.http import ApiClient


@dataclass(frozen=True)
class Install:
    """For a check that needs more than the view."""

    client: ApiClient
    view: View
    service_account: str


class Finding(Row, frozen=True, kw_only=True):
    check: str
    result: Literal["ok", "warn", "fail"]
    message: str
    remedy: str = ""


def passed(check: str, message: str) -> Finding:
    return Finding(check=check, result="ok", message=message)


def warning(check: str, message: str, remedy: str = "") -> Finding:
    return Finding(check=check, result="warn", message=message, remedy=remedy)


def failure(check: str, message: str, remedy: str = "") -> Finding:
    return Finding(check=check, result="fail", message=message, remedy=remedy)
