"""The paper's scene with known truth: real leaves, plastic leaves and painted metal."""

from spfusion.science.simulator.camera import simulate
from spfusion.science.simulator.conditions import MATERIALS

__all__ = ["MATERIALS", "simulate"]
