"""Running a script on the library and lane by lane on the oracle, and comparing the results."""

import collections
import itertools
import linecache
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from unittest.mock import patch

import numpy as np

import jitarrays as dr
from jitarrays.transforms import grad, jvp, vjp
from tests.generated.scripts import fixtures, oracle
from tests.generated.scripts.programs import CALLS, Script

FIXTURES = {name: value for name, value in vars(fixtures).items() if not name.startswith("_")}
TABLE_SIZE = 5
TOLERANCE = 1e-8  # of float64 scripts, relative to the largest result

_filename_counter = itertools.count()


def flatten_value(value):
    """Yield the flat arrays and the numbers in `value`, for the library and the oracle alike."""
    if isinstance(value, Mapping):
        children = value["first"], value["second"]
    elif isinstance(value, list | tuple | collections.deque):
        children = value
    elif isinstance(value, oracle.Vector) or dr.depth_v(value) > 1:
        children = value[0], value[1]
    elif isinstance(value, oracle.Scalar | int | float | np.number) or dr.is_array_v(value):
        yield value
        return
    else:
        children = value.first, value.second
    for child in children:
        yield from flatten_value(child)


def widen_arrays(value, lane):
    """Broadcast each array in `value` to the width of `lane`, in place."""
    for leaf in flatten_value(value):
        if dr.is_array_v(leaf):
            leaf[lane < 0] = leaf
    return value


def increment_arrays(value):
    """Change each array in `value` in place, which reveals the arrays that it is an alias of."""
    for leaf in flatten_value(value):
        if type(leaf).__name__.startswith(("Float", "Int")):
            leaf += 1
    return value


def run_program(code, namespace, inputs):
    """Return copies of all that the script records."""
    leaves = []

    def record(value):
        leaves.extend(type(leaf)(leaf) for leaf in flatten_value(value))

    helpers = {function.__name__: function for function in (record, widen_arrays, increment_arrays)}
    module_globals = {**FIXTURES, **namespace, **helpers, "__name__": "__main__"}
    exec(code, module_globals)
    module_globals["program"](*inputs)
    return leaves


def differentiate_sine(x, amplitude, method):
    """Return `amplitude * cos(x)`, through a transform nested in the script."""

    def compute_sine(x):
        return amplitude * dr.sin(x)

    return grad(compute_sine)(x) if method == "grad" else jvp(compute_sine, (x,), (type(x)(1),))[1]


def build_namespace(module, float_bits):
    """Return the names that a script imports from the library, with floats of `float_bits` bits."""
    suffix = "64" * (float_bits == 64)
    return {
        **{name: getattr(module, name + suffix) for name in ("Float", "Array2f", "Array22f", "Complex2f")},
        **{name: getattr(module, name) for name in ("Int", "UInt64", "Bool", "PCG32")},
        "dr": dr,
        "differentiate_sine": differentiate_sine,
    }


def compute_dot(a, b):
    return sum(dr.dot(a[name], b[name]) for name in a)


def differentiate_backward(function, parameters, direction):
    dr.enable_grad(parameters)
    if dr.grad_enabled(loss := function(parameters)):
        dr.backward(loss)
    return compute_dot(dr.grad(parameters), direction)


def differentiate_forward(function, parameters, direction):
    dr.enable_grad(parameters)
    loss = function(parameters)
    dr.set_grad(parameters, direction)
    return dr.forward_to(loss) if dr.grad_enabled(loss) else 0 * loss


def differentiate_vjp(function, parameters, direction):
    loss, pull_back = vjp(function, parameters)
    return compute_dot(pull_back(type(loss)(1))[0], direction)


# Each returns the derivative of a function along `direction`. The last two compose.
METHODS = {
    "backward": differentiate_backward,
    "forward": differentiate_forward,
    "vjp": differentiate_vjp,
    "grad": lambda function, parameters, direction: compute_dot(grad(function)(parameters), direction),
    "jvp": lambda function, parameters, direction: jvp(function, (parameters,), (direction,))[1],
}


