"""Source code as a typed tree, so that a failing script can be shrunk without becoming ill-typed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

BLOCK, STATEMENT, COPY = "block", "statement", "copy"

# The simplest expression of each type. The letters are explained in `variables`.
SIMPLEST_EXPRESSIONS = {
    "R": "Float(1)",
    "I": "Int(1)",
    "B": "(n > 0)",
    "C": "(n > 0)",
    "V": "Array2f(1, 2)",
    "M": "Array22f(1)",
    "Z": "Complex2f(1, 2)",
    "N": "1",
    "T": "0.5",
    "S": "2.0",
}


class Tree(NamedTuple):
    """Text and subtrees. `kind` is BLOCK, STATEMENT, COPY or the type of an expression.

    The parts of a COPY are a constructor and an expression. The constructor is rendered only around a
    reference, so that an assignment creates no alias even after its expression has been shrunk.
    """

    kind: str
    parts: tuple[str | Tree, ...]
    is_reference: bool = False  # the expression may evaluate to an existing object

    def __str__(self):
        if self.kind == BLOCK:
            return "".join(f"\n{part}" for part in self.parts or ["pass"]).replace("\n", "\n    ")
        if self.kind == COPY:
            constructor, value = self.parts
            return f"{constructor}({value})" if value.is_reference else str(value)
        return "".join(map(str, self.parts))

    def iterate_descendants(self) -> Iterator[Tree]:
        for part in self.parts:
            if isinstance(part, Tree):
                yield part
                yield from part.iterate_descendants()

    def count_statements(self):
        return sum(tree.kind == STATEMENT for tree in self.iterate_descendants())

    def replace_part(self, index, *replacements):
        return self._replace(parts=(*self.parts[:index], *replacements, *self.parts[index + 1 :]))

    def shrink(self, shrink_root) -> Iterator[Tree]:
        """Yield the trees in which one subtree is replaced by a result of `shrink_root(subtree)`."""
        yield from shrink_root(self)
        for index, part in enumerate(self.parts):
            if isinstance(part, Tree):
                yield from (self.replace_part(index, smaller) for smaller in part.shrink(shrink_root))


def shrink_block(tree):
    """Yield a block without one statement, or with a compound statement replaced by one of its bodies."""
    if tree.kind != BLOCK:
        return
    for index, statement in enumerate(tree.parts):
        yield tree.replace_part(index)
        for part in statement.parts:
            if isinstance(part, Tree) and part.kind == BLOCK and part.parts:
                yield tree.replace_part(index, *part.parts)


def shrink_expression(tree):
    """Yield the simplest expression of the type of `tree`, and its subexpressions of that type."""
    simplest = SIMPLEST_EXPRESSIONS.get(tree.kind)
    if simplest and tree.parts != (simplest,):
        yield Tree(tree.kind, (simplest,))
        yield from (subtree for subtree in tree.iterate_descendants() if subtree.kind == tree.kind)
