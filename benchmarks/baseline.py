"""The pipeline that a user would assemble from stock parts: ``baseline.py CAPTURE OUTPUT.tif``.

SIFT and RANSAC, polanalyser, the bm3d package on AoLP and DoLP, a 48-channel 4-block DBCS-T in
eager torch on 256 px tiles, scikit-learn's PCA and one COG. It shares no code with spfusion. The
network's weights are random, which does not change its cost. It prints each stage's seconds.
"""

import json
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import bm3d
import cv2
import numpy as np
import polanalyser
import rasterio
import torch
from sklearn.decomposition import PCA
from torch import nn
from torch.nn import functional as F

ANGLES = 0, 45, 90, 135
CHANNELS, BLOCKS, HEADS, TILE = 48, 4, 2, 256


def projection():
    return nn.Sequential(nn.Conv2d(CHANNELS, CHANNELS, 1), nn.Conv2d(CHANNELS, CHANNELS, 3, 1, 1))


def norm(features):
    return F.layer_norm(features.permute(0, 2, 3, 1), (CHANNELS,)).permute(0, 3, 1, 2)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v1, self.v2 = (projection() for _ in range(4))
        self.gamma = nn.Parameter(torch.ones(HEADS, 1, 1))
        self.out = nn.Conv2d(2 * CHANNELS, CHANNELS, 1)
        quarter = CHANNELS // 4
        self.scales = nn.ModuleList(nn.Conv2d(quarter, quarter, 3, 1, 1) for _ in range(4))
        self.merge = nn.Conv2d(CHANNELS, CHANNELS, 1)

    def forward(self, a, d, p):
        def heads(features):
            return features.reshape(HEADS, CHANNELS // HEADS, -1)

        q, k = (F.normalize(heads(x), dim=-1) for x in (self.q(norm(a)), self.k(norm(d))))
        g, x = q @ k.mT / self.gamma, norm(p)
        both = [g.softmax(-1) @ heads(self.v1(x)), g.mT.softmax(-1) @ heads(self.v2(x))]
        p = p + self.out(torch.cat(both).reshape(1, -1, *p.shape[2:]))
        x = norm(p)
        parts = [
            F.interpolate(conv(F.avg_pool2d(part, 2**level)), p.shape[2:])
            for level, (conv, part) in enumerate(zip(self.scales, x.chunk(4, 1), strict=True))
        ]
        return p + x * F.gelu(self.merge(torch.cat(parts, 1)))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.d = nn.Conv2d(1, CHANNELS, 3, 1, 1), nn.Conv2d(1, CHANNELS, 3, 1, 1)
        self.p = nn.Conv2d(2 * CHANNELS, CHANNELS, 3, 1, 1)
        self.blocks = nn.ModuleList(Block() for _ in range(BLOCKS))
        self.out = nn.Conv2d(CHANNELS, 1, 3, 1, 1)

    def forward(self, aolp, dolp):
        a, d = self.a(aolp), self.d(dolp)
        p = F.gelu(self.p(torch.cat([a, d], 1)))
        for block in self.blocks:
            p = block(a, d, p)
        return self.out(p).sigmoid()


def register(frames):
    sift, matcher = cv2.SIFT_create(5000), cv2.BFMatcher()
    found = [
        sift.detectAndCompute(cv2.normalize(frame, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U), None)
        for frame in frames
    ]
    (anchors, anchor_descriptors), aligned = found[0], [frames[0]]
    for frame, (points, descriptors) in zip(frames[1:], found[1:], strict=True):
        pairs = matcher.knnMatch(descriptors, anchor_descriptors, k=2)
        good = [best for best, second in pairs if best.distance < 0.75 * second.distance]
        source = np.float32([points[match.queryIdx].pt for match in good])
        target = np.float32([anchors[match.trainIdx].pt for match in good])
        matrix, _ = cv2.findHomography(source, target, cv2.RANSAC, 3)
        aligned.append(cv2.warpPerspective(frame, matrix, frame.shape[::-1]))
    return [frame[16:-16, 16:-16] for frame in aligned]


@torch.inference_mode()
def run_network(aolp, dolp):
    network, cpi = Network(), np.empty(aolp.shape, np.float32)
    for y in range(0, aolp.shape[0], TILE):
        for x in range(0, aolp.shape[1], TILE):
            tile = np.s_[y : y + TILE, x : x + TILE]
            inputs = (torch.tensor(image[tile]).float()[None, None] for image in (aolp, dolp))
            cpi[tile] = network(*inputs)[0, 0]
    return cpi


def main(capture, output):
    seconds = {}

    @contextmanager
    def stage(name):
        started = time.perf_counter()
        yield
        seconds[name] = time.perf_counter() - started

    with stage("read"):
        files = [*sorted(capture.glob("pol_*")), *sorted(capture.glob("band_*"))]
        frames = [cv2.imread(str(file), -1).astype(np.float32) / 65535 for file in files]
    with stage("registration"):
        frames = register(frames)
    with stage("Stokes"):
        stokes = polanalyser.calcLinearStokes(frames[:4], np.radians(ANGLES))
        maps = polanalyser.cvtStokesToAoLP(stokes) / np.pi, polanalyser.cvtStokesToDoLP(stokes)
    with stage("BM3D"):
        aolp, dolp = (bm3d.bm3d(np.nan_to_num(image).clip(0, 1), 0.05) for image in maps)
    with stage("network"):
        cpi = run_network(aolp, dolp)
    with stage("PCA"):
        csi = frames[7] - frames[5]
        inputs = np.stack([cpi, csi / csi.max(), stokes[..., 0]], -1)
        components = PCA(3).fit_transform(inputs.reshape(-1, 3))
        mfi = (components - components.min(0)) / np.ptp(components, axis=0) * 255
    with stage("COG"):
        place = rasterio.Affine(1, 0, 16, 0, -1, -16)
        with rasterio.open(output, "w", "COG", *cpi.shape[::-1], 3, None, place, "uint8") as file:
            file.write(mfi.T.reshape(3, *cpi.shape).astype(np.uint8))
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
