"""Running a generated program in the library and in the model, and comparing."""

from dataclasses import dataclass, replace
from random import Random

import ml_dtypes
import numpy as np
import pytest

import jitarrays as dr
from jitarrays.transforms import grad, jvp
from tests.generated.kernels import model
from tests.generated.kernels.programs import FLOATS, Program, is_statement

MAX_LOSS = 1e12  # repeated squaring overflows, and then there is no derivative to compare
LENGTHS = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 13, 16, 17, 33)


def compile_program(program, api, classes):
    scope = {"dr": api, **classes}
    exec(str(program), scope)
    return scope["program"]


def compile_for_library(program, variant):
    return compile_program(program, dr, {name: getattr(variant, name) for name in model.DTYPES})


def run_model(program, arrays, numbers):
    with np.errstate(all="ignore"):
        results = compile_program(program, model.dr, model.CLASSES)(*map(model.Array, arrays), *numbers)
    return [result.components for result in results]


def draw_elements(rng, cls, size):
    """Small numbers mixed with special values."""
    dtype = model.DTYPES[cls]
    if cls == "Bool":
        return rng.random(size) < rng.choice([0, 0.05, 0.5, 0.5, 0.95, 1])
    if cls in FLOATS:
        info = ml_dtypes.finfo(dtype)
        special = [0, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, 0.5, 2.5, 2**31, 2.0**63]
        special, plain = np.array(special, float), rng.normal(0, 5, size)
        with np.errstate(over="ignore"):
            special, plain = np.r_[special, -special].astype(dtype), plain.astype(dtype)
    else:
        info = np.iinfo(dtype)
        special = np.array([info.min, info.max, *rng.integers(info.min, info.max, 4, dtype).tolist()], dtype)
        plain = rng.integers(max(info.min, -9), 10, size, dtype)
    return np.where(rng.random(size) < rng.choice([0, 0.3]), rng.choice(special, size), plain)


@dataclass(frozen=True)
class KernelTrial:
    """A program, and the seed of its inputs."""

    program: Program
    seed: int
    is_smooth: bool

    def __str__(self):
        return f"# {self.program.classes}\n{self.program}"

    def count_statements(self):
        return sum(map(is_statement, self.program.lines))

    def shrink(self):
        return (replace(self, program=program) for program in self.program.shrink())

    def is_valid(self):
        return True

    def check(self, variant, statistics):
        """Raise AssertionError if the library disagrees with the model."""
        if self.is_smooth:
            self.check_derivatives(variant.ad)
        else:
            self.check_values(variant)

    def draw_shapes(self, random, is_frozen, may_be_large=False, may_be_empty=True):
        """Rows, columns and the size of the table, for each call."""
        lengths = LENGTHS + (0,) * may_be_empty + (300,) * may_be_large
        for _ in range(2 if is_frozen else random.choice([1, 1, 1, 2])):
            rows, columns = random.choice(lengths), random.choice(lengths)
            shape = rows, columns, random.choice([1, 2, 5, 16, 37, rows * columns or 1])
            # A new shape may be traced anew, but new values are replayed.
            yield from [shape] * (1 + is_frozen)

    def draw_inputs(self, random, program, shape, is_smooth=False):
        """The arrays and the numbers of one call."""
        rng, (rows, columns, size) = np.random.default_rng(random.getrandbits(32)), shape
        arrays = []
        for name, cls in program.classes.items():
            count = size if name in ("table", "bins") else 1 if name == "c" else rows * columns
            if is_smooth and cls in FLOATS:
                arrays.append(rng.uniform(-1.5, 1.5, count))
            elif name == "bins":
                arrays.append(rng.integers(0, 9, count).astype(model.DTYPES[cls]))
            else:
                array = draw_elements(rng, cls, count)
                arrays.append(np.where(array == 0, np.zeros_like(array), array) if name == "table" else array)
        return arrays, (rows, columns, random.choice([0, 1, 2, 3, 6, 100]), random.choice([0.0, 0.75, -1.25]))

    def upload_inputs(self, variant, program, arrays):
        return [getattr(variant, cls)(x) for cls, x in zip(program.classes.values(), arrays, strict=True)]

    def check_values(self, variant):
        """An exact program gives the model's bits and leaves other arrays alone."""
        program, random = self.program, Random(self.seed)
        is_frozen, keeps_inputs = random.random() < 0.15, random.random() < 0.5
        run = (
            dr.freeze(compile_for_library(program, variant))
            if is_frozen
            else compile_for_library(program, variant)
        )
        for call, shape in enumerate(
            list(self.draw_shapes(random, is_frozen, may_be_large=variant is dr.llvm))
        ):
            arrays, numbers = self.draw_inputs(Random(f"{self.seed} {call}"), program, shape)
            inputs, expected = (
                self.upload_inputs(variant, program, arrays),
                run_model(program, arrays, numbers),
            )
            pairs = list(zip(program.classes, dr.copy(inputs), arrays, strict=True)) if keeps_inputs else []
            pairs += zip(program.classes, run(*inputs, *numbers), expected, strict=True)
            pairs += zip(("table", "bins", "slots"), inputs[-3:], expected[-3:], strict=True)
            results = [actual for _, actual, _ in pairs]
            if random.random() < 0.1:
                evaluate_with_bad_index(results, random.choice(results), variant)
            dr.eval(results)
            for name, actual, expected in pairs:
                assert_same_bits(actual.numpy(), expected, f"{name}, for {shape}, frozen: {is_frozen}")

    def check_derivatives(self, variant):
        """Both modes agree with each other and with the model's finite differences."""
        program, random = self.program, Random(self.seed)
        floats = [i for i, cls in enumerate(program.classes.values()) if cls in FLOATS]
        order, is_frozen = random.choice([1, 1, 2]), random.random() < 0.15
        run = (
            dr.freeze(compile_for_library(program, variant))
            if is_frozen
            else compile_for_library(program, variant)
        )

        def loss(api, cls, results):
            """One number that depends on each float entry, in its own way."""
            lanes = results[-1]
            total = 0
            for i in floats:
                y = results[i] + 0 * lanes if i < len(results) - 3 else results[i]
                total = total + api.sum(y * (api.arange(cls, api.width(y)) * 0.0625 + (i + 1)))
            return total

        for shape in list(self.draw_shapes(random, is_frozen, may_be_empty=False))[:3]:
            arrays, numbers = self.draw_inputs(random, program, shape, is_smooth=True)
            rng = np.random.default_rng(self.seed)
            direction = {i: rng.uniform(-1, 1, arrays[i].size) for i in floats}

            def compute_model_loss(step, arrays=arrays, numbers=numbers, direction=direction):
                moved = [x + step * direction[i] if i in direction else x for i, x in enumerate(arrays)]
                results = list(map(model.Array, run_model(program, moved, numbers)))
                return loss(model.dr, model.CLASSES["Float64"], results).components[0]

            if not abs(compute_model_loss(0)) < MAX_LOSS:
                continue
            inputs = self.upload_inputs(variant, program, arrays)

            def f(xs, inputs=inputs, numbers=numbers):
                given = [dr.copy(xs.get(i, x)) for i, x in enumerate(inputs)]
                return loss(dr, variant.Float64, run(*given, *numbers))

            xs, vs = {i: inputs[i] for i in floats}, {i: variant.Float64(direction[i]) for i in floats}
            both = (compute_first_order if order == 1 else compute_second_order)(f, xs, vs)
            dr.eval(both)
            forward, reverse = both
            reverse = sum(reverse[i].numpy() @ direction[i] for i in floats)
            estimate, error = estimate_derivative(compute_model_loss, order)
            scale = 1 + abs(compute_model_loss(0)) + abs(reverse)
            context = f"order {order}, for {shape}, frozen: {is_frozen}"
            assert abs(forward[0] - reverse) <= 1e-9 * scale, (
                f"Modes differ: {forward[0]}, {reverse}; {context}"
            )
            assert abs(reverse - estimate) <= 1e-6 * scale + 10 * error, (
                f"Wrong derivative: {reverse}, not {estimate}; {context}"
            )


