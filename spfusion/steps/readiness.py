"""Whether a scheduled run should take a capture yet."""

import time
from collections.abc import Mapping

from spfusion.settings.definition import Definition
from spfusion.storage.captures.capture import Capture


def reason_to_wait(
    capture: Capture, signatures: Mapping[str, list[int]], definition: Definition
) -> str | None:
    """Say why a capture is not ready, or give None once it is, or has been given up on."""
    now = time.time()
    # A copy keeps its modification time, and a camera's clock may be wrong. The time at which
    # the file system last changed the file is the one to trust.
    stamps = [stamp / 1e9 for _, *times in signatures.values() for stamp in times]
    past = [stamp for stamp in stamps if stamp <= now]
    quiet = now - max(past, default=now if stamps else 0)
    if capture.missing and quiet < definition.wait:
        return capture.fault
    if quiet < definition.settle:
        return f"its files changed in the last {definition.settle:g} s"
    return None
