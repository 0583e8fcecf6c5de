"""Time `spfusion.bm3d` against its peers on three 2448x1024 planes at sigma 25.

    [VAPOURSYNTH_PYTHON=...] python -m benchmarks.denoising_speed

The variable names a Python 3.12 with numpy, vapoursynth==76 and vapoursynth-bm3dcpu.
The planes are tiled with scikit-image's camera, moon and brick. PSNR is that of the first tile of
the first plane, and the `bm3d` package is given the first tiles only.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import bm3d as package
import numpy as np
from skimage import data

import spfusion
from benchmarks.denoising_accuracy import add_noise, by_spfusion, psnr

SIGMA = 25 / 255
TILE = np.s_[..., :512, :512]
#: The peer's step, radius and sigma. That sigma is its best here, and radius 11 is its cheapest
#: way to our PSNR.
PEER_SETTINGS = [(4, 9, 33), (4, 11, 33)]


def timed(work: Callable[[], np.ndarray], repeats: int) -> tuple[np.ndarray, float]:
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def by_peer(noisy: np.ndarray, step: int, radius: int, sigma: float) -> tuple[np.ndarray, float]:
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "noisy.npy"), Path(folder, "result.npy")
        np.save(source, noisy)
        script = Path(__file__).with_name("denoising_peer.py")
        command = [os.environ["VAPOURSYNTH_PYTHON"], script, source, target, sigma, step, radius]
        seconds = float(subprocess.check_output(list(map(str, command))))
        return np.load(target), seconds


def contenders(noisy: np.ndarray) -> Iterator[tuple[str, tuple[np.ndarray, float]]]:
    yield "`spfusion.bm3d`", timed(lambda: spfusion.bm3d(noisy, SIGMA), 3)
    for step, radius, sigma in PEER_SETTINGS if "VAPOURSYNTH_PYTHON" in os.environ else []:
        name = f"vapoursynth-bm3dcpu, step {step}, radius {radius}"
        yield name, by_peer(noisy, step, radius, sigma)
    yield (
        "`bm3d` package",
        timed(lambda: np.array([package.bm3d(p, SIGMA) for p in noisy[TILE]]), 1),
    )


def main() -> None:
    tiles = np.stack([data.camera(), data.moon(), data.brick()]) / 255
    clean = np.tile(tiles, (1, 2, 5))[..., :2448]
    noisy = np.random.default_rng(0).normal(clean, SIGMA).astype(np.float32)
    print("| BM3D on three planes | PSNR, dB | CPU-s per Mpx | Times as long |\n|---|---|---|---|")
    ours = None
    for name, (result, seconds) in contenders(noisy):
        cost = seconds / result[0].size * 1e6
        ours = ours or cost
        print(
            f"| {name} | {psnr(tiles[0], result[0][TILE]):.2f} | {cost:.3f} | {cost / ours:.1f} |"
        )

    frames = add_noise(np.tile(clean[0], (4, 2, 1)), well=5000).astype(np.float32)
    seconds = timed(lambda: by_spfusion(frames)[0], 2)[1]
    print(f"\nFour 2448x2048 frames to denoised DoLP and AoLP: {seconds:.2f} CPU-s.")


if __name__ == "__main__":
    main()
