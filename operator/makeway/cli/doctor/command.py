"""`makeway doctor`: check an install, and say how to mend what is wrong."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import typer
from rich.text import Text

from makeway.cli import options
from makeway.cli.doctor.finding import Finding, Install
from makeway.cli.doctor.registry import run_checks
from makeway.cli.drawing import plain, show, table
from makeway.cli.output import counted, print_data
from makeway.cli.snapshot.capture import view_of
from makeway.cli.snapshot.live import read_operator, take_capture, with_client
from makeway.kube.client.http import ApiClient
from makeway.kube.client.login import connect
from makeway.model import keys

_STYLES = {"ok": "green", "warn": "yellow", "fail": "bold red"}


def command(
    service_account: Annotated[
        str, typer.Option(metavar="NAME", help="The ServiceAccount that the operator runs as.")
    ] = "makeway",
    namespace: options.OwnNamespace = keys.NAMESPACE,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Check an install. Exits with 1 if a check fails; warnings do not count."""
    work = partial(_examine, namespace=namespace, service_account=service_account)
    findings = with_client(connect(kubeconfig, context), work)
    failed, warned = (sum(f.result == result for f in findings) for result in ("fail", "warn"))
    if output is options.Format.TEXT:
        total = plain(f"{counted(failed, 'failure')}, {counted(warned, 'warning')}.")
        show([table(("RESULT", "CHECK", "FINDING"), _rows(findings)), Text(), total])
    else:
        print_data({"ok": not failed, "checks": findings}, output)
    if failed:
        raise typer.Exit(1)


async def _examine(client: ApiClient, *, namespace: str, service_account: str) -> list[Finding]:
    operator = await read_operator(client, namespace)
    view = view_of(await take_capture(client, operator))
    return await run_checks(Install(client, view, service_account))


def _rows(findings: list[Finding]) -> Iterator[tuple[Text | str, ...]]:
    for finding in findings:
        yield plain(finding.result, _STYLES[finding.result]), finding.check, finding.message
        if finding.remedy:
            yield "", "", plain(f"fix: {finding.remedy}", "cyan")
