"""Everything taken from a scene on the way to its colours, so that other scenes can share them."""

from typing import Literal

from pydantic import BaseModel

from spfusion.science.encoding import Encoding
from spfusion.science.fusion import Projection


class NetworkBasis(BaseModel, frozen=True, allow_inf_nan=False):
    """What the CPI depends on: the inputs' scaling, the frame's attention and the weights."""

    encoding: Encoding
    attention: list
    weights: str


class Basis(BaseModel, frozen=True):
    """The content of ``basis.json``."""

    format: Literal[1] = 1
    units: str
    pair: tuple[str, str] | None
    network: NetworkBasis | None
    projection: Projection
