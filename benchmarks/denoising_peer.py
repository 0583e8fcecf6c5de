"""Run vapoursynth-bm3dcpu for `denoising_speed.py`, in an environment of its own.

    python benchmarks/denoising_peer.py NOISY.npy RESULT.npy SIGMA STEP RADIUS

Both stages filter three planes with shared matching. It prints the least CPU-seconds of three runs.
"""

import sys
import time

import numpy as np
import vapoursynth as vs


def as_clip(planes: np.ndarray) -> vs.VideoNode:
    def fill(n: int, f: vs.VideoFrame) -> vs.VideoFrame:
        frame = f.copy()
        for index, plane in enumerate(planes):
            np.asarray(frame[index])[:] = plane
        return frame

    height, width = planes.shape[1:]
    blank = vs.core.std.BlankClip(width=width, height=height, format=vs.YUV444PS, length=1)
    return blank.std.ModifyFrame(blank, fill)


def main(source: str, target: str, sigma: str, step: str, radius: str) -> None:
    vs.core.num_threads = 1
    options = {"sigma": float(sigma), "block_step": int(step), "bm_range": int(radius), "chroma": 1}
    seconds = []
    for _ in range(3):
        clip = as_clip(np.load(source))
        final = clip.bm3dcpu.BM3D(ref=clip.bm3dcpu.BM3D(**options), **options)
        start = time.process_time()
        frame = final.get_frame(0)
        seconds.append(time.process_time() - start)
    np.save(target, [np.asarray(plane) for plane in frame])
    print(min(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
