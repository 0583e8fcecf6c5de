"""Photographing the simulated surfaces, one frame at a time, on the paper's rig."""

from dataclasses import asdict, replace
from typing import Any

import cv2
import numpy as np
import xarray as xr

from spfusion.science.bands import PAN
from spfusion.science.simulator.conditions import MATERIALS, Conditions
from spfusion.science.simulator.surfaces import FILTERS, lay_out, smooth_field

ANGLES = (0.0, 45.0, 90.0, 135.0)
_TOP_COUNT = 4095


def simulate(
    size: tuple[int, int] = (512, 448), seed: int = 0, **overrides: Any
) -> tuple[xr.Dataset, xr.Dataset]:
    """Simulate a capture of the paper's scene.

    Only the 730 nm band tells real leaves from the rest, and only polarization tells metal from
    plastic.

    Parameters
    ----------
    size
        Width and height in pixels.
    seed
        Draws the layout and the `Conditions`.
    **overrides
        Fields of `Conditions` to fix, such as ``shift=0, rotation=0``, ``wind=3`` or
        ``full_well=math.inf``.

    Returns
    -------
    scene
        Four polarizer frames and four bands, as 12-bit counts at the top of 16 bits.
    truth
        On the uncropped reference frame: ``classes`` (with its ``legend``), ``stokes``, ``dolp``,
        ``aolp`` (from the polarizer's own zero), ``spectral`` and ``moved``, and the ``matrix``
        from the reference to each ``frame``, polarizer frames first. Its attributes are the
        conditions.
    """
    exposure, layout = np.random.default_rng(seed).spawn(2)
    conditions = replace(Conditions.draw(layout), **overrides)
    camera = _Camera(size, conditions, exposure)
    surfaces = lay_out(camera.world_shape, conditions, layout)
    stokes = surfaces.stokes(conditions.polarizer_zero)
    bands = np.stack([surfaces.radiance(band) for band in FILTERS])
    polarized = [camera.expose(camera.through_polarizer(stokes, angle)) for angle in ANGLES]
    spectral = [camera.expose(band) for band in bands]

    wavelengths, widths = np.array(list(FILTERS.values()), float).T
    scene = xr.Dataset(
        {
            "polarized": (("band", "angle", "y", "x"), np.stack(polarized)[None]),
            "spectral": (("spectral_band", "y", "x"), np.stack(spectral)),
        },
        {
            "band": [PAN],
            "angle": list(ANGLES),
            "spectral_band": list(FILTERS),
            "spectral_wavelength": ("spectral_band", wavelengths),
            "spectral_width": ("spectral_band", widths),
        },
    )
    s0, s1, s2 = stokes[camera.view]
    legend = [
        {"code": code, "name": name, "colour": material["colour"]}
        for code, (name, material) in enumerate(MATERIALS.items(), 1)
    ]
    truth = xr.Dataset(
        {
            "classes": (("y", "x"), surfaces.classes[camera.view], {"legend": legend}),
            "stokes": (("component", "y", "x"), stokes[camera.view]),
            "dolp": (("y", "x"), np.hypot(s1, s2) / s0),
            "aolp": (("y", "x"), np.degrees(np.arctan2(s2, s1)) / 2 % 180),
            "spectral": (("spectral_band", "y", "x"), bands[camera.view]),
            "moved": (("y", "x"), camera.sway[camera.view] > 0.5),
            "matrix": (("frame", "row", "column"), np.stack(camera.matrices)),
        },
        {"component": ["s0", "s1", "s2"], "spectral_band": list(FILTERS)},
        asdict(conditions),
    )
    return scene, truth


class _Camera:
    """A noisy 12-bit camera that is nudged after its first frame."""

    def __init__(
        self, size: tuple[int, int], conditions: Conditions, random: np.random.Generator
    ) -> None:
        self.size, self.conditions, self.random = size, conditions, random
        self.margin = 8 + int(conditions.shift + np.radians(conditions.rotation) * max(size))
        self.world_shape = size[1] + 2 * self.margin, size[0] + 2 * self.margin
        self.view = np.s_[..., self.margin : -self.margin, self.margin : -self.margin]
        gusts = np.clip(2 * smooth_field(self.world_shape, 8, random) - 1.6, 0, 1)
        self.sway = conditions.wind * gusts
        self.matrices: list[np.ndarray] = []

    def through_polarizer(self, stokes: np.ndarray, angle: float) -> np.ndarray:
        phase = np.radians(2 * self.random.normal(angle, self.conditions.angle_error))
        return (stokes[0] + stokes[1] * float(np.cos(phase)) + stokes[2] * float(np.sin(phase))) / 2

    def expose(self, light: np.ndarray) -> np.ndarray:
        if not self.matrices:
            self.matrices.append(np.eye(3))
            return self._count(light[self.view])
        self.matrices.append(self._nudge())
        to_world = np.linalg.inv(self.matrices[-1])[:2]
        to_world[:, 2] += self.margin
        flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
        return self._count(cv2.warpAffine(self._blow(light), to_world, self.size, flags=flags))

    def _nudge(self) -> np.ndarray:
        turn, *shift = self.random.uniform(-1, 1, 3)
        centre = self.size[0] / 2, self.size[1] / 2
        matrix = np.eye(3)
        matrix[:2] = cv2.getRotationMatrix2D(centre, turn * self.conditions.rotation, 1)
        matrix[:2, 2] += np.multiply(shift, self.conditions.shift)
        return matrix

    def _blow(self, light: np.ndarray) -> np.ndarray:
        heading = self.random.uniform(0, 2 * np.pi)
        if not self.conditions.wind:
            return light
        y, x = np.indices(self.world_shape, np.float32)
        x, y = x + self.sway * float(np.cos(heading)), y + self.sway * float(np.sin(heading))
        return cv2.remap(light, x, y, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)

    def _count(self, light: np.ndarray) -> np.ndarray:
        well = self.conditions.full_well
        variance = light.clip(0) / well + (self.conditions.read_noise / well) ** 2
        noisy = light + np.sqrt(variance) * self.random.standard_normal(light.shape, np.float32)
        return np.round(noisy.clip(0, 1) * _TOP_COUNT).astype(np.uint16) << 4
