"""`makeway run`: the operator."""

import logging
import re
from enum import StrEnum
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer
from msgspec.structs import replace

from makeway.cli.options import Context, Kubeconfig
from makeway.model import keys
from makeway.model.settings import Settings
from makeway.model.units import format_duration, parse_duration

_DEFAULTS = Settings()
_SCHEDULER_USER = "system:kube-scheduler"
_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
TAINT_KEY = rf"({_LABEL}(\.{_LABEL})*/)?[A-Za-z0-9]([-\w.]{{0,61}}[A-Za-z0-9])?"
_TEN_YEARS = 3650 * 86400
LARGEST_COUNT = 2**31 - 1
LEAST_COUNT = {"--max-records": 0}
"""For any other flag, 1. The chart's schema takes its bounds from these."""
LEAST_SECONDS = {"--max-hold": 1, "--backoff": 0.1, "--lease-duration": 1}
"""For any other flag, 0."""


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class KueuePriority(StrEnum):
    POD = "pod"
    WORKLOAD = "workload"


def _flag(flag: str, metavar: str, words: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=words)


def command(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NAME",
            help=f"The namespace makeway runs in. Default: its pod's, or else {keys.NAMESPACE}.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Treat every policy as DryRun: plan and record only.")
    ] = False,
    http_address: Annotated[
        str, _flag("--http-address", "HOST:PORT", "Serve /healthz, /readyz and /metrics here.")
    ] = "127.0.0.1:8080",
    webhook_address: Annotated[
        str | None,
        _flag("--webhook-address", "HOST:PORT", "Serve the webhooks here. Default: no webhooks."),
    ] = None,
    webhook_url: Annotated[
        str | None,
        _flag("--webhook-url", "URL", "Register the webhooks at this URL, not at the Service."),
    ] = None,
    max_open_preemptions: Annotated[
        int, _flag("--max-open-preemptions", "N", "Preemptions under way at once.")
    ] = _DEFAULTS.max_open_preemptions,
    max_open_per_namespace: Annotated[
        int, _flag("--max-open-per-namespace", "N", "The same, for one namespace's preemptors.")
    ] = _DEFAULTS.max_open_per_namespace,
    max_evictions_per_minute: Annotated[
        int, _flag("--max-evictions-per-minute", "N", "A larger plan runs in an idle minute.")
    ] = _DEFAULTS.max_evictions_per_minute,
    max_hold: Annotated[
        str, _flag("--max-hold", "DURATION", "The longest hold on a node, not counting notice.")
    ] = format_duration(_DEFAULTS.max_hold),
    record_ttl: Annotated[
        str, _flag("--record-ttl", "DURATION", "How long a finished Preemption is kept.")
    ] = format_duration(_DEFAULTS.record_ttl),
    max_records: Annotated[
        int | None,
        _flag("--max-records", "N", "The most finished Preemptions to keep. Default: no limit."),
    ] = None,
    scheduler_preempts_devices: Annotated[
        bool,
        typer.Option(
            "--scheduler-preempts-devices",
            help="The stock scheduler frees a node's own DRA devices: leave those cases to it.",
        ),
    ] = False,
    kueue_priority: Annotated[
        KueuePriority,
        typer.Option("--kueue-priority", help="Whose priority ranks a Kueue gang."),
    ] = KueuePriority.POD,
    release_margin: Annotated[
        str,
        _flag("--release-margin", "DURATION", "How long a victim may outstay its grace period."),
    ] = format_duration(_DEFAULTS.release_margin),
    refusal_wait: Annotated[
        str,
        _flag("--refusal-wait", "DURATION", "How long a hold is kept after a refused eviction."),
    ] = format_duration(_DEFAULTS.refusal_wait),
    backoff: Annotated[
        str, _flag("--backoff", "DURATION", "The wait after a failed try. It doubles, up to 20x.")
    ] = format_duration(_DEFAULTS.backoff),
    hold_taint_key: Annotated[
        str, _flag("--hold-taint-key", "KEY", "The key of the taint that holds a node.")
    ] = _DEFAULTS.hold_taint_key,
    scheduler_name: Annotated[
        list[str] | None,
        _flag("--scheduler-name", "NAME", "Also act for this scheduler's pods. Repeatable."),
    ] = None,
    scheduler_user: Annotated[
        list[str] | None,
        _flag(
            "--scheduler-user",
            "USER",
            f"Whose preemptions the guard checks. Repeatable. Default: {_SCHEDULER_USER}.",
        ),
    ] = None,
    lease_duration: Annotated[
        str,
        _flag("--lease-duration", "DURATION", "How long a dead leader keeps a standby waiting."),
    ] = "15s",
    log_level: Annotated[
        LogLevel,
        typer.Option("--log-level", case_sensitive=False, help="The lowest level that is logged."),
    ] = LogLevel.INFO,
) -> None:
    """Run the operator, until SIGTERM or Ctrl-C."""
    settings = Settings(
        dry_run=dry_run,
        scheduler_names=tuple(dict.fromkeys([*_DEFAULTS.scheduler_names, *(scheduler_name or ())])),
        hold_taint_key=_matching("--hold-taint-key", hold_taint_key, TAINT_KEY, "a taint key"),
        max_open_preemptions=_count("--max-open-preemptions", max_open_preemptions),
        max_open_per_namespace=_count("--max-open-per-namespace", max_open_per_namespace),
        max_evictions_per_minute=_count("--max-evictions-per-minute", max_evictions_per_minute),
        max_hold=_seconds("--max-hold", max_hold),
        record_ttl=_seconds("--record-ttl", record_ttl),
        max_records=None if max_records is None else _count("--max-records", max_records),
        scheduler_preempts_devices=scheduler_preempts_devices,
        kueue_priority="workload" if kueue_priority is KueuePriority.WORKLOAD else "pod",
        serves_webhooks=webhook_address is not None,
        release_margin=_seconds("--release-margin", release_margin),
        refusal_wait=_seconds("--refusal-wait", refusal_wait),
        backoff=_seconds("--backoff", backoff),
    )
    if namespace is not None:
        _matching("--namespace", namespace, _LABEL, "a namespace's name")
    http = _address("--http-address", http_address)
    webhooks = None if webhook_address is None else _address("--webhook-address", webhook_address)
    lease_seconds = _seconds("--lease-duration", lease_duration)
    if webhook_url is not None:
        _check_url(webhook_url, served=webhooks is not None)

    # Only now, so that --help and a bad flag are answered without a second of imports.
    from makeway.handlers import logs, replica
    from makeway.handlers.listening import Address
    from makeway.kube.client.login import connect

    logs.configure(logging.getLevelNamesMapping()[log_level.name])
    connection = connect(kubeconfig, context)
    own_namespace = connection.namespace if connection.in_cluster else keys.NAMESPACE
    options = replica.ReplicaOptions(
        settings=replace(settings, namespace=namespace or own_namespace),
        http_address=Address(*http),
        webhook_address=webhooks and Address(*webhooks),
        webhook_url=webhook_url,
        scheduler_users=tuple(scheduler_user or [_SCHEDULER_USER]),
        lease_duration=lease_seconds,
    )
    replica.run(connection, options)


