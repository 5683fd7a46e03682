"""The namespace against array-api-strict, the reference implementation of the standard."""

import inspect
import itertools
import math

import numpy as np
import pytest

import jitarrays as dr
import jitarrays.numpy as xp

strict = pytest.importorskip("array_api_strict")

FUNCTIONS = {
    name: value
    for name in strict.__all__
    if inspect.isfunction(value := getattr(strict, name)) and "strict" not in name
}
ELEMENTWISE = [name for name, f in FUNCTIONS.items() if f.__module__.endswith("elementwise_functions")]
DTYPE_NAMES = list(strict.__array_namespace_info__().dtypes())
SPECIAL_VALUES = [0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 3, -3, math.inf, -math.inf, math.nan]


def get_operand_count(name):
    parameters = inspect.signature(FUNCTIONS[name]).parameters.values()
    return sum(parameter.kind is parameter.POSITIONAL_ONLY for parameter in parameters)


def call_reference(name, operands):
    """The reference result as an ndarray, or None if the standard does not define it."""
    try:
        with np.errstate(all="ignore"):
            return np.from_dlpack(FUNCTIONS[name](*map(strict.asarray, operands)))
    except (TypeError, ValueError):
        return None


def assert_same_values(actual, expected, message):
    """Compare values and dtypes, and the signs of zeros in elements that have no NaN."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), message
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(actual), part(expected), 1e-5, 1e-7, err_msg=message)
        if expected.dtype.kind in "fc":
            is_zero = (part(expected) == 0) & ~np.isnan(expected)
            assert np.array_equal(*(np.signbit(part(x)[is_zero]) for x in (actual, expected))), message


def test_signatures_accept_the_calls_of_the_standard():
    assert xp.__array_api_version__ == strict.__array_api_version__
    for name, reference in FUNCTIONS.items():
        actual = inspect.signature(getattr(xp, name)).parameters
        for index, expected in enumerate(inspect.signature(reference).parameters.values()):
            if expected.kind is expected.KEYWORD_ONLY:
                assert actual[expected.name].kind >= expected.POSITIONAL_OR_KEYWORD, name
            elif expected.kind is not expected.POSITIONAL_ONLY:
                parameter = list(actual.values())[index]
                assert parameter.kind is expected.kind, name
                assert parameter.name == expected.name or expected.kind is expected.VAR_POSITIONAL, name


def test_tensors_have_the_members_of_the_standard():
    members = {name for name in dir(strict.asarray(1)) if not name.startswith("_") or name.endswith("__")}
    assert members - set(dir(xp.asarray(1))) <= {"__buffer__", "__annotations__"}


def test_elementwise_functions_on_each_pair_of_dtypes():
    for name in ELEMENTWISE:
        for dtypes in itertools.product(DTYPE_NAMES, repeat=get_operand_count(name)):
            if "pow" in name and dtypes[0] != dtypes[-1]:  # the interpreter is slow for integer powers
                continue
            operands = [
                x.astype(t) for x, t in zip((np.array([[2], [5]]), np.arange(1, 4)), dtypes, strict=False)
            ]
            if (expected := call_reference(name, operands)) is not None:
                actual = getattr(xp, name)(*(xp.asarray(x, device="scalar") for x in operands)).numpy()
                np.testing.assert_allclose(actual, expected, 1e-5, 1e-7, err_msg=name, strict=True)


def test_real_special_values(on):
    grids = [grid.ravel() for grid in np.meshgrid(*[np.float32(SPECIAL_VALUES)] * 2)]
    tensors = [on.TensorXf(grid) for grid in grids]
    expected = {name: call_reference(name, grids[: get_operand_count(name)]) for name in ELEMENTWISE}
    actual = {
        name: getattr(xp, name)(*tensors[: get_operand_count(name)])
        for name in ELEMENTWISE
        if expected[name] is not None and name not in ("maximum", "minimum")  # either zero may win
    }
    dr.eval(actual)
    for name, result in actual.items():
        assert_same_values(result.numpy(), expected[name], name)


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "abs", *itertools.chain(*(
    (f"{prefix}{name}", f"{prefix}{name}h") for prefix in ("", "a") for name in ("sin", "cos", "tan")
))])  # fmt: skip
def test_complex_special_values(name):
    z = np.array([complex(x, y) for x in SPECIAL_VALUES for y in SPECIAL_VALUES])
    actual, expected = getattr(xp, name)(xp.asarray(z, device="scalar")).numpy(), call_reference(name, [z])
    if name in ("sin", "sinh"):  # beside a NaN, the sign of an infinity is unspecified
        actual, expected = (np.where(np.isinf(x) & np.isnan(x), math.inf, x) for x in (actual, expected))
    assert_same_values(actual, expected, name)


def test_complex_functions_keep_their_derivatives_on_the_axes():
    x, y = xp.asarray([0.5, 0.0]), xp.asarray([0.0, 0.5])
    dr.enable_grad(x, y)
    dr.backward(xp.sum(xp.imag(xp.exp(x + 1j * y) + xp.tanh(x + 1j * y))))
    z = np.array([0.5, 0.5j])
    np.testing.assert_allclose(y.grad.numpy() + 1j * x.grad.numpy(), np.exp(z) + np.cosh(z) ** -2)


def test_dtype_queries():
    kinds = ["bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating"]
    for name in DTYPE_NAMES:
        dtype, reference = getattr(xp, name), getattr(strict, name)
        for kind in (*kinds, "numeric", ("bool", "integral")):
            assert xp.isdtype(dtype, kind) == strict.isdtype(reference, kind)
        if name != "bool":
            query = "finfo" if dtype.kind in "fc" else "iinfo"
            expected, actual = vars(getattr(strict, query)(reference)), getattr(xp, query)(xp.ones(1, dtype))
            assert getattr(strict, actual.dtype.name) == expected.pop("dtype")
            assert {key: repr(getattr(actual, key)) for key in expected} == {
                k: repr(x) for k, x in expected.items()
            }
        for other in DTYPE_NAMES:
            assert xp.result_type(dtype, xp.ones(1, other), True) is getattr(
                xp, np.result_type(name, other).name
            )
            assert xp.can_cast(dtype, getattr(xp, other)) is np.can_cast(name, other)


def test_inspection():
    info, reference = xp.__array_namespace_info__(), strict.__array_namespace_info__()
    assert info.capabilities() == reference.capabilities()
    assert info.dtypes(kind="integral").keys() == reference.dtypes(kind="integral").keys()
    assert {
        kind: getattr(strict, x.name) for kind, x in info.default_dtypes().items()
    } == reference.default_dtypes()
    assert xp.zeros(1).device == info.default_device() in info.devices()
    assert xp.zeros(1).__array_namespace__(api_version="2024.12") is xp
    with pytest.raises(ValueError, match=r"2020\.10"):
        xp.zeros(1).__array_namespace__(api_version="2020.10")
