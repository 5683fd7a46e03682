"""Tensor programs with nests of vmap, scan and checkpoint, checked against NumPy loops and the complex step.

All variables of a function have one shape. A statement reads the last variable, `{a}`, and one more, `{b}`.
"""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import jitarrays as dr
from jitarrays import transforms

SMOOTH_EXPRESSIONS = [
    "np.sin({a}) * {b}",
    "{a}[::-1] + 0.5 * {b}",
    "{a} * np.mean({b})",
    "{a} - np.mean({a} * {b}, axis=-1, keepdims=True)",
    "np.cos({a} + np.mean({b}, axis=0))",
    "{a} / np.sqrt(1 + np.sum({b} * {b}, axis=-1, keepdims=True)) + {b}",
    "np.exp(np.sin({a})) / np.sum(np.exp(np.sin({a})), axis=-1, keepdims=True) + {b}",
    "np.mean(np.sin({a}[..., None] - {b}[..., None, :]), axis=-1)",
    "np.mean(np.cos({a}[..., None] * {b}[..., None, :]), axis=-2)",
    "np.tanh(multiply_by_gram_matrix({a}, {b}))",
    "np.cumsum({a}, axis=-1) / {a}.shape[-1] - {b}[0]",
    "np.concatenate([{a}[1:], {b}[:1]])",
    "np.roll({a}, 1, -1) - np.sin({b})",
    "np.pad({a}, 1)[(slice(2, None),) * {a}.ndim] + np.cos({b})",
    "write_slice({a}, {b})",
    "{a} + np.ones_like({b})",
    "{a}",
]
PIECEWISE_EXPRESSIONS = [
    "np.where({a} > np.mean({a}) + 0.01, {a}, np.cos({b}))",
    "{a} - np.max(np.sin({b}), axis=-1, keepdims=True)",
    "{b} * np.sin({a}.ravel()[np.argmax({a})])",
    "np.sort({a}, axis=-1) + np.sin({b})",
]
# These call a nested function, `{f}`. Those that split an axis get one more if their operands have just one.
CALLS = [
    "checkpoint(lambda x: {f}(x, {b}))({a})",
    "map_rows(vmap({f}), {a}, {b})",
    "map_rows(lambda x, y: vmap({f}, (0, None))(x, y[0]), {a}, {b})",
    "map_rows(lambda x, y: vmap({f}, (None, 1), 1)(x[:, 0], y), {a}, {b})",
    "map_rows(lambda x, y: scan_rows(scan, {f}, x, y, False), {a}, {b})",
    "map_rows(lambda x, y: scan_rows(scan, {f}, x, y, True), {a}, {b})",
    "scan(lambda carry, _: (np.tanh({f}(carry, {b})), None), {a}, None, 2)[0]",
]
SHAPES = [(2,), (5,), (17,), (3, 2), (4, 13), (37, 5), (19, 40), (3, 4, 16), (33, 3, 3)]
METHODS = "value", "grad", "jvp", "grad of grad", "jvp of grad"
_MAX_DEPTH = 2


def multiply_by_gram_matrix(a, b):
    a, b = (x[None] if x.ndim == 1 else x for x in (a, b))
    return np.squeeze(a @ (b.mT @ b) / (b.shape[-1] * b.shape[-2]))


def write_slice(a, b):
    result = a * 1
    result[1:] = b[:-1] * np.sin(a[0])
    return result


def map_rows(function, a, b):
    if a.ndim > 1:
        return function(a, b)
    return np.mean(function(np.stack([a, np.cos(b), a * b]), np.stack([b, a, b])), axis=0)


def scan_rows(scan, function, a, b, is_reversed):
    def step(carry, row):
        return (carry[1], np.tanh(function(carry[0], row))), carry[1] * row

    (older, newer), rows = scan(step, (b[0], np.ones_like(b[0])), a, None, is_reversed)
    return rows + older - newer


def scan_in_numpy(function, carry, xs, length, is_reversed=False):
    ys = [None] * (length or len(xs))
    for i in range(len(ys))[:: -1 if is_reversed else 1]:
        carry, ys[i] = function(carry, None if xs is None else xs[i])
    return carry, np.stack(ys)


