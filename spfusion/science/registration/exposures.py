"""The exposures of a scene: its planes, grouped by the file that they came from."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from spfusion.science.scene import reference_file
from spfusion.science.strips import Array


class Plane(NamedTuple):
    """One image of a stack. `angle` is None if it was taken without the polarizer."""

    stack: str
    position: tuple[int, ...]
    file: str
    angle: float | None
    band: str
    wavelength: float


@dataclass(frozen=True, eq=False)
class Exposure:
    """Planes that were recorded together, and so share one transform."""

    planes: list[Plane]
    images: list[Array]
    grey: Array

    @property
    def file(self) -> str:
        return self.planes[0].file

    @property
    def stack(self) -> str:
        return self.planes[0].stack

    def shares_band(self, other: "Exposure") -> bool:
        """Tell whether only the polarizer's angle sets the two apart."""
        return (self.stack, self.planes[0].band) == (other.stack, other.planes[0].band)


def list_planes(scene: xr.Dataset) -> list[Plane]:
    """List every plane in the order of its stack, polarized ones first."""
    planes = []
    if "polarized" in scene:
        for (band, angle), file in np.ndenumerate(scene["polarized_file"].values):
            labels = float(scene["angle"].values[angle]), str(scene["band"].values[band])
            wavelength = scene["wavelength"].values[band]
            planes.append(Plane("polarized", (band, angle), str(file), *labels, wavelength))
    if "spectral" in scene:
        for band, file in enumerate(scene["spectral_file"].values):
            label = str(scene["spectral_band"].values[band])
            wavelength = scene["spectral_wavelength"].values[band]
            planes.append(Plane("spectral", (band,), str(file), None, label, wavelength))
    return planes


def list_exposures(scene: xr.Dataset) -> list[Exposure]:
    """List the exposures, the reference first."""
    by_file: dict[str, list[Plane]] = {reference_file(scene): []}
    for plane in list_planes(scene):
        by_file.setdefault(plane.file, []).append(plane)
    return [_expose(scene, planes) for planes in by_file.values()]


def dissimilarity(first: Exposure, second: Exposure) -> float:
    """Guess how unlike two exposures look: 45 degrees or 150 nm count as one."""
    a, b = first.planes[0], second.planes[0]
    colour = float(np.nan_to_num(abs(a.wavelength - b.wavelength) / 150, nan=1))
    if a.angle is not None and b.angle is not None:
        return colour + abs((a.angle - b.angle + 90) % 180 - 90) / 45
    return colour + 10 * (a.stack != b.stack)


def _expose(scene: xr.Dataset, planes: list[Plane]) -> Exposure:
    images = [scene[plane.stack].data[plane.position] for plane in planes]
    return Exposure(planes, images, grey=sum(images[1:], start=images[0]))