@dataclass(frozen=True)
class ScriptTrial:
    """A script with its inputs. `methods` names the derivatives to take of it, innermost first."""

    script: Script
    seed: int
    lane_count: int
    float_bits: int
    methods: tuple[str, ...] = ()

    def __str__(self):
        inputs = {name: values.tolist() for name, values in self.inputs.items()}
        return f"# float{self.float_bits}, derivatives: {self.methods}\n# {inputs}\n{self.script}"

    def count_statements(self):
        return self.script.count_statements()

    def shrink(self):
        yield from (replace(self, script=script) for script in self.script.shrink())
        yield from (replace(self, lane_count=count) for count in (2, 3) if count < self.lane_count)
        yield from (replace(self, methods=self.methods[:count]) for count in range(len(self.methods)))

    def draw_floats(self, stream):
        sizes = {"x": self.lane_count, "y": self.lane_count, "w": 1, "table": TABLE_SIZE}
        table = np.random.default_rng((self.seed, stream)).uniform(-2, 2, (max(sizes.values()), len(sizes)))
        table = table.astype(f"float{self.float_bits}")
        return {name: table[:size, column] for column, (name, size) in enumerate(sizes.items())}

    @cached_property
    def inputs(self):
        integers = np.random.default_rng(self.seed).integers(-2, 6, self.lane_count)
        return self.draw_floats(1) | {"n": integers, "lane": np.arange(self.lane_count)}

    @cached_property
    def direction(self):
        return self.draw_floats(2)

    @cached_property
    def source(self):
        return str(self.script)

    @cached_property
    def code(self):
        return compile(self.source, f"<script {next(_filename_counter)}>", "exec")

    @cached_property
    def expected(self):
        """The oracle's value of each recorded leaf, as one list of lanes per leaf."""
        namespace, rows = oracle.NAMESPACES[self.float_bits], []
        columns = {name: values.tolist() for name, values in self.inputs.items()}
        for name, tangents in self.direction.items() if self.methods else ():
            columns[name] = list(map(oracle.Jet, columns[name], tangents.tolist()))
        x, y, (w,), table, n, _ = columns.values()
        for lane in range(self.lane_count):
            floats = map(namespace["Float"], (x[lane], y[lane], w))
            rows.append(
                run_program(self.code, namespace, (*floats, table, oracle.Int(n[lane]), oracle.Int(lane)))
            )
        return list(zip(*rows, strict=True))

    def is_valid(self):
        """Whether the script runs in plain Python, with floats of moderate size."""
        try:
            return self.expected is not None
        except (oracle.OutOfDomain, SyntaxError, NameError):
            return False

    def check(self, backend, statistics):
        """Raise AssertionError if the library disagrees with the oracle."""
        uses_ad = self.float_bits == 64 or self.seed % 2
        namespace = build_namespace(backend.ad if uses_ad else backend, self.float_bits)
        filename = self.code.co_filename
        linecache.cache[filename] = len(self.source), None, self.source.splitlines(keepends=True), filename
        try:
            if self.methods:
                self.check_derivative(namespace)
            elif self.script.is_frozen:
                self.check_frozen_values(namespace, statistics)
            else:
                self.check_values(namespace)
        finally:
            linecache.cache.pop(filename, None)

    def upload_inputs(self, namespace):
        return {
            name: namespace["Float" if name in self.direction else "Int"](x)
            for name, x in self.inputs.items()
        }

    def check_values(self, namespace):
        inputs = self.upload_inputs(namespace)
        leaves = run_program(self.code, namespace, inputs.values())
        dr.eval(leaves)
        expected = np.array([[float(getattr(x, "value", x)) for x in lanes] for lanes in self.expected])
        tolerance = 0 if self.float_bits == 32 else TOLERANCE * (1 + np.abs(expected).max(initial=0))
        for index, (leaf, lanes) in enumerate(zip(leaves, expected, strict=True)):
            actual = leaf.numpy() if dr.is_array_v(leaf) else leaf
            assert (np.abs(actual - lanes) <= tolerance).all(), (
                f"Wrong value: leaf {index} is {actual}, not {lanes}"
            )
        for name, array in inputs.items():
            assert np.array_equal(array.numpy(), self.inputs[name]), f"Changed input: {name} is now {array}"
        return leaves

    def check_frozen_values(self, namespace, statistics):
        """Check the values, and that the leaves have the classes and widths that they have unfrozen."""
        freeze, frozen_functions = dr.freeze, []

        def freeze_and_keep(function):
            frozen_functions.append(freeze(function))
            return frozen_functions[-1]

        with patch.object(dr, "freeze", freeze_and_keep):
            leaves = self.check_values(namespace)
        call_count = sum(statement in CALLS for statement in self.script.driver.parts)
        statistics.update(frozen_calls=call_count, replays=call_count - frozen_functions[0].n_recordings)
        with patch.object(dr, "freeze", lambda function: function):
            unfrozen = run_program(self.code, namespace, self.upload_inputs(namespace).values())
        actual, expected = ([(type(x), dr.width(x)) for x in side] for side in (leaves, unfrozen))
        assert actual == expected, f"Wrong type or width: {actual}, but unfrozen {expected}"

    def check_derivative(self, namespace):
        inputs, float_class = self.upload_inputs(namespace), namespace["Float"]
        indices = [i for i, lanes in enumerate(self.expected) if isinstance(lanes[0], oracle.Float64)]
        weights = {index: 1 + index / 16 for index in indices}

        def compute_loss(parameters):
            leaves = run_program(self.code, namespace, (inputs | parameters).values())
            zero = dr.zeros(float_class, self.lane_count)
            return dr.sum(sum((leaves[index] * weight for index, weight in weights.items()), zero))

        function, direction = compute_loss, {name: float_class(x) for name, x in self.direction.items()}
        for method in self.methods:
            function = lambda x, inner=function, method=method: METHODS[method](inner, x, direction)  # noqa: E731
        actual = function({name: inputs[name] for name in direction}).item()
        order = ("first", "second")[len(self.methods) - 1]
        terms = [
            weights[i] * getattr(oracle.to_jet(x.value), order) for i in indices for x in self.expected[i]
        ]
        tolerance = TOLERANCE * (1 + sum(map(abs, terms)))
        assert abs(actual - sum(terms)) <= tolerance, f"Wrong derivative: {actual}, not {sum(terms)}"
