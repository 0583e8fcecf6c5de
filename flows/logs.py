"""Keeping the logs of flow runs readable."""

import logging

from prefect.exceptions import FailedRun

from spfusion.errors import SpfusionError


def hide_expected_tracebacks() -> None:
    """Have Prefect log a user's mistake in one line, as the command line does."""
    for name in ("prefect.task_runs", "prefect.flow_runs"):
        logging.getLogger(name).addFilter(_without_traceback)


def _without_traceback(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, SpfusionError):
        record.exc_info = None
    # The engine reports a run that has already ended Failed a second time, as a surprise.
    return not isinstance(error, FailedRun)
