"""Neural networks and hash encodings in Dr.Jit's API, which run unchanged on Dr.Jit and on jitarrays.

A program's name is `MODEL[_gradient]_SIZE`. The gradient is that of a squared error, by the parameters. Large
programs have 2**16 lanes and small ones 256, which measures tracing and launching.
"""

import importlib
import math
import os

from workloads import uniform

SCALE = int(os.environ.get("WORKLOAD_SCALE", 1))
SIZES = {"large": SCALE << 16, "small": 256}
MODELS = ["mlp32", "mlp64", "half64", "hashgrid", "permuto"]
PEERS = ["drjit"]
THROUGHPUT = [f"{model}{mode}_{size}" for size in SIZES for model in MODELS for mode in ("", "_gradient")]
THROUGHPUT += ["distance_field"]
LATENCY = []


def build_network(nn, backend, model):
    """Return the parameters of a network with four hidden layers, and its function of a position."""
    is_half, width = model.startswith("half"), int(model[-2:])
    hidden = [layer for _ in range(4) for layer in (nn.Linear(-1, width), nn.ReLU())]
    layers = [nn.TriEncode(4), *hidden, nn.Linear(-1, 3)]
    if is_half:
        layers = [layers[0], nn.Cast(backend.Float16), *layers[1:], nn.Cast(backend.Float)]
    network = nn.Sequential(*layers).alloc(backend.TensorXf16 if is_half else backend.TensorXf, 3)
    network = nn.pack(network, layout="training")
    return network["weights"], lambda position: backend.Array3f(network(nn.CoopVec(position)))


def build_encoding(nn, backend, model):
    """Return the parameters of a hash encoding with 12 levels, and the encoding."""
    cls = nn.HashGridEncoding if model == "hashgrid" else nn.PermutoEncoding
    encoding = cls(backend.Float, 3, n_levels=12, per_level_scale=1.5, hashmap_size=1 << 15, init_scale=1)
    return encoding.params, encoding


def build_model_job(dr, nn, backend, name):
    """Return the job that evaluates one model at random positions."""
    model, *modes, size = name.split("_")
    build = build_encoding if model in ("hashgrid", "permuto") else build_network
    parameters, function = build(nn, backend, model)
    positions = backend.Array3f(uniform(1, (3, SIZES[size])))
    dr.set_grad_enabled(parameters, bool(modes))
    dr.eval(parameters, positions)

    def evaluate():
        return [dr.mean(dr.squared_norm(function(positions)))[0]]

    def differentiate():
        dr.clear_grad(parameters)
        dr.backward(dr.squared_norm(function(positions)) * 2**-4)
        magnitude = dr.mean(dr.abs(backend.Float(dr.grad(parameters))))[0]
        # Dr.Jit's float16 sum over 2**16 lanes is a third too small, so that one cannot be compared.
        return [] if model.startswith("half") and size == "large" else [magnitude]

    return differentiate if modes else evaluate


def build_distance_field(dr, nn, backend):
    """Return the job that fits a network to a shape's signed distance, then renders it by ray marching."""
    Float, UInt32, Array3f = backend.Float, backend.UInt32, backend.Array3f
    batch_size, step_count, side = SCALE << 12, 10, 128 * math.isqrt(SCALE)
    hash_options = {"n_levels": 4, "base_resolution": 8, "per_level_scale": 1.6, "hashmap_size": 1 << 12}
    encoding = nn.HashGridEncoding(Float, 3, **hash_options)
    layers = nn.Linear(-1, 32), nn.LeakyReLU(), nn.Linear(-1, 32), nn.LeakyReLU(), nn.Linear(-1, 1)
    network = nn.Sequential(*layers).alloc(backend.TensorXf, 3 + encoding.n_output_features)
    network = nn.pack(network, layout="training")
    initial = {"weights": Float(network["weights"]), "table": Float(encoding.params)}
    batches = [Array3f(uniform(seed, (3, batch_size))) for seed in range(step_count)]
    dr.eval(initial, batches)

    def compute_sphere_distance(point):
        return dr.norm(point - 0.5) - 0.3

    def compute_target_distance(point):
        """A torus blended with a box."""
        p = point - 0.5
        torus = dr.sqrt(dr.square(dr.sqrt(p.x * p.x + p.y * p.y) - 0.28) + p.z * p.z) - 0.08
        excess = dr.abs(p) - 0.15
        box = dr.norm(dr.maximum(excess, 0)) + dr.minimum(dr.max(excess), 0)
        blend = dr.clip(0.5 + 10 * (box - torus), 0, 1)
        return dr.lerp(box, torus, blend) - 0.05 * blend * (1 - blend)

    def compute_distance(point):
        """The network corrects a sphere."""
        features = encoding(dr.clip(point, 0, 1))
        (correction,) = network(nn.CoopVec(point - 0.5, features))
        return compute_sphere_distance(point) + correction

    def fit_parameters():
        optimizer = dr.opt.Adam(lr=5e-3, params={key: Float(value) for key, value in initial.items()})
        for points in batches:
            network["weights"] = optimizer["weights"]
            encoding.set_params(optimizer["table"])
            loss = dr.mean(dr.square(compute_distance(points) - compute_target_distance(points)))
            dr.backward(loss)
            optimizer.step()
        network["weights"] = dr.detach(optimizer["weights"])
        encoding.set_params(dr.detach(optimizer["table"]))
        return loss[0]

    def march_rays(origin, direction):
        def is_marching(iteration, depth, distance):
            return (iteration < 32) & (depth < 1.5) & (distance > 1e-3)

        def advance(iteration, depth, _):
            distance = compute_distance(origin + direction * depth)
            return iteration + 1, depth + 0.8 * distance, distance

        count = side * side
        start = dr.zeros(UInt32, count), dr.zeros(Float, count), dr.ones(Float, count)
        return dr.while_loop(start, is_marching, advance)[1]

    def compute_normal(point):
        corners = [Array3f(x) for x in ((1, -1, -1), (-1, -1, 1), (-1, 1, -1), (1, 1, 1))]
        return dr.normalize(sum(corner * compute_distance(point + 0.005 * corner) for corner in corners))

    def render_image():
        u, v = dr.meshgrid(*[dr.linspace(Float, -0.4, 0.4, side)] * 2)
        origin, direction = Array3f(0.5, 0.5, -0.4), dr.normalize(Array3f(u, v, 1))
        depth = march_rays(origin, direction)
        normal = compute_normal(origin + direction * depth)
        light = dr.maximum(dr.dot(normal, dr.normalize(Array3f(1, 1, -2))), 0)
        return dr.select(depth < 1.5, 0.1 + 0.9 * light, 0)

    return lambda: [fit_parameters(), dr.mean(render_image())[0]]


def prepare(library, backend, name):
    """Return the job of program `name` on `library`."""
    dr, nn, _, module = (importlib.import_module(library + x) for x in ("", ".nn", ".opt", f".{backend}.ad"))
    if name == "distance_field":
        return build_distance_field(dr, nn, module)
    return build_model_job(dr, nn, module, name)
