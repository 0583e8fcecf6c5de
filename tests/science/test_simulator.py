import math

import cv2
import numpy as np
import pytest
import xarray as xr

from spfusion.science.simulator import simulate
from spfusion.science.simulator.conditions import METAL, PLASTIC, REAL, Conditions

STILL = {"shift": 0, "rotation": 0, "angle_error": 0, "full_well": math.inf}


def test_a_seed_gives_one_scene():
    xr.testing.assert_identical(simulate((48, 40), 3)[0], simulate((48, 40), 3)[0])


def test_ideal_frames_follow_malus():
    scene, truth = simulate((64, 48), 1, **STILL)
    i0, i45, i90, i135 = scene["polarized"].values[0] / 65520
    # Two roundings to 12 bits.
    np.testing.assert_allclose([i0 + i90, i0 - i90, i45 - i135], truth["stokes"], atol=1.01 / 4095)


def test_the_matrix_takes_the_reference_to_the_frame():
    scene, truth = simulate((96, 80), 1, full_well=math.inf)
    frame = (scene["spectral"].values[1] / 65520).astype(np.float32)
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    back = cv2.warpPerspective(frame, truth["matrix"].values[5], (96, 80), flags=flags)
    # Half a pixel of error would leave about 0.005.
    assert np.abs(back - truth["spectral"].values[1])[8:-8, 8:-8].mean() < 0.001


def test_each_modality_alone_confuses_two_classes():
    _, truth = simulate((256, 224), 1, metal_dolp=0.15, plastic_dolp=0.15, foliage_dolp=0.15)
    ratio = truth["spectral"].values[3] / truth["spectral"].values[1]
    phase = np.exp(2j * np.radians(truth["aolp"].values))
    real, plastic, metal = (truth["classes"].values == code for code in (REAL, PLASTIC, METAL))
    assert np.median(ratio[metal]) == pytest.approx(np.median(ratio[plastic]), rel=0.01)
    assert np.median(ratio[real]) > 2 * np.median(ratio[plastic])
    assert abs(phase[real].mean() - phase[plastic].mean()) < 0.15
    assert abs(phase[metal].mean() - phase[plastic].mean()) > 1


def test_conditions_include_the_hard_cases():
    drawn = [Conditions.draw(np.random.default_rng(seed)) for seed in range(100)]
    assert len({conditions.classes for conditions in drawn}) == 4
    assert any(conditions.metal_dolp == conditions.plastic_dolp for conditions in drawn)
    assert np.ptp([conditions.polarizer_zero for conditions in drawn]) > 160
