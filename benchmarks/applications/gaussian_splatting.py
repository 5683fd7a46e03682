"""Fit anisotropic 2D Gaussians to an image with Adam, under a Charbonnier and an image-gradient loss."""

import importlib
import math

import numpy as np

from applications import read_results, to_float32

FOOTPRINT, STEP_COUNT = 14, 7  # each Gaussian covers FOOTPRINT x FOOTPRINT pixels


def make_target_image(resolution):
    """Return an RGB test pattern of rings, stripes and a checkerboard, shape (3, resolution**2)."""
    y, x = np.indices((resolution, resolution)) / resolution
    rings = 0.5 + 0.5 * np.cos(45 * np.hypot(x - 0.4, y - 0.55))
    stripes = 0.5 + 0.5 * np.sin(30 * x * y + 8 * x)
    checkerboard = 0.2 + 0.6 * ((np.floor(6 * x) + np.floor(6 * y)) % 2)
    return np.stack([rings, stripes, checkerboard]).reshape(3, -1)


def build_job(dr, backend, scale):
    ad = backend.ad
    Float, UInt32, Int32, Array2f, Array3f = ad.Float, ad.UInt32, ad.Int32, ad.Array2f, ad.Array3f
    Adam = importlib.import_module(f"{dr.__name__}.opt").Adam
    resolution, gaussian_count = 128 * math.isqrt(scale), 1500 * scale
    pixel_count, random = resolution * resolution, np.random.default_rng(13)
    target = Array3f(to_float32(make_target_image(resolution)))
    initial_parameters = {
        "center": Array2f(to_float32(random.uniform(0, resolution, (2, gaussian_count)))),
        "log_scale": Array2f(to_float32(random.uniform(0.2, 0.8, (2, gaussian_count)))),
        "angle": Float(to_float32(random.uniform(0, np.pi, gaussian_count))),
        "color": Array3f(to_float32(random.normal(0, 0.5, (3, gaussian_count)))),
        "opacity": Float(to_float32(random.normal(0, 0.5, gaussian_count))),
    }

    def apply_sigmoid(x):
        return 1 / (1 + dr.exp(-x))

    def compute_conic(log_scale, angle):
        """Return the elements xx, xy and yy of the inverse covariance, after an antialiasing dilation."""
        sine, cosine = dr.sincos(angle)
        variance = dr.exp(2 * log_scale)
        xx = cosine * cosine * variance.x + sine * sine * variance.y + 0.3
        yy = sine * sine * variance.x + cosine * cosine * variance.y + 0.3
        xy = sine * cosine * (variance.x - variance.y)
        return Array3f(yy, -xy, xx) / (xx * yy - xy * xy)

    def render_image(parameters):
        """Blend the Gaussians with order-independent weights. One lane is one pixel of one footprint."""
        conics = compute_conic(parameters["log_scale"], parameters["angle"])
        colors, opacities = apply_sigmoid(parameters["color"]), apply_sigmoid(parameters["opacity"])
        fragment = dr.arange(UInt32, gaussian_count * FOOTPRINT**2)
        gaussian, texel = fragment // FOOTPRINT**2, fragment % FOOTPRINT**2
        center, conic = (
            dr.gather(Array2f, parameters["center"], gaussian),
            dr.gather(Array3f, conics, gaussian),
        )
        corner = dr.round(dr.detach(center)) - FOOTPRINT // 2
        x, y = Int32(corner.x) + Int32(texel % FOOTPRINT), Int32(corner.y) + Int32(texel // FOOTPRINT)
        inside = (x >= 0) & (x < resolution) & (y >= 0) & (y < resolution)
        dx, dy = Float(x) + 0.5 - center.x, Float(y) + 0.5 - center.y
        exponent = -0.5 * (conic.x * dx * dx + conic.z * dy * dy) - conic.y * dx * dy
        alpha = dr.gather(Float, opacities, gaussian) * dr.exp(exponent)
        pixel = UInt32(y * resolution + x)
        color_sum, alpha_sum = dr.zeros(Array3f, pixel_count), dr.zeros(Float, pixel_count)
        dr.scatter_add(color_sum, alpha * dr.gather(Array3f, colors, gaussian), pixel, inside)
        dr.scatter_add(alpha_sum, alpha, pixel, inside)
        coverage = 1 - dr.exp(-4 * alpha_sum)
        return dr.lerp(Array3f(0.5), color_sum / (alpha_sum + 1e-3), coverage)

    def compute_loss(image):
        residual, pixel = image - target, dr.arange(UInt32, pixel_count)
        error = dr.sum(dr.sqrt(dr.square(residual) + 1e-4))
        has_right, has_below = pixel % resolution < resolution - 1, pixel < pixel_count - resolution
        for offset, valid in ((1, has_right), (resolution, has_below)):
            difference = dr.gather(Array3f, residual, pixel + offset, valid) - residual
            error += dr.select(valid, 2 * dr.squared_norm(difference), 0)
        return dr.sum(error)

    def run():
        optimizer = Adam(lr=0.05)
        for name, value in initial_parameters.items():
            optimizer[name] = value
        optimizer.set_learning_rate(center=0.2, log_scale=0.02)
        losses = []
        for _ in range(STEP_COUNT):
            image = render_image(optimizer)
            loss = compute_loss(image)
            dr.backward(loss)
            optimizer.step()
            optimizer["log_scale"] = dr.clip(optimizer["log_scale"], -1, 1)
            losses.append(dr.detach(loss))
        mean_log_scale = dr.mean(dr.detach(optimizer["log_scale"]), axis=1)
        return read_results(dr, *losses, dr.mean(dr.detach(image), axis=1), mean_log_scale)

    return run
