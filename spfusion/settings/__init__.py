"""The one strict model behind YAML, ``--set``, Python and the flow parameters."""

from spfusion.settings.model import Settings

__all__ = ["Settings"]
