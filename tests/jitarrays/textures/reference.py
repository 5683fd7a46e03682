"""Texture lookups in NumPy and SciPy. Positions have the shape (dimension, lanes), with x first."""

import numpy as np
from scipy import ndimage

import jitarrays as dr

SCIPY_MODES = {dr.WrapMode.Clamp: "nearest", dr.WrapMode.Repeat: "grid-wrap", dr.WrapMode.Mirror: "reflect"}


def make_random(*shape, low=0.0, high=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def interpolate(data, position, wrap_mode=dr.WrapMode.Clamp, order=1):
    coordinates = np.float64(position[::-1]) * np.array(data.shape[:-1])[:, None] - 0.5
    options = {"order": order, "mode": SCIPY_MODES[wrap_mode], "prefilter": False}
    channels = np.moveaxis(np.float64(data), -1, 0)
    return np.array([ndimage.map_coordinates(channel, coordinates, **options) for channel in channels])


def build_levels(data):
    levels = [np.float64(data)]
    while max(levels[-1].shape[:-1]) > 1:
        level = levels[-1]
        for axis, length in enumerate(level.shape[:-1]):
            if length > 1:
                level = (
                    level.take(range(0, length - 1, 2), axis) + level.take(range(1, length, 2), axis)
                ) / 2
        levels.append(level)
    return levels


def interpolate_levels(levels, position, lod, wrap_mode=dr.WrapMode.Clamp):
    lod = np.clip(lod, 0, len(levels) - 1)
    weights = [np.maximum(1 - abs(lod - index), 0) for index in range(len(levels))]
    return sum(w * interpolate(level, position, wrap_mode) for w, level in zip(weights, levels, strict=True))


def list_centres(shape):
    """The position of each texel's centre, in C order."""
    axes = [(np.arange(length) + 0.5) / length for length in shape[:-1]]
    return np.array([axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")][::-1])


def decode_srgb(encoded):
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
