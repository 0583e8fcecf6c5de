"""Full-size captures of other kinds than the paper's rig gives, all of one simulated scene."""

import cv2
import numpy as np

import spfusion
from benchmarks.demosaic import MONO, sample
from spfusion.science.demosaic import mosaic_channels
from spfusion.science.simulator.camera import ANGLES

FULL_SIZE = 2448, 2048
FULL_WELL, SHIFT = 5000, 3


def write_inputs(folder, seed):
    """Write a capture of each kind, and give their folders by description."""
    truth, random = spfusion.simulate(FULL_SIZE, seed)[1], np.random.default_rng(seed)
    s0, s1, s2 = truth["stokes"].values
    bands = dict(zip(truth["spectral_band"].values, truth["spectral"].values, strict=True))

    def through(angle):
        phase = np.radians(2 * angle, dtype=np.float32)
        return (s0 + s1 * np.cos(phase) + s2 * np.sin(phase)) / 2

    def nudged(frames):
        return {name: _nudge(light, random) for name, light in frames.items()}

    def rig(angles, suffix):
        frames = {f"pol_{angle:03.0f}.{suffix}": through(angle) for angle in angles}
        return nudged(frames | {f"band_{name}.{suffix}": light for name, light in bands.items()})

    mosaic = sample(np.stack([through(angle) for _, angle in mosaic_channels(MONO)]), MONO)
    cube = {f"{b}_{a:03.0f}.tif": through(a) / s0 * bands[b] for b in bands for a in ANGLES}
    kinds = {
        "PNG: 4 angles and 4 bands": rig(ANGLES, "png"),
        "One mono mosaic": {"raw.tif": mosaic},
        "12 angles and 4 bands": rig(range(0, 180, 15), "tif"),
        "A cube of 4 angles by 4 bands": nudged(cube),
    }
    folders = {name: folder / f"kind-{number}" for number, name in enumerate(kinds)}
    for name, frames in kinds.items():
        folders[name].mkdir(parents=True)
        for file, light in frames.items():
            _photograph(folders[name] / file, light, random)
    (folders["One mono mosaic"] / "capture.yaml").write_text("mosaic: imx250mzr")
    return folders


def _nudge(light, random):
    shift = np.column_stack([np.eye(2), random.uniform(-SHIFT, SHIFT, 2)])
    return cv2.warpAffine(light, shift, FULL_SIZE, None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)


def _photograph(path, light, random):
    noise = np.sqrt(light.clip(0) / FULL_WELL) * random.standard_normal(light.shape, np.float32)
    counts = np.round((light + noise).clip(0, 1) * 4095).astype(np.uint16) << 4
    cv2.imwrite(path, counts, [cv2.IMWRITE_TIFF_COMPRESSION, 1] if path.suffix == ".tif" else [])
