"""Every check of `makeway doctor`, in the order shown. To add one, write it and list it here."""

from collections.abc import Awaitable, Callable, Iterable

from makeway.cli.doctor import access_checks, checks
from makeway.cli.doctor.crd_fields import check_crd_fields
from makeway.cli.doctor.daemon_sets import check_daemon_sets
from makeway.cli.doctor.finding import Finding, Install
from makeway.cli.doctor.gangs import check_gangs
from makeway.cli.doctor.guard import check_guard
from makeway.cli.doctor.preemptions import check_preemptions, check_records
from makeway.cli.doctor.refused_writes import check_refused_writes
from makeway.cli.snapshot.capture import View

VIEW_CHECKS: tuple[Callable[[View], Iterable[Finding]], ...] = (
    checks.check_crds,
    checks.check_leader,
    checks.check_version,
    checks.check_dra,
    checks.check_policies,
    check_preemptions,
    check_refused_writes,
    check_records,
    check_gangs,
    checks.check_holds,
    checks.check_gates,
    checks.check_objects,
)
API_CHECKS: tuple[Callable[[Install], Awaitable[list[Finding]]], ...] = (
    check_crd_fields,
    check_daemon_sets,
    check_guard,
    access_checks.check_rbac,
    access_checks.check_webhooks,
)
"""These ask the API server for more than the view holds."""


async def run_checks(install: Install) -> list[Finding]:
    findings = [finding for check in VIEW_CHECKS for finding in check(install.view)]
    for check in API_CHECKS:
        findings += await check(install)
    return findings