def evaluate_with_bad_index(results, target, variant):
    """Evaluate `results` along with a write that goes past the end of a copy of one of them."""
    copy, lane = dr.copy(target), dr.arange(variant.UInt32, max(dr.width(target), 1))
    dr.scatter(copy, type(target)(lane), lane + 1)
    with pytest.raises(IndexError):
        dr.eval(results, copy)
        dr.sync_thread()


def compute_first_order(f, xs, vs):
    """The derivative along `vs` by forward mode, and the gradient by reverse mode."""
    dr.enable_grad(xs)
    y = f(xs)
    if not dr.grad_enabled(y):
        return 0 * y, {i: 0 * x for i, x in xs.items()}
    dr.backward(y)
    gradient = dr.grad(xs)
    dr.clear_grad(xs)
    dr.set_grad(xs, vs)
    return dr.forward_to(y), gradient


def compute_second_order(f, xs, vs):
    """The second derivative along `vs` in forward mode, and the Hessian times `vs` in reverse mode."""

    def slope(xs):
        gradient = grad(f)(xs)
        return sum(dr.dot(gradient[i], vs[i]) for i in xs)

    return jvp(lambda xs: jvp(f, (xs,), (vs,))[1], (xs,), (vs,))[1], grad(slope)(xs)


def estimate_derivative(f, order):
    """A derivative of `f` at 0, and an estimate of its error, which is large beside a kink."""
    h = {1: 1e-6, 2: 2e-4}[order]
    near, far = (
        (f(s) - f(-s)) / (2 * s) if order == 1 else (f(s) - 2 * f(0) + f(-s)) / s**2 for s in (h, 3 * h)
    )
    return near, abs(near - far)


def assert_same_bits(actual, expected, context):
    """All NaNs count as one, and one entry as any number of its copies."""
    assert actual.dtype == expected.dtype, context
    actual, expected = np.broadcast_arrays(actual, expected)
    unsigned = f"u{actual.itemsize}"
    mismatches = (actual.view(unsigned) != expected.view(unsigned)) & (
        (actual == actual) | (expected == expected)
    )
    indices = np.flatnonzero(mismatches)[:4]
    assert not indices.size, (
        f"Wrong value: {context}: lanes {indices} are {actual[indices]}, not {expected[indices]}"
    )
