"""What varies from one simulated scene to the next."""

from dataclasses import dataclass
from typing import Self

import numpy as np

REAL, PLASTIC, METAL = 1, 2, 3

#: The three materials as `segment.materials` describes them. AoLP is that of a known zero.
MATERIALS = {
    "real leaves": {"colour": "#2e9e44", "csi": (0.06, 1.0)},
    "plastic leaves": {"colour": "#f2b134", "csi": (-1.0, 0.06), "aolp": (153.0, 27.0)},
    "painted metal": {"colour": "#3b6fd4", "csi": (-1.0, 0.06), "aolp": (27.0, 153.0)},
}


@dataclass(frozen=True)
class Conditions:
    """The scene, the light and the camera. Angles are in degrees and lengths in pixels."""

    classes: tuple[int, ...]  # the codes that are present
    plastic_share: float  # of the foliage
    letters: int  # cut from sheet metal
    shading: float  # standard deviation of the log of the light
    foliage_dolp: float
    plastic_dolp: float
    metal_dolp: float
    foliage_aolp: float
    metal_aolp: float
    polarizer_zero: float  # the true angle of the polarizer when it reads 0
    angle_error: float  # standard deviation of each setting of the polarizer
    full_well: float  # electrons at full scale; infinite for no noise
    read_noise: float  # electrons
    shift: float  # the largest offset between frames, per axis
    rotation: float  # the largest turn between frames
    wind: float = 0.0  # how far patches of the scene sway between frames

    @classmethod
    def draw(cls, random: np.random.Generator) -> Self:
        """Draw conditions. One scene in five lacks a class."""
        absent = random.choice([0, REAL, PLASTIC, METAL], p=[0.8, 0.04, 0.08, 0.08])
        foliage_dolp = random.uniform(0.08, 0.2)
        plastic_dolp = foliage_dolp * random.uniform(0.9, 1.2)
        only_aolp_differs = random.random() < 0.4
        foliage_aolp = random.uniform(-10, 10)
        return cls(
            classes=tuple(code for code in (REAL, PLASTIC, METAL) if code != absent),
            plastic_share=random.uniform(0.15, 0.6),
            letters=int(random.integers(1, 6)),
            shading=random.uniform(0.08, 0.25),
            foliage_dolp=foliage_dolp,
            plastic_dolp=plastic_dolp,
            metal_dolp=plastic_dolp * (1 if only_aolp_differs else random.uniform(1.2, 2.5)),
            foliage_aolp=foliage_aolp,
            metal_aolp=foliage_aolp + random.uniform(45, 135),
            polarizer_zero=random.uniform(0, 180),
            angle_error=0.5,
            full_well=float(np.exp(random.uniform(np.log(1500), np.log(10000)))),
            read_noise=random.uniform(2, 6),
            shift=3.0,
            rotation=0.1,
        )