def _wrong(flag: str, problem: str) -> typer.BadParameter:
    return typer.BadParameter(problem, param_hint=[flag])


def _matching(flag: str, text: str, pattern: str, meaning: str) -> str:
    if not re.fullmatch(pattern, text, re.ASCII):
        raise _wrong(flag, f"{text!r} is not {meaning}")
    return text


def _count(flag: str, number: int) -> int:
    least = LEAST_COUNT.get(flag, 1)
    if not least <= number <= LARGEST_COUNT:
        raise _wrong(flag, f"{number} is not between {least} and {LARGEST_COUNT}")
    return number


def _seconds(flag: str, text: str) -> float:
    least = LEAST_SECONDS.get(flag, 0)
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise _wrong(flag, f"{error}") from error
    if not least <= seconds <= _TEN_YEARS:
        raise _wrong(flag, f"{text} is not between {least}s and ten years")
    return seconds


def _address(flag: str, text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([-\w.]*)):(\d{1,5})", text, re.ASCII)
    if not match or int(match[3]) > 65535:
        raise _wrong(flag, f"{text!r} is not HOST:PORT, such as 127.0.0.1:8080 or :8080")
    return match[1] or match[2], int(match[3])


def _check_url(text: str, *, served: bool) -> None:
    if not served:
        raise _wrong("--webhook-url", "it needs --webhook-address, to serve the webhooks on")
    try:
        url = urlsplit(text)
        valid = url.scheme == "https" and url.hostname and url.port != 0 and text.isascii()
    except ValueError:
        valid = False
    if not valid or re.search(r"[\s?#@]", text):
        raise _wrong("--webhook-url", f"{text!r} is not a URL such as https://127.0.0.1:9443")
