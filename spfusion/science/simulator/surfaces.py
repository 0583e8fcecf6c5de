"""Laying out leaves and metal letters, and the light that leaves them."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from spfusion.science.simulator.conditions import METAL, PLASTIC, REAL, Conditions

#: The paper's filters, as centre and width in nm.
FILTERS = {"472nm": (472, 20), "532nm": (532, 23), "650nm": (650, 20), "730nm": (730, 15)}
# Fractions of full scale. The eye sees one green; only a living leaf has the red edge.
_COLOUR = {"pan": 0.45, "472nm": 0.08, "532nm": 0.22, "650nm": 0.11, "730nm": 0.16}
_RED_EDGE = 0.48
_LENS_BLUR = 0.8

# Strokes on a square from -1 to 1.
_LETTERS: Sequence[Sequence[object]] = [
    [[(-0.7, -1), (-0.7, 1), (0.7, 1)]],
    [[(-0.8, -1), (0.8, -1)], [(0, -1), (0, 1)]],
    [[(-0.7, -1), (-0.7, 1)], [(0.7, -1), (0.7, 1)], [(-0.7, 0), (0.7, 0)]],
    [[(-0.7, -1), (0.7, -1), (-0.7, 1), (0.7, 1)]],
    [[(-0.8, -1), (0, 1), (0.8, -1)]],
]


@dataclass
class Surfaces:
    """Per pixel: the class, brightness, pigment, DoLP and AoLP (degrees) of what is on top."""

    classes: np.ndarray
    brightness: np.ndarray
    pigment: np.ndarray
    dolp: np.ndarray
    aolp: np.ndarray

    def radiance(self, band: str) -> np.ndarray:
        """Give the image in a band, through the lens."""
        living = self.classes == REAL
        colour = np.full(self.classes.shape, _COLOUR[band], np.float32)
        if band == "730nm":
            # Pigment darkens the visible bands and brightens this one: contrast reverses.
            colour[living] = _RED_EDGE
            return _through_lens(colour * self.brightness * (1 + living * self.pigment))
        return _through_lens(colour * self.brightness * (1 - self.pigment))

    def stokes(self, zero: float) -> np.ndarray:
        """Give S0, S1 and S2 as a polarizer with this zero measures them."""
        light = _COLOUR["pan"] * self.brightness * (1 - self.pigment)
        phase = np.radians(2 * (self.aolp - zero))
        parts = 1, self.dolp * np.cos(phase), self.dolp * np.sin(phase)
        return np.stack([_through_lens(light * part) for part in parts])


def lay_out(
    shape: tuple[int, int], conditions: Conditions, random: np.random.Generator
) -> Surfaces:
    """Cover the frame with leaves, set letters on them and light it unevenly."""
    length = max(np.sqrt(shape[0] * shape[1]) / 16, 8)
    foliage = [code for code in conditions.classes if code != METAL]
    surfaces = Surfaces(
        np.full(shape, foliage[0], np.uint8),
        np.full(shape, 0.5, np.float32),
        np.zeros(shape, np.float32),
        np.full(shape, conditions.foliage_dolp, np.float32),
        np.full(shape, conditions.foliage_aolp, np.float32),
    )
    # Plastic leaves come in sprigs.
    sprigs = smooth_field(shape, 4, random)
    threshold = np.quantile(sprigs[::4, ::4], conditions.plastic_share)
    for _ in range(int(2.5 * shape[0] * shape[1] / length**2)):
        row, column = random.integers(shape)
        code = foliage[-1] if sprigs[row, column] < threshold else foliage[0]
        _add_leaf(surfaces, code, (row, column), length, conditions, random)
    if METAL in conditions.classes:
        for cell in random.permutation(6)[: conditions.letters]:
            _add_letter(surfaces, cell, conditions, random)
    grain = cv2.GaussianBlur(random.standard_normal(shape, np.float32), (0, 0), 1.2)
    surfaces.brightness *= np.exp(conditions.shading * smooth_field(shape, 5, random) + grain / 8)
    return surfaces


def smooth_field(shape: tuple[int, int], cells: int, random: np.random.Generator) -> np.ndarray:
    """Draw a field of about unit variance that varies over `cells` steps across the frame."""
    knots = random.standard_normal((cells, cells), np.float32).clip(-1.8, 1.8)
    return cv2.resize(knots, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _add_leaf(
    surfaces: Surfaces,
    code: int,
    centre: tuple[int, int],
    length: float,
    conditions: Conditions,
    random: np.random.Generator,
) -> None:
    length *= random.uniform(0.7, 1.3)
    reach = int(1.2 * length) + 1
    box = tuple(
        slice(max(middle - reach, 0), min(middle + reach, size))
        for middle, size in zip(centre, surfaces.classes.shape, strict=True)
    )
    y, x = (
        ((axis - middle) / length).astype(np.float32)
        for axis, middle in zip(np.ogrid[box], centre, strict=True)
    )
    heading = random.uniform(0, 2 * np.pi)
    cos, sin = float(np.cos(heading)), float(np.sin(heading))
    along, across = x * cos + y * sin, y * cos - x * sin
    outside = np.abs(across) - 0.45 * (1 - along**2)
    surfaces.brightness[box] *= 1 - 0.3 * np.clip(1 - outside / 0.12, 0, 1)
    leaf = outside < 0
    along, across = along[leaf], across[leaf]
    ribs = np.cos(9 * (along - np.abs(across))) ** 16
    veins = np.maximum(np.exp(-((across / 0.025) ** 2)), 0.5 * ribs)
    tilt, curl, pigment, gloss, turn = random.standard_normal(5).clip(-2, 2)
    dolp = conditions.plastic_dolp if code == PLASTIC else conditions.foliage_dolp
    surfaces.classes[box][leaf] = code
    surfaces.brightness[box][leaf] = np.exp(0.14 * tilt + 0.25 * curl * across)
    surfaces.pigment[box][leaf] = 0.05 * pigment - 0.18 * veins
    surfaces.dolp[box][leaf] = dolp * np.exp(0.22 * gloss - 0.3 * curl * across - 0.25 * veins)
    surfaces.aolp[box][leaf] = conditions.foliage_aolp + 5 * turn + 8 * curl * across


def _add_letter(
    surfaces: Surfaces, cell: int, conditions: Conditions, random: np.random.Generator
) -> None:
    height, width = surfaces.classes.shape
    size = min(width / 3, height / 2) * random.uniform(0.26, 0.34)
    centre = (np.array([cell % 3, cell // 3]) + random.uniform(0.4, 0.6, 2)) / (3, 2)
    turn = cv2.getRotationMatrix2D((0, 0), random.uniform(-20, 20), size)[:, :2]
    strokes = [
        np.round(np.array(stroke) @ turn.T + centre * (width, height)).astype(np.int32)
        for stroke in _LETTERS[int(random.integers(len(_LETTERS)))]
    ]
    canvas = np.zeros((height, width), np.uint8)
    letter = cv2.polylines(canvas, strokes, False, 1, max(int(0.65 * size), 3)) > 0
    dents = smooth_field((height, width), 12, random)[letter]
    tilt, gloss, twist = random.standard_normal(3).clip(-2, 2)
    surfaces.classes[letter] = METAL
    surfaces.brightness[letter] = np.exp(0.14 * tilt + 0.04 * dents - 0.08)
    surfaces.pigment[letter] = -0.02
    surfaces.dolp[letter] = conditions.metal_dolp * np.exp(0.12 * gloss + 0.08 * dents)
    surfaces.aolp[letter] = conditions.metal_aolp + 2 * twist + 1.5 * dents


def _through_lens(image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(image.astype(np.float32), (0, 0), _LENS_BLUR)
