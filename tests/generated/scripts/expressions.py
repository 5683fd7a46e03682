"""Random expressions.

In a template, @ and a type letter is a random expression of that type, and # and a type letter is one
that is a new object. @K is a Python number to combine with floats, and @P a literal one.
"""

import re
from dataclasses import dataclass, field
from functools import cache
from random import Random

from tests.generated.kernels.programs import split_templates
from tests.generated.scripts.tree import COPY, Tree
from tests.generated.scripts.variables import CONSTRUCTORS, NUMBER_TYPES, Container, Location

LITERALS = ["0.5", "2.0", "-1.5", "0.25", "1.0", "0.0", "1", "3", "-2"]

# Expressions that read no variable, besides the inputs of the script: x, y, w, n and table.
INPUTS = {
    "R": split_templates("(x * 0.5); (y + 1); (x - y); (w * 2); Float(@P); Float(n); Float(x); Float(w)"),
    "I": split_templates("(n + 1); (n % 3); Int(2); (lane - 2)"),
    "B": split_templates("(n > 0); (n % 2 == 0); (x < 0.137); (y > -0.291); (w > 0.137); (lane != 1)"),
    "V": split_templates("Array2f(x, y); Array2f(w, x); Array2f(@P, @P); Array2f(y)"),
    "M": split_templates("Array22f(Array2f(x, 1), Array2f(w, y)); Array22f(@P)"),
    "Z": split_templates("Complex2f(x, y); Complex2f(y); Complex2f(@P, w)"),
    "N": split_templates("0; 1; 2; 5"),
    "T": split_templates("0.0; 0.5; -1.25"),
    "S": LITERALS,
}

# These have one correct result in every bit.
EXACT = {
    "R": split_templates("""
        (@R + @R); (@R - @R); (@R * @K); (@K - @R); (@R + @K); (-@R); (@R * dr.minimum(dr.abs(@R), 1.5))
        (@R / (dr.abs(@R) + 1)); dr.sqrt(dr.abs(@R) + 0.5); dr.maximum(@R, @R); dr.clip(@R, -1.37, 2.19)
        dr.select(@B, @R, @R); dr.sum(@V); Float(@I % 7); dr.gather(Float, table, @I % 5); Float(@K)
    """),
    "I": split_templates("(@I + @I); (@I - @N); (@I * 3 % 7); (@I // 2); (@I ^ @I); dr.select(@B, @I, @I)"),
    "B": split_templates("""
        (@R < @R + 0.0137); (@R > 0.2713); (@I < @I); (@I % 3 == 0); (@I != @N); (@B & @B); (@B | @B); (~@B)
        dr.any(@V > 0.2713); dr.all(@V < @V + 0.0137)
    """),
    "V": split_templates("""
        (@V + @V); (@V - @R); (@V * @K); (dr.minimum(dr.abs(@R), 1.5) * @V); Array2f(@R, @R); @V.yx; (-@V)
        dr.select(@B, @V, @V); dr.select(@V > 0.2713, @V, @V); dr.minimum(@V, @V); dr.sum(@M)
    """),
    "M": split_templates("(@M + @M); (@M * @K); (@M - @R); Array22f(@V, @V); dr.select(@B, @M, @M)"),
    "Z": split_templates(
        "(@Z + @Z); (@Z - @R); (@Z * @K); dr.conj(@Z); Complex2f(@R, @R); dr.select(@B, @Z, @Z)"
    ),
    "N": split_templates("((@N + @N) % 11); (@N * 3 % 7); (@N // 2); (1 - @N)"),
    "T": split_templates("(@T + 0.25); (1.0 - @T); (@T + @T)"),
    "S": split_templates("""
        (@S * 2); (@S - @S); (-@S); abs(@S); max(@S, 1.0); math.floor(@S); (0.5 if @S > 0.7 else 2.0)
        (@S / 4)
    """),
}

# These round in an unspecified way, so scripts that use them compute in float64.
INEXACT = {
    "R": split_templates("""
        dr.sin(@R); (@R * dr.cos(@R)); dr.exp(dr.sin(@R)); dr.dot(@V, dr.sin(@V)); dr.norm(dr.abs(@V) + 0.5)
        (@R + dr.detach(@R) * 0.37); differentiate_sine(@R + 0 * x, @R, 'grad')
        differentiate_sine(@R, @R, 'jvp')
    """),
    "V": split_templates("dr.sin(@V); dr.normalize(dr.abs(@V) + 0.5); dr.lerp(@V, @V, dr.sin(@R))"),
    "Z": split_templates("""
        (@Z * Complex2f(dr.cos(@R), 0.5)); (@Z / Complex2f(dr.abs(@R) + 1, @R)); dr.exp(Complex2f(0.1, @R))
    """),
}

