"""The API reference, from the docstrings."""

from __future__ import annotations

import enum
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from jitarrays.arrays.base import ArrayBase
from tools import api

# The modules of each topic. A module belongs to the topic that names it, or else its package.
_TOPICS = {
    "Making arrays": "operations.creation",
    "Arithmetic and comparison": "operations.arithmetic operations.comparison arrays.operators",
    "Elementary functions": "operations.elementary arrays.complex_numbers numpy.special",
    "Bits": "operations.bits",
    "Reductions and scans": "operations.reductions operations.scans tensors.reductions tensors.ordering",
    "Gathers and scatters": "operations.memory operations.atomics",
    "Shapes and layout": "operations.sizes operations.layout operations.slicing",
    "Tensors": "tensors",
    "Vectors, matrices and rotations": "operations.vectors geometry",
    "Linear algebra": "numpy.linalg numpy.contraction",
    "Colours": "operations.colours",
    "Resampling and convolution": "filters",
    "Textures": "textures",
    "Control flow and printing": "control rewriter",
    "Derivatives": "autodiff transforms",
    "Random numbers": "random",
    "Freezing": "freezing",
    "Other libraries": "interop pickling",
    "Display and inspection": "display debugging runtime.launches tracing.tracebacks",
    "Evaluation and runtime": "arrays.evaluation arrays.conversion runtime testing codegen",
    "Accepted for compatibility": "runtime.hints",
    "Types and traits": "operations.traits operations.scalar_types arrays",
    "Constants": "operations.constants arrays.descriptor",
    "Further functions": "",
}
_BASES = {
    "Array": "All arrays",
    "Flat": "Flat arrays, such as `Float`",
    "Nested": "Nested arrays, such as `Array3f`",
    "Complex": "Complex numbers",
    "Quaternion": "Quaternions",
    "Matrix": "Matrices",
    "Tensor": "Tensors",
}
_INTRODUCTION = """\
# API reference

<!-- Written by `python -m tools` from the docstrings. -->

Names are those of the package, as after `import jitarrays as dr`, unless the heading names a module.
The array classes are in `dr.scalar`, `dr.llvm`, `dr.cuda` and `dr.auto`, and those that can track
gradients in `dr.llvm.ad`, `dr.cuda.ad` and `dr.auto.ad`.
"""

Entries = list[tuple[str, Any]]


def list_sections() -> dict[str, Entries]:
    """Each heading, with the names and values under it."""
    topics: dict[str, Entries] = {title: [] for title in _TOPICS}
    for export in api.list_exports():
        if not isinstance(export.value, ModuleType) and export.value is not ArrayBase:
            topics[_find_topic(export.module)].append((export.name, export.value))
    for name, cls in api.list_variant_extras().items():  # names that share a class are listed as aliases
        topics[_find_topic(cls.__module__)].append((f"llvm.{name}", cls))
    topics = {title: sorted(entries, key=lambda entry: entry[0].lower()) for title, entries in topics.items()}
    for module in api.list_submodules():
        topics[f"`{module.__name__}`"] = [(name, getattr(module, name)) for name in module.__all__]
    for name, cls in api.ARRAY_BASES.items():
        shown = {n: v for n, v in api.list_members(cls).items() if n in ("x", "xy") or not api.is_swizzle(n)}
        topics[f"Members: {_BASES[name]}"] = [(f"x.{n}", v) for n, v in shown.items()]
    return {title: entries for title, entries in topics.items() if entries}


def _find_topic(module: str) -> str:
    path = module.removeprefix("jitarrays.") + "."
    named = [(len(x), title) for title, xs in _TOPICS.items() for x in xs.split() if path.startswith(f"{x}.")]
    return max(named)[1] if named else "Further functions"


def list_own_members(value: Any) -> Entries:
    """The public members of a class, with those that it inherits from the library's other classes."""
    if not isinstance(value, type):
        return []
    bases = [cls for cls in reversed(value.__mro__) if cls.__module__.startswith("jitarrays")]
    return sorted({name: getattr(value, name) for cls in bases for name in api.list_members(cls)}.items())


def is_constant(value: Any) -> bool:
    """Whether `value` is plain data, which has no docstring of its own."""
    return value is None or isinstance(value, int | float | str)


def generate_files() -> dict[str, str]:
    """The text of the reference, by its path."""
    topics = list_sections()
    anchors = (re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in topics)
    lines = [
        _INTRODUCTION,
        *(f"- [{title}](#{anchor})" for title, anchor in zip(topics, anchors, strict=True)),
    ]
    for title, entries in topics.items():
        lines += ["", f"## {title}", ""]
        names = defaultdict(list)  # a function may have several
        for name, value in entries:
            names[name if is_constant(value) else id(value)].append((name, value))
        for (name, value), *aliases in (sorted(x, key=_is_alias) for x in names.values()):
            lines += _format_entry(name, value, [alias for alias, _ in aliases], "")
            for member, function in list_own_members(value):
                lines += _format_entry(f".{member}", function, [], "  ")
    return {"docs/reference.md": "\n".join(lines) + "\n"}


def _is_alias(entry: tuple[str, Any]) -> bool:
    name, value = entry
    function = value.fget if isinstance(value, property) else value  # a property has no name before 3.13
    return name.rpartition(".")[2] != getattr(function, "__name__", None)


def _format_entry(name: str, value: Any, aliases: list[str], indent: str) -> Iterator[str]:
    if is_constant(value):
        yield f"{indent}- **`{name}`** = `{value!r}`"
        return
    is_enum = isinstance(value, type) and issubclass(value, enum.Enum)
    parameters = _format_parameters(value) if callable(value) and not is_enum else ""
    also = "".join(f", also `{alias}`" for alias in aliases)
    text = (inspect.getdoc(value) or "").replace("``", "`")
    if isinstance(value, type) and "__init__" in vars(value) and (more := vars(value)["__init__"].__doc__):
        text += "\n\n" + inspect.cleandoc(more)
    if is_enum:
        text += "\n\nValues: " + ", ".join(f"`{member}`" for member in value.__members__) + "."
    first, *rest = text.splitlines() or [""]
    yield f"{indent}- **`{name}{parameters}`**{also}: {first}"
    yield from (f"{indent}  {line}".rstrip() for line in rest)


def _format_parameters(function: Any) -> str:
    def default(value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return api.Verbatim(f"{type(value).__name__}.{value.name}")
        is_plain = is_constant(value) or value is inspect.Parameter.empty or isinstance(value, tuple)
        return value if is_plain else api.Verbatim(getattr(value, "__name__", "..."))

    parameters = [p for p in api.get_signature(function).parameters.values() if p.name != "self"]
    return str(
        inspect.Signature([p.replace(annotation=p.empty, default=default(p.default)) for p in parameters])
    )
