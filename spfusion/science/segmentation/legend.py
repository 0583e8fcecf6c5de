"""The names and colours of classes."""

from typing import Any

# Paul Tol's "muted" scheme, which stays distinct under colour blindness.
_PALETTE = "#332288 #88ccee #ddcc77 #117733 #cc6677 #44aa99 #882255 #999933 #aa4499".split()  # noqa: SIM905


def legend_entry(code: int, name: str | None = None, colour: str | None = None) -> dict[str, Any]:
    """Describe a class, with a neutral name and colour where it has none of its own.

    >>> legend_entry(2)
    {'code': 2, 'name': 'class 2', 'colour': '#88ccee'}
    """
    colour = colour or _PALETTE[(code - 1) % len(_PALETTE)]
    return {"code": code, "name": name or f"class {code}", "colour": colour.lower()}
