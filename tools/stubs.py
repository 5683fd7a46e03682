"""The stubs that show the generated array classes to editors and type checkers."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from codegen.ir.dtypes import BOOL, FLOAT32, DType
from jitarrays import llvm
from jitarrays.arrays import lattice
from jitarrays.arrays.base import ArrayBase, class_of
from jitarrays.arrays.descriptor import SUFFIXES, TENSOR, VECTOR, Descriptor, list_standard_names, parse
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import join
from tools import api

_HEADER = "# Written by `python -m tools`.\n# fmt: off\n# ruff: noqa\n"
_WIDTH = 160
# The functions whose first argument is the class of their result.
_MAKERS = {"arange", "empty", "full", "gather", "identity", "linspace", "ones", "opaque", "unravel", "zeros"}
_KNOWN_TYPES = {
    "Any",
    "NDArray",
    "VarState",
    "None",
    "bool",
    "int",
    "float",
    "complex",
    "str",
    "tuple",
    "list",
}
_PROTOCOLS = ("__array__", "__bool__", "__complex__", "__float__", "__int__", "__index__", "__dlpack__")
_VARIANTS = {
    "Scalar": ("scalar", False),
    "Llvm": ("llvm", False),
    "LlvmAd": ("llvm", True),
    "Cuda": ("cuda", False),
    "CudaAd": ("cuda", True),
}


def generate_files() -> dict[str, str]:
    """The text of each generated stub, by its path."""
    texts = {
        "__init__": _write_package(),
        "_stubs/generated": _write_generated(),
        "scalar": _write_variant("Scalar"),
    }
    for backend in ("llvm", "cuda"):
        texts[f"{backend}/__init__"] = [
            f"from jitarrays.{backend} import ad as ad",
            *_write_variant(backend.title()),
        ]
        texts[f"{backend}/ad"] = _write_variant(f"{backend.title()}Ad")
    # Which backend `auto` stands for is not known beforehand, and they look alike.
    texts["auto/__init__"] = ["from jitarrays.llvm import *"]
    texts["auto/ad"] = ["from jitarrays.llvm.ad import *"]
    return {f"jitarrays/{name}.pyi": _HEADER + "\n".join(lines) + "\n" for name, lines in texts.items()}


def _wrap_items(start: str, items: Iterable[str], end: str) -> str:
    return textwrap.fill(start + ", ".join(items) + end, _WIDTH, subsequent_indent="    ")


def _format_docstring(value: Any) -> str:
    summary = " ".join((inspect.getdoc(value) or "").partition("\n\n")[0].split())
    return '"""' + summary.replace("\\", "\\\\").replace('"', '\\"') + '"""' if summary else "..."


def _format_parameters(function: Any, first: str = "", result: str = "") -> str:
    """A signature without its defaults' values, or types that a stub would have to import."""

    def known(annotation: Any) -> api.Verbatim:
        is_known = isinstance(annotation, str) and set(re.findall(r"\w+", annotation)) <= _KNOWN_TYPES
        return api.Verbatim(annotation if is_known else "Any")

    own = api.get_signature(function)
    parameters = [
        p.replace(
            annotation=known(p.annotation), default=p.empty if p.default is p.empty else api.Verbatim("...")
        )
        for p in own.parameters.values()
    ]
    parameters[0] = parameters[0].replace(annotation=api.Verbatim(first) or inspect.Parameter.empty)
    returned = api.Verbatim(result) or known(own.return_annotation)
    return str(inspect.Signature(parameters, return_annotation=returned))


def _keeps_class(function: Any) -> bool:
    if not isinstance(function, Elementwise) or function.arity != 1:
        return False
    for name in ("Int", "Float16", "Float", "Array3f", "Complex2f", "Quaternion4f", "Matrix2f", "TensorXc64"):
        with contextlib.suppress(OperandError):
            if type(function(getattr(llvm, name)(1))) is not getattr(llvm, name):
                return False
    return True


def _write_package() -> list[str]:
    """The exports, listed in `__all__`, and with sharper types where the result's class is plain to see."""
    exports = api.list_exports()
    makers = [x for x in exports if x.name in _MAKERS]
    keepers = [x for x in exports if _keeps_class(x.value)]
    sharpened = {x.name for x in makers + keepers}
    lines = ["from typing import Any, TypeVar", "from jitarrays._stubs import KeepsClass"]
    others = [x for x in exports if x.name not in sharpened]
    for module, group in itertools.groupby(others, lambda x: x.module):
        names = [x.name if x.name == x.original else f"{x.original} as {x.name}" for x in group]
        lines.append(_wrap_items(f"from {module} import (", names, ")"))
    lines += ['_T = TypeVar("_T")', "__version__: str"]
    lines += [
        f"def {x.name}{_format_parameters(x.value, 'type[_T]', '_T')}: {_format_docstring(x.value)}"
        for x in makers
    ]
    lines += [f"{x.name}: KeepsClass; {_format_docstring(x.value)}" for x in keepers]
    return [*lines, _wrap_items("__all__ = [", sorted(f'"{x.name}"' for x in exports), "]")]


