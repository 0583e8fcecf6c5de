"""The keys of ``capture.yaml``."""

from spfusion.settings.section import Section


class CaptureSettings(Section):
    """Defaults for every key of ``capture.yaml``."""
