"""profspec's own log, on standard error. It is off unless `PROFSPEC_LOG` is set."""

import os
import sys

from profiling_spec.switches import FALSE_WORDS, LOG


def debug(event: str, /, **fields: object) -> None:
    if os.environ.get(LOG, "").strip().lower() in ("", *FALSE_WORDS) or sys.stderr is None:
        return
    import structlog

    # Built by hand, so that the program's own structlog configuration is neither read nor changed.
    logger = structlog.BoundLogger(
        structlog.WriteLogger(sys.stderr),
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.KeyValueRenderer(key_order=["timestamp", "level", "logger", "pid", "event"]),
        ],
        context={"logger": "profspec", "pid": os.getpid()},
    )
    try:
        logger.debug(event, **fields)
    except (OSError, ValueError):
        # The program may have closed its standard error.
        return