def _write_generated() -> list[str]:
    lines = [
        '# mypy: disable-error-code="assignment, override"',
        "from typing import Any, Literal, TypeAlias",
        "from numpy.typing import NDArray",
        "from jitarrays.arrays.base import ArrayBase",
        "from jitarrays.arrays.conversion import VarState",
    ]
    base = Descriptor("llvm", False, VECTOR, (), FLOAT32)
    variants = {name: base._replace(backend=backend, ad=ad) for name, (backend, ad) in _VARIANTS.items()}
    forms = {
        _format_form(own): own._replace(dtype=FLOAT32) for own in _list_descriptors("llvm", False).values()
    }
    lines += _get_order(variants, join)
    lines += _get_order(forms, join)
    lines += _get_order({_get_scalar_annotation(dtype): dtype for dtype in SUFFIXES}, lattice.join)
    for name, cls in api.ARRAY_BASES.items():
        lines.append(f"class {name}Members{'(ArrayBase)' * (cls is ArrayBase)}:")
        lines += [textwrap.indent(line, "    ") for line in _write_members(cls)]
    return lines


def _get_order(points: Mapping[str, Any], joined: Callable[[Any, Any], Any]) -> Iterator[str]:
    """For each point of one dimension, the type that stands for all that promote to it."""

    def is_below(low: str, high: str) -> bool:
        try:
            return low != high and joined(points[low], points[high]) == points[high]
        except OperandError:
            return False

    for name in points:
        below = [other for other in points if is_below(other, name)]
        nearest = [other for other in below if not any(is_below(other, between) for between in below)]
        yield f"{name}: TypeAlias = " + " | ".join([f'Literal["{name}"]', *nearest])


def _write_members(cls: type) -> Iterator[str]:
    members = api.list_members(cls) | {name: vars(cls)[name] for name in _PROTOCOLS if name in vars(cls)}
    if swizzles := [name for name in members if api.is_swizzle(name)]:
        yield "_components: Any"
        for names in textwrap.wrap(" ".join(swizzles), _WIDTH * 2 // 3):
            yield " = ".join([*names.split(), "_components"])
    for name, member in members.items():
        if isinstance(member, property) and not api.is_swizzle(name):
            result = "Any" if member.fget is None else _format_parameters(member.fget).rpartition(" -> ")[2]
            yield f"{name}: {result}; {_format_docstring(member)}"
        elif inspect.isfunction(member):
            yield f"def {name}{_format_parameters(member)}: {_format_docstring(member)}"


def _list_descriptors(backend: str, ad: bool) -> dict[str, Descriptor]:
    return {name: own for name in list_standard_names() if (own := parse(name, backend, ad))}


def _format_form(own: Descriptor) -> str:
    return "Flat" if own.is_leaf else own._replace(dtype=FLOAT32).name.removesuffix("f")


def _get_scalar_annotation(dtype: DType) -> str:
    return dtype.name.title().replace("_", "")


def _write_variant(variant: str) -> list[str]:
    backend, ad = _VARIANTS[variant]
    descriptors = _list_descriptors(backend, ad)

    def named(own: Descriptor) -> str:
        if own.is_leaf and not own.is_jit:
            return class_of(own).__name__
        return own.name if own.name in descriptors else "_Any"

    lines = ["from typing import Any as _Any", "from jitarrays import _stubs as _s"]
    lines.append("from jitarrays._stubs import generated as _g")
    for name, own in descriptors.items():
        if name != named(own):
            lines.append(f"{name} = {named(own)}")
            continue
        base = "Flat" if own.is_leaf else "Vector" if own.kind is VECTOR else own.kind.prefix
        component = class_of(own).value_type
        component = named(component.descriptor) if issubclass(component, ArrayBase) else component.__name__
        real = own.with_dtype(FLOAT32) if own.dtype.kind in "biu" else own
        mask = named(own.with_dtype(BOOL)) if own.kind in (VECTOR, TENSOR) else "_Any"
        order = [f"_g.{point}" for point in (variant, _format_form(own), _get_scalar_annotation(own.dtype))]
        lines.append(f"class {name}(_s.{base}[{', '.join([*order, mask, named(real), component])}]): ...")
    for name, general in api.list_variant_extras().items():
        lines += [
            f"from {general.__module__} import {general.__name__} as _{name}",
            f"class {name}(_{name}): ...",
        ]
    return lines
