import cv2
import numpy as np
import xarray as xr

from spfusion.science.calibration import calibrate
from spfusion.science.denoising.hot_pixels import remove_hot_pixels, repair_frame
from tests.polarizer import ANGLES, add_noise, photograph, picture


def test_hot_and_dead_pixels_go_from_every_frame_whatever_the_chunks():
    clean = add_noise(photograph(cv2.GaussianBlur(picture(side=96), (0, 0), 8)), 5000)
    counts = (clean * 255).round().astype(np.uint8)
    hot, dead = np.s_[..., [0, 15, 16, 50], [0, 30, 60, 95]], np.s_[..., 70, 70]
    counts[hot], counts[dead] = 255, 1
    variables = {
        "polarized": (("band", "angle", "y", "x"), counts[None]),
        "spectral": (("spectral_band", "y", "x"), counts[:1]),
    }
    labels = {"band": ["pan"], "angle": list(ANGLES), "spectral_band": ["red"]}
    calibrated = calibrate(xr.Dataset(variables, labels))
    repaired = remove_hot_pixels(calibrated)
    # A repaired pixel lacks the noise, of sigma 0.01, that the original had.
    np.testing.assert_allclose(repaired["polarized"][0], clean, atol=0.04)
    np.testing.assert_allclose(repaired["spectral"], clean[:1], atol=0.04)
    assert calibrated["polarized_saturated"].sum() == 16
    assert not repaired["polarized_saturated"].any()
    xr.testing.assert_identical(remove_hot_pixels(calibrated.chunk(y=16)).compute(), repaired)


def test_glints_lines_and_gaps_stay():
    frame = np.zeros((32, 32), np.float32)
    frame[8, 8] = 2
    frame = 0.1 + cv2.GaussianBlur(frame, (0, 0), 0.5)  # as sharp as a lens gets
    frame[20, 5:25], frame[28, 28] = 1, np.nan
    np.testing.assert_array_equal(repair_frame(frame, 1 / 255), frame)


def test_noise_and_single_counts_stay():
    random = np.random.default_rng(0)
    noise = random.normal(size=(300, 300)).astype(np.float32)
    assert np.mean(repair_frame(noise, 0) != noise) < 1e-4
    dark = random.poisson(0.05, (100, 100))
    np.testing.assert_array_equal(repair_frame(dark, 1), dark)
