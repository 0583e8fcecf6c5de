"""The class map without labels: clusters of what shade does not change."""

from collections.abc import Mapping
from functools import partial

import cv2
import numpy as np
import xarray as xr

from spfusion.science import quality
from spfusion.science.jit import kernel
from spfusion.science.segmentation.legend import legend_entry
from spfusion.science.segmentation.materials import UNKNOWN, described_materials, recognise
from spfusion.science.segmentation.modes import find_modes, nearest
from spfusion.science.spectra import Spectrum
from spfusion.science.strips import map_strips
from spfusion.settings.fusion import SegmentSettings

# How far each feature spreads within one material. Physical scales, and not the scene's own,
# keep a scene of one material in one class.
_LOG_RATIO_SPREAD = 0.15
_POLARIZATION_SPREAD = 0.14
_LOG_INTENSITY_SPREAD = 0.8
# Above this DoLP, angle counts for more than degree, which varies with every tilt of a leaf.
_DOLP_KNEE = 0.1
# Ratios fade out below this share of the scene's mean level, where they are mostly noise.
_DARK_SHARE = 0.1
# A material gets its own centre within a cluster if it fits this share of the cluster's pixels.
_QUORUM = 0.25


def cluster(
    features: xr.Dataset,
    sample: xr.Dataset,
    settings: SegmentSettings,
    spectra: Mapping[str, Spectrum],
) -> xr.Dataset:
    """Give ``classes`` and ``confidence`` from the clusters of the sampled pixels.

    Described materials take the first codes, in their order, whether or not they are present.
    Other clusters follow, the largest first.
    """
    inputs = _inputs(sample)
    floors: dict[str, float] = {
        name: _DARK_SHARE * float(abs(inputs[name]).mean()) + 1e-12
        for name in ("cii", "first", "second")
        if name in inputs
    }
    points = _describe({name: image.values for name, image in inputs.items()}, floors).T
    centres = find_modes(points, settings.classes)
    materials = described_materials(settings.materials, spectra, features.attrs["units"])
    centres, codes = _name_centres(points, centres, recognise(sample, materials), len(materials))
    legend = [
        legend_entry(code, name, material.colour)
        for code, (name, (material, _)) in enumerate(materials.items(), 1)
    ] + [legend_entry(int(code)) for code in codes if code > len(materials)]

    images = [image.data for image in _inputs(features).values()]
    classes, confidence = map_strips(
        partial(_label_strip, list(inputs), floors, centres, codes),
        features["quality"].data,
        *images,
        outputs=[((), np.uint8), ((), np.float32)],
        halo=2,
    )
    dims = "y", "x"
    return xr.Dataset(
        {"classes": (dims, classes, {"legend": legend}), "confidence": (dims, confidence)}
    )


def _inputs(features: xr.Dataset) -> dict[str, xr.DataArray]:
    inputs = {name: features[name] for name in ("cii", "q", "u", "dolp") if name in features}
    if "csi" in features:
        for name, band in zip(("first", "second"), features["csi"].attrs["pair"], strict=True):
            inputs[name] = features["images"].sel(image_band=band)
    return inputs


def _describe(inputs: Mapping[str, np.ndarray], floors: Mapping[str, float]) -> np.ndarray:
    """Give ``(feature, ...)``, each in units of its spread."""
    level = {name: np.abs(inputs[name]) + floor for name, floor in floors.items()}
    features = [np.log(level["cii"]) / _LOG_INTENSITY_SPREAD]
    if "q" in inputs:
        gain = (1 / _POLARIZATION_SPREAD) / (inputs["dolp"] + _DOLP_KNEE)
        features += [inputs["q"] * gain, inputs["u"] * gain]
    if "first" in inputs:
        features.append(np.log(level["first"] / level["second"]) / _LOG_RATIO_SPREAD)
    return np.stack(features, dtype=np.float32)


def _name_centres(
    points: np.ndarray, centres: np.ndarray, fits: np.ndarray, materials: int
) -> tuple[np.ndarray, np.ndarray]:
    """Split each cluster among the materials that enough of its pixels fit, and code the parts."""
    members = nearest(points, centres)
    parts, codes, last_code = [], [], materials
    for index in np.unique(members):
        votes = np.bincount(fits[members == index] - UNKNOWN)
        for fit in np.flatnonzero(votes >= min(_QUORUM * votes.sum(), votes.max())) + UNKNOWN:
            last_code += fit == UNKNOWN
            parts.append(points[(members == index) & (fits == fit)].mean(axis=0))
            codes.append(last_code if fit == UNKNOWN else fit + 1)
    return np.stack(parts), np.array(codes, np.uint8)


def _label_strip(
    names: list[str],
    floors: Mapping[str, float],
    centres: np.ndarray,
    codes: np.ndarray,
    flags: np.ndarray,
    *blocks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    features = _describe(dict(zip(names, blocks, strict=True)), floors)
    for feature in features:
        # Bands are not denoised. Beside no data, a pixel stands alone.
        smooth = cv2.GaussianBlur(feature, (5, 5), 0)
        np.copyto(feature, smooth, where=smooth == smooth)
    classes, confidence = _assign(features, centres, codes)
    absent = flags & quality.NO_DATA != 0
    classes[absent], confidence[absent] = 0, np.nan
    return classes, confidence


@kernel
def _assign(
    features: np.ndarray, centres: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give the nearest centre's code, and how much nearer it is than another class: 0 to 1."""
    count, height, width = features.shape
    classes = np.zeros((height, width), np.uint8)
    confidence = np.empty((height, width), np.float32)
    distances = np.empty((len(centres), width), np.float32)
    best, rival = np.empty(width, np.float32), np.empty(width, np.float32)
    for y in range(height):
        distances[:], best[:], rival[:] = 0, np.inf, np.inf
        labels = classes[y]
        for index in range(len(centres)):
            distance, code = distances[index], codes[index]
            for feature in range(count):
                values, centre = features[feature, y], centres[index, feature]
                for x in range(width):
                    distance[x] += (values[x] - centre) * (values[x] - centre)
            for x in range(width):
                labels[x] = code if distance[x] < best[x] else labels[x]
                best[x] = min(best[x], distance[x])
        for index in range(len(centres)):
            distance, code = distances[index], codes[index]
            for x in range(width):
                rival[x] = rival[x] if labels[x] == code else min(rival[x], distance[x])
        for x in range(width):
            confidence[y, x] = 1 - np.sqrt(best[x] / max(rival[x], np.float32(1e-12)))
    return classes, confidence