# These are discontinuous at values that occur, so they need exact operands.
DISCONTINUOUS = {
    "R": ["dr.floor(@R)"],
    "I": ["Int(@R)"],
    "S": ["w.item()"],
    "B": split_templates("(@R <= @R); (@R == @R)"),
}

CONDITIONS = split_templates("""
    @B; @B; @B; @B; @B; (@B and @C); (@C or @B); (not @C); (0 <= @I < @I); (@N < 2); (@I % 2)
""")
PLACEHOLDER = re.compile("([@#][A-Z_])")
split_placeholders = cache(PLACEHOLDER.split)


@dataclass(frozen=True)
class Scope:
    """What the statements of one block may do."""

    readable: dict  # a list of locations for each type
    writable: tuple[Location, ...]
    has_syntax: bool = False  # Python's control flow may depend on arrays
    return_template: str = ""  # empty where `return` is not allowed
    depth: int = 0
    loop_depth: int = 0
    counters: tuple[str, ...] = ()
    can_break: bool = False
    is_symbolic: bool = False
    is_callback: bool = False  # within a function passed to `dr.while_loop`, `dr.if_stmt` or `dr.switch`


@dataclass
class ExpressionGenerator:
    random: Random
    is_exact: bool
    templates: dict = field(init=False)

    def __post_init__(self):
        extra = DISCONTINUOUS if self.is_exact else INEXACT
        self.templates = {letter: forms + extra.get(letter, []) for letter, forms in EXACT.items()}

    def fill_template(self, kind, template, scope, depth, subtrees=()):
        """Return `template` as a tree. Each @_ takes the next of `subtrees`."""
        parts, subtrees = list(split_placeholders(template)), iter(subtrees)
        for index in range(1, len(parts), 2):
            marker, letter = parts[index]
            if letter == "_":
                parts[index] = next(subtrees)
            else:
                draw = self.draw_new_value if marker == "#" else self.draw_expression
                parts[index] = draw(letter, scope, depth if self.random.random() < 0.4 else 0)
        return Tree(kind, tuple(parts))

    def draw_new_value(self, value_type, scope, depth):
        """Return an expression whose value is no alias of an existing array or container."""
        if isinstance(value_type, Container):
            fields = [self.draw_new_value(field_type, scope, 0) for field_type in value_type.field_types]
            return self.fill_template(
                "container", value_type.kind.constructor.format("@_", "@_"), scope, 0, fields
            )
        value = self.draw_expression(value_type, scope, depth)
        return value if value_type in NUMBER_TYPES else Tree(COPY, (CONSTRUCTORS[value_type], value))

    def draw_expression(self, letter, scope, depth):
        choose, chance = self.random.choice, self.random.random()
        if letter == "P":
            return choose(LITERALS)
        if letter == "K":
            return self.draw_expression(choose("SSSSNT"), scope, depth)
        if letter == "C":
            if not scope.has_syntax or chance < 0.1:
                return self.fill_template("C", "(@S > 0.7)", scope, 0)
            template = choose(CONDITIONS) if depth >= 0 else "@B"
            return self.fill_template("C", template, scope, 1 if template == "@B" else depth - 1)
        if depth <= 0:
            return self.draw_leaf(letter, scope)
        if chance < 0.06 and scope.has_syntax and letter in CONSTRUCTORS:
            tree = self.fill_template(letter, f"(@{letter} if @C else @{letter})", scope, depth - 1)
            return tree._replace(is_reference=True)
        return self.fill_template(letter, choose(self.templates[letter]), scope, depth - 1)

    def draw_leaf(self, letter, scope):
        choose, chance = self.random.choice, self.random.random()
        if letter == "N" and scope.counters and chance < 0.6:
            return Tree(letter, (choose(scope.counters),))
        if letter == "R" and chance < 0.15:
            for storage_type, template in ("L", "{}[@I % 3]"), ("O", "dr.gather(Float, {}, lane)"):
                if storage_type in scope.readable:
                    return self.fill_template(
                        letter, template.format(scope.readable[storage_type][0].text), scope, 0
                    )
        if letter in scope.readable and chance < 0.85:
            return Tree(letter, (choose(scope.readable[letter]).text,), is_reference=True)
        return self.fill_template(letter, choose(INPUTS[letter]), scope, 0)
