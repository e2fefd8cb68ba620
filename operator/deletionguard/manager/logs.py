"""One log format for the operator and its libraries: JSON, or plain lines on a terminal."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure(level: str) -> None:
    shared: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
    ]
    rendering: list[Processor] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    if sys.stderr.isatty():
        rendering = [
            structlog.dev.ConsoleRenderer(
                repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
            )
        ]
    formatter = structlog.stdlib.ProcessorFormatter
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, *shared, formatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        formatter(foreign_pre_chain=shared, processors=[formatter.remove_processors_meta, *rendering])
    )
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    logging.captureWarnings(True)
    logging.getLogger("kopf._cogs.clients.watching").addFilter(_retries_are_warnings)
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)  # Else a line for each event handled.
    for name in ("kopf.activities", "aiohttp.access"):  # And two for each probe.
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("kopf.activities.authentication").addFilter(_retries_are_warnings)


def _retries_are_warnings(record: logging.LogRecord) -> bool:
    """Kopf calls it an error when it waits for a CRD, or a new CRD's first watch is told to wait a second."""
    if any(words in record.getMessage().lower() for words in ("will retry", "failed temporarily")):
        record.levelno, record.levelname = logging.WARNING, "WARNING"
    return True
