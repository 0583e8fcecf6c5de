"""Settings of the spectral contrast."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from spfusion.settings.section import COMMAS, Section, UserPath

Units = Literal["fraction", "percent", "counts"]


class SpectrumFile(Section):
    """One spectrometer curve. A bare path stands for `file`."""

    file: UserPath
    """The spectrometer's export, or a spreadsheet saved as CSV."""
    column: int | str | None = None
    """The curve's heading, or its column counted from 1, where the file does not make it plain."""
    units: Units | None = None
    """Reflectance as a `fraction` or in `percent`, or `counts` for any raw signal."""

    @model_validator(mode="wrap")
    @classmethod
    def _accept_path(cls, values: Any, validate: Any) -> Any:
        return validate({"file": values} if isinstance(values, str | Path) else values)


class SpectralSettings(Section):
    """Which two bands make the CSI."""

    pair: Annotated[tuple[str, str] | None, COMMAS] = None
    """Two bands, by name or in nm; the CSI is the first minus the second."""
    spectra: dict[str, SpectrumFile] = Field(default_factory=dict)
    """A curve per material, from which the pair that best separates them is chosen."""
    whiteboard: SpectrumFile | None = None
    """The curve of a white reference under the same light, by which the others are divided."""
    scale: Literal["calibrated", "maximum"] = "calibrated"
    """Keep the CSI in calibrated units, or divide it by its maximum as the paper does."""

    def files(self) -> list[Path]:
        """List the files that the curves are read from."""
        return [curve.file for curve in (*self.spectra.values(), self.whiteboard) if curve]