def vmap_in_numpy(function, in_axes=(0, 0), out_axis=0):
    def map_examples(*args):
        pairs = list(zip(args, in_axes, strict=True))
        size = next(x.shape[axis] for x, axis in pairs if axis is not None)
        examples = ([x if axis is None else x.take(i, axis) for x, axis in pairs] for i in range(size))
        return np.stack([function(*example) for example in examples], out_axis)

    return map_examples


NUMPY = SimpleNamespace(scan=scan_in_numpy, vmap=vmap_in_numpy, checkpoint=lambda function: function)


class Statement(NamedTuple):
    template: str
    operand_index: int  # modulo the number of variables, so that any statement can be removed
    body: tuple = ()


def generate_block(random, statement_count, expressions, depth=0):
    block = []
    while (remaining := statement_count - count_statements(block)) > 0:
        template, body = random.choice(expressions), ()
        if depth < _MAX_DEPTH and remaining > 1 and random.random() < 0.2:
            template = random.choice(CALLS)
            body = generate_block(random, random.randint(1, min(remaining - 1, 5)), expressions, depth + 1)
        block.append(Statement(template, random.randrange(100), body))
    return tuple(block)


def count_statements(block):
    return sum(1 + count_statements(statement.body) for statement in block)


def format_function(name, block):
    lines = []
    for i, (template, operand_index, body) in enumerate(block, 2):
        if "{f}" in template:
            lines += format_function(f"f{i}", body)
        lines.append(f"x{i} = " + template.format(a=f"x{i - 1}", b=f"x{operand_index % i}", f=f"f{i}"))
    return [f"def {name}(x0, x1):", *(f"    {line}" for line in lines), f"    return x{len(block) + 1} + x0"]


def shrink_block(block):
    for i, statement in enumerate(block):
        yield block[:i] + block[i + 1 :]
        for body in shrink_block(statement.body):
            yield (*block[:i], statement._replace(body=body), *block[i + 1 :])


@dataclass(frozen=True)
class TensorTrial:
    block: tuple
    seed: int
    shape: tuple
    method: str
    is_frozen: bool

    def __str__(self):
        header = f"# {self.method}, shape={self.shape}, is_frozen={self.is_frozen}, seed={self.seed}"
        return "\n".join([header, *format_function("program", self.block)])

    def is_valid(self):
        return True

    def count_statements(self):
        return count_statements(self.block)

    def shrink(self):
        return (replace(self, block=block) for block in shrink_block(self.block))

    def make_loss(self, library):
        namespace = globals() | {name: getattr(library, name) for name in vars(NUMPY)}
        exec(str(self), namespace)
        program = namespace["program"]
        return lambda step, a, b, direction: np.mean(np.sin(program(a + step * direction, b * (1 + step))))

    def check(self, backend, statistics):
        inputs = np.random.default_rng(self.seed).normal(size=(3, *self.shape))
        reference, loss, tensor_class = (
            self.make_loss(NUMPY),
            self.make_loss(transforms),
            backend.ad.TensorXf64,
        )

        def compute_slope(step):
            return reference(step + 1e-30j, *inputs).imag * 1e30

        def compute(step, *tensors):
            def function(step):
                return loss(step, *tensors)

            differentiated = transforms.grad(function) if " of " in self.method else function
            if self.method.startswith("grad"):
                return transforms.grad(differentiated)(step)
            return (
                function(step) if self.method == "value" else transforms.jvp(differentiated, (step,), (1,))[1]
            )

        if " of " in self.method:
            expected, tolerance = (compute_slope(1e-7) - compute_slope(-1e-7)) / 2e-7, 1e-4
        else:
            expected, tolerance = reference(0, *inputs) if self.method == "value" else compute_slope(0), 1e-7
        run = dr.freeze(compute) if self.is_frozen else compute
        for _ in range(1 + self.is_frozen):
            actual = run(tensor_class(0), *map(tensor_class, inputs)).item()
            assert abs(actual - expected) <= tolerance * (1 + abs(expected)), (
                f"Wrong: {actual}, not {expected}"
            )


def draw_tensor_trial(random, statement_count):
    method = random.choice(METHODS)
    expressions = SMOOTH_EXPRESSIONS + PIECEWISE_EXPRESSIONS * (" of " not in method)
    block = generate_block(random, statement_count, expressions)
    return TensorTrial(block, random.getrandbits(32), random.choice(SHAPES), method, random.random() < 0.3)
