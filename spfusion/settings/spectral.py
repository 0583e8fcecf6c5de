"""Settings of the spectral contrast."""

from typing import Literal

from spfusion.settings.section import Section, UserPath


class SpectrumFile(Section):
    """One material's spectrometer curve."""

    file: UserPath
    """The spectrometer's export."""


class SpectralSettings(Section):
    """Which two bands make the CSI."""

    pair: tuple[str, str] | None = None
    """Two bands, by name or in nm; the CSI is the first minus the second."""
    spectra: dict[str, SpectrumFile] = {}
    """A curve per material, from which the pair that best separates them is chosen."""
    scale: Literal["calibrated", "maximum"] = "calibrated"
    """Keep the CSI in calibrated units, or divide it by its maximum as the paper does."""
