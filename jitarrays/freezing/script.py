"""The source of a replay. Names, keys and all other text of the user's enter it only as constants."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from enum import Enum
from itertools import batched, count
from typing import Any

from codegen.runtime.backend import Backend
from codegen.runtime.concatenation import Evaluation
from codegen.runtime.source import Namespace, compile_block, define_function

ARGS, KWARGS, EXTRA = "args", "kwargs", "extra"  # the parameters of a replay
MAX_FUNCTION_LINES = 10_000  # Python's compiler needs about 6 KB for each line that it compiles at once
BUFFER_PREFIX = "b"
_FILE_NAME = "<recording>"
_BUFFER = re.compile(rf"\b{BUFFER_PREFIX}\d+\b")


class Miss(Enum):
    """What a replay gives if it does not apply. It has then changed nothing."""

    EARLY = 0
    LATE = 1  # it has launched kernels to find out
    STORED = 2  # it has evaluated pending inputs, and may apply now


class Unrecordable(Exception):
    """The call cannot be replayed. The message completes "because it ..."."""


class Script(Namespace):
    """Straight-line code in four parts. Only the last one changes anything that the user can see.

    `guard` walks the state, `numbers` repeats Python's arithmetic, `work` launches kernels, and `commit`
    builds the result and applies the effects. Any exception in `guard` or `numbers` is a miss.
    """

    def __init__(self) -> None:
        super().__init__()
        self.guard: list[str] = []
        self.numbers: list[str] = []
        self.work: list[str] = []
        self.commit: list[str] = []
        # By the line of `work` that runs it: each evaluation that may be joined to others, and its backend.
        self.evaluations: dict[str, tuple[Backend, Evaluation]] = {}
        self._count = count()

    def is_constant(self, name: str) -> bool:
        """Return whether the variable `name` came from `constant`."""
        return name.startswith("k") and name[1:].isdigit()

    def variable(self, prefix: str = "v") -> str:
        """A new name."""
        return f"{prefix}{next(self._count)}"

    def let(self, part: list[str], expression: str, prefix: str = "v") -> str:
        """The name of a variable that holds the value of `expression`."""
        if expression.isidentifier():
            return expression
        name = self.variable(prefix)
        part.append(f"{name} = {expression}")
        return name

    def require(self, part: list[str], condition: str) -> None:
        """Let the replay apply only if `condition` holds."""
        part.append(f"if not ({condition}): return {'LATE' if part is self.work else 'EARLY'}")

    def allocate(self, cls: type) -> str:
        """Return an expression for an uninitialized instance of `cls`."""
        return self.call(object.__new__, self.constant(cls))

    def find_committed_names(self) -> set[str]:
        """Return the variables that the last part uses."""
        return set(re.findall(r"\w+", "\n".join(self.commit)))

    def compile_replay(self, result: str) -> Callable[..., Any]:
        """Return the replay, which returns the expression `result` or a `Miss`."""
        checks = [*self.guard, *self.numbers]
        actions = [
            *_insert_buffer_releases(self.work, "\n".join(self.commit)),
            *self.commit,
            f"return {result}",
        ]
        scope = self.make_globals() | Miss.__members__
        if len(checks) + len(actions) > MAX_FUNCTION_LINES:
            return _compile_in_chunks(checks, actions, scope)
        lines = [*_catch_errors(checks), *actions]
        return define_function(f"replay({ARGS}, {KWARGS}, {EXTRA})", lines, scope, _FILE_NAME)


def _catch_errors(checks: Iterable[str]) -> list[str]:
    return ["try:", *(f" {line}" for line in checks), "except Exception: return EARLY"]


class _Return(BaseException):
    """Ends a replay that runs as module-level code, which has no `return`."""


def _compile_in_chunks(checks: list[str], actions: list[str], scope: dict[str, Any]) -> Callable[..., Any]:
    """Return a replay whose chunks share their variables through a dict."""
    blocks = [*map(_catch_errors, batched(checks, MAX_FUNCTION_LINES)), *batched(actions, MAX_FUNCTION_LINES)]
    chunks = [
        compile_block(
            "if True:", (re.sub(r"\breturn (.*)", r"raise Return(\1)", x) for x in block), _FILE_NAME
        )
        for block in blocks
    ]
    scope["Return"] = _Return

    def replay(*arguments: Any) -> Any:
        variables = dict(zip((ARGS, KWARGS, EXTRA), arguments, strict=True))
        try:
            for chunk in chunks:
                exec(chunk, scope, variables)
        except _Return as returned:
            return returned.args[0]

    return replay


def _insert_buffer_releases(lines: list[str], later: str) -> list[str]:
    """Drop each buffer that `lines` make after its last use, so that a long call holds few at a time."""
    made = {name for line in lines if " = " in line for name in _BUFFER.findall(line.partition(" = ")[0])}
    made -= set(_BUFFER.findall(later))
    last_use = {name: i for i, line in enumerate(lines) for name in _BUFFER.findall(line) if name in made}
    finished = defaultdict(list)
    for name, i in last_use.items():
        finished[i].append(f"del {name}")
    return [text for i, line in enumerate(lines) for text in (line, *finished[i])]
