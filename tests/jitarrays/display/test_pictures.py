"""Pictures of batches, volumes and textures."""

import base64
import io
import re

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.llvm import TensorXf


def decode_picture(value):
    png = base64.b64decode(re.search('base64,([^"]*)', value._repr_html_())[1])
    return np.asarray(pytest.importorskip("PIL.Image").open(io.BytesIO(png)))


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_batch_is_a_grid_in_reading_order(axes):
    batch = np.random.default_rng(0).integers(0, 256, (3, 8, 9, 3))
    grid = decode_picture(TensorXf(batch.transpose(axes) / 255))
    assert grid.shape == (17, 19, 4) and not grid[9:, 10:].any()
    np.testing.assert_array_equal([grid[:8, :9, :3], grid[:8, 10:, :3], grid[9:, :9, :3]], batch)


def test_volume_shows_evenly_spaced_slices_on_one_scale():
    volume = TensorXf(np.arange(32.0)[:, None, None] * np.ones((8, 8))) + 1
    np.testing.assert_array_equal(decode_picture(volume)[::9, ::9, 0].ravel(), np.arange(16) * 17)
    assert "16 of 32 slices" in volume._repr_html_() and "state=lazy" in repr(volume)


@pytest.mark.parametrize(
    ("shape", "expected_size"), [((5, 3), (1, 5)), ((2, 3, 2), (2, 3)), ((4, 2, 3, 1), (5, 7))]
)
def test_texture_shows_its_texels(shape, expected_size):
    texture = getattr(dr.llvm, f"Texture{len(shape) - 1}f")(TensorXf(np.ones(shape)))
    assert decode_picture(texture).shape[:2] == expected_size
