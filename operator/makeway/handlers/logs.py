"""Logging: one JSON object a line, or readable lines on a terminal."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure(level: int) -> None:
    """Send our records, and those of Kopf and other libraries, to stderr."""
    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    rendering: list[Processor]
    if sys.stderr.isatty():
        plain = structlog.dev.plain_traceback  # the default shows locals, credentials included
        rendering = [structlog.dev.ConsoleRenderer(exception_formatter=plain)]
    else:
        rendering = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=[*shared, *rendering],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )

    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*shared, structlog.stdlib.add_logger_name],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *rendering],
        )
    )
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.captureWarnings(True)
    # To Kopf, each retried request and each refusal by the guard is an error. The cache tells
    # of an outage once, and our handlers report their own failures.
    if level > logging.DEBUG:
        for noisy in ("kopf._cogs.clients", "kopf._core.reactor", "kopf.objects"):
            logging.getLogger(noisy).setLevel(logging.CRITICAL)
