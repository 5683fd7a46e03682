"""Random programs on flat arrays of all dtypes, as Python source.

A few things are unspecified: the order of float sums and of colliding writes, the sign
of a NaN or of `minimum(0.0, -0.0)`. The forms below avoid them, so an *exact* program has one right answer
in every bit. A *smooth* program computes in float64, and has derivatives almost everywhere.

A program has some variables with an entry for each lane (or one for all), a local array, and three targets:
`slots`, of which each lane owns an entry, and `table` and `bins`, on which lanes collide.
"""

import re
from dataclasses import dataclass, field, replace
from random import Random

INTEGERS = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
FLOATS = ["Float16", "BFloat16", "Float32", "Float64"]
TARGETS = ("table", "bins", "slots")


def split_templates(text):
    return [form.strip() for form in re.split("[;\n]", text) if form.strip()]


# In a template, @T is the class of the result. `ProgramGenerator.fill` replaces each other placeholder.
MASKS = split_templates(
    "(@m & @m); (@m | @m); (@m ^ @m); (~@m); (@c); (@c); (@c); (@c); (@c); dr.select(@m, @m, @m)"
)
COMPARISONS = split_templates("@x < @y; @x <= @y; @x > @y; @x >= @y; @x == @y; @x != @y")
NUMBERS = split_templates("(@x + @y); (@y - @x); (-@x); dr.abs(@x); dr.select(@m, @x, @y); @T(@o); @T(@o)")
INTEGER_TEMPLATES = NUMBERS + split_templates("""
    (@x * @y); (@x * @y + @x); (@x // @y); (@y // @x); (@x % @y); (@x & @y); (@x | @y); (@x ^ @y); (~@x)
    (@x << @y); (@x >> @y); (@x >> (@x & 7)); dr.minimum(@x, @y); dr.maximum(@x, @y)
    dr.popcnt(@x); dr.tzcnt(@x); dr.mul_hi(@x, @x); (@T(lane) + @k); (@T(lane) * @k)
""")
EXACT = NUMBERS + split_templates("""
    (@x * @y); (@x * @y + @x); dr.fma(@s, @s, @x); (@x / @y); (@y / @x); dr.sqrt(@x); dr.fmod(@x, @y)
    (dr.minimum(@x, @y) + 0); (dr.maximum(@x, @y) + 0); (dr.fmin(@x, @y) + 0); (dr.fmax(@x, @y) + 0)
    dr.floor(@x); dr.ceil(@x); dr.trunc(@x); dr.round(@x); dr.copysign(@x, @s)
    dr.select(dr.isnan(@x), @y, @x)
    dr.round(dr.sin(@x) * 4); dr.round(dr.tanh(@x) * 4); @T(Float8E4M3FN(@x)); @T(Float8E5M2(@x))
""")
SMOOTH = NUMBERS + split_templates("""
    (@x * @y); (@x * @x); (@x * @y + @x); dr.fma(@x, @y, @x); (@y / (dr.cos(@x) + 2)); dr.sqrt(dr.abs(@x) + 1)
    dr.sin(@x); dr.tanh(@x); dr.atan(@x); dr.asinh(@x); dr.exp(dr.sin(@x)); dr.log(dr.abs(@x) + 1)
    dr.hypot(@x, 1.5); dr.atan2(@x, dr.abs(@x) + 1); dr.power(dr.abs(@x) + 1, dr.sin(@x))
    dr.minimum(@x, @y); dr.maximum(@x, @y)
""")

# These reach across lanes. @w has all lanes, and @W too, with entries whose sums are exact.
CROSS_LANE = split_templates("""
    dr.sum(@W); (dr.min(@w) + 0); (dr.max(@w) + 0); dr.reverse(@w); read(@T, @w, @i); read(@T, @w, lane + 1)
    read(@T, dr.concat([@w, @w[::2]]), @i); read(@T, dr.tile(@w, 2), @i); read(@T, dr.repeat(@w, 3), @i)
    grid(@T, @w).T.array; grid(@T, @w)[::-1].array; grid(@T, @w)[:, ::-1].T.array
    dr.roll(grid(@T, @w), shift=k, axis=1).array; (grid(@T, @w) - grid(@T, @w)[::-1, ::-1]).array
    read(@T, grid(@T, @w)[@:, @:].array, lane); read(@T, grid(@T, @w).T[@:, @:][@:].array, @i)
    read(@T, dr.concat([grid(@T, @w), grid(@T, @w)[:, @:]], axis=1).array, @i)
    (grid(@T, @w) - dr.sum(grid(@T, @W), axis=@a, keepdims=True)).array
    read(@T, dr.sum(grid(@T, @W)[@:, @:], axis=@a).array, lane)
    (read(@T, dr.max(grid(@T, @w).T, axis=@a).array + 0, lane) if n else @T(0))
""")
UNMASKED = split_templates("""
    shifted(grid(@T, @w), @a).array; read(@T, dr.gather(@T, @w, dr.compress(@M)), lane)
    read(@T, dr.matmul(grid(@T, @W), grid(@T, @W).T).array + 0, @i); read(@T, dr.block_sum(@W, 3) + 0, @i)
""")
RUNNING = split_templates("dr.cumsum(@w); dr.prod(@w); dr.sort(@w)")  # exact for integers
# Statements that use one array both as memory and lane by lane.
MIXED = [
    "a = wide(a); dr.scatter(a, @x, n - lane - 1, @m)",
    "b = @T(slots); dr.scatter(b, slots, (lane + 1) % n)",
    "b = wide(b); dr.scatter(b, b, (lane + k) % n)",
    "a = wide(a); a[::-1] = @w",
    "a = @T(slots)",
    "slots -= @x",
    "slots[@m] = @x",
]
SLICES = split_templates(":; 1:; :-1; ::2; 1::3; ::-1; -2::-2; :1; 2:5")

HELPERS = """\
    n = dr.width(slots)
    lane = dr.arange(UInt32, n)
    wide = lambda x: dr.select(lane < n, x, x)
    read = lambda cls, x, i: dr.gather(cls, x, i, i < dr.width(x))
    grid = lambda cls, x: dr.tensor_t(cls)(x, (rows, columns))
    def shifted(t, axis):
        t[(slice(None),) * axis + (slice(1, None),)] = t[(slice(None),) * axis + (slice(None, -1),)]
        return t
"""


def is_statement(line):
    """Whether `line` is a random statement, which can be deleted without a syntax error."""
    return not line.lstrip().startswith(("def ", "return ", "local ="))


@dataclass(frozen=True)
class Program:
    """A function of `classes`, by name, and of the numbers `rows`, `columns`, `k` and `s`."""

    classes: dict[str, str]
    lines: tuple[str, ...]

    def __str__(self):
        names = ", ".join(self.classes)
        body = "".join(f"    {line}\n" for line in self.lines)
        return f"def program({names}, rows, columns, k, s):\n{HELPERS}{body}    return {names}\n"

    def shrink(self):
        """Yield the programs that have one statement or one function definition less."""
        for i, line in enumerate(self.lines):
            if is_statement(line):
                yield replace(self, lines=self.lines[:i] + self.lines[i + 1 :])
            elif line.lstrip().startswith("def "):
                last_line_prefix = line[: line.index("def ")] + "    return "
                end = next(j for j in range(i, len(self.lines)) if self.lines[j].startswith(last_line_prefix))
                yield replace(self, lines=self.lines[:i] + self.lines[end + 1 :])


@dataclass(frozen=True)
class Scope:
    """What the statements of one body may do."""

    state: tuple[str, ...]  # the variables that they may change
    invariant: tuple[str, ...]  # those that may be read across lanes, as no enclosing body changes them
    table: str  # how they use the table: "read", or a reduction. In a body, lanes run in any order
    slot: str  # the index of each lane's slot
    counters: tuple[str, ...] = ()
    depth: int = 0
    is_symbolic: bool = False


@dataclass
class ProgramGenerator:
    random: Random
    is_smooth: bool
    remaining_count: int  # of statements to generate
    classes: dict[str, str] = field(default_factory=dict)

    def program(self):
        pick = self.random.choice
        if self.is_smooth:
            first, second, bins = "Float64", "Int32", "Float64"
        else:
            first, second = (pick([*INTEGERS, *FLOATS, "Float32", "Float32", "UInt32"]) for _ in range(2))
            bins = pick(["Float32", "Float64", "Int32", "UInt64"])
        variables = {"a": first, "b": first, "c": first, "d": second, "e": second, "m": "Bool"}
        self.classes = variables | {"table": first, "bins": bins, "slots": first}
        lines = [f"local = dr.alloc_local({first}, 3, value=a)"]
        while self.remaining_count > 0:
            uses = ["read", "read", "read", "Min", "Max"] + (
                ["Add", "And", "Or"] if first in INTEGERS else []
            )
            slot = pick(["lane", "lane", "(n - lane - 1)", "((lane + 5) % n)"])
            lines += self.statement(Scope(tuple(variables), tuple(variables), pick(uses), slot))
        return Program(self.classes, tuple(lines))

    # ---- Expressions

    def fill(self, form, cls, scope, depth):
        """`form` with something drawn for each placeholder."""
        pick, classes = self.random.choice, self.classes

        def of(cls):
            return self.expression(cls, scope, self.random.randint(0, depth))

        def whole(cls):
            if not scope.depth:
                return f"wide({of(cls)})"
            invariant = [name for name in scope.invariant if classes[name] == cls]
            return f"wide({pick(invariant or [f'{cls}(lane % 5)'])})"

        def small(value):
            return value if self.is_smooth or cls not in FLOATS else f"{cls}(Int8({value}))"

        def other():
            choices = [classes["a"], classes["d"], "Bool", "UInt32"]
            return of(pick([c for c in choices if not (self.is_smooth and c in FLOATS and c != cls)]))

        def comparison():
            cls = pick([classes["a"], classes["d"]])
            is_fragile = self.is_smooth and cls in FLOATS  # two ways to one value may round differently
            return self.fill("@x < 0.3719" if is_fragile else pick(COMPARISONS), cls, scope, depth)

        def index():
            simple = pick(["lane", "(lane + k)", "(lane >> 1)", "UInt32(k)", *scope.counters])
            return pick([simple, simple, f"(UInt32({of(classes['d'])}) % 37)"])

        draw = {
            "T": lambda: cls,
            "x": lambda: of(cls),
            "y": lambda: of(cls) if self.random.random() < 0.6 else self.number(cls),
            "k": lambda: self.number(cls),
            "s": lambda: small(of(cls)),
            "w": lambda: whole(cls),
            "W": lambda: small(whole(cls)),
            "m": lambda: of("Bool"),
            "M": lambda: whole("Bool"),
            "o": other,
            "c": comparison,
            "i": index,
            ":": lambda: pick(SLICES),
            "a": lambda: pick("01"),
        }
        return re.sub("@(.)", lambda found: draw[found[1]](), form)

    def number(self, cls):
        if cls in FLOATS:
            special = [] if self.is_smooth else ["-0.0", "1e-40", "3e38", "float('inf')", "float('nan')"]
            return self.random.choice(["s", "s", "0", "1", "2", "-1", "0.5", "0.1", *special])
        bits = int(re.sub(r"\D", "", cls))
        ends = [2**bits - 1] if cls[0] == "U" else [-1, -7, -(2 ** (bits - 1))]
        return str(
            self.random.choice(["k", "k", 0, 1, 2, 3, 7, 8, bits - 1, bits, 2 ** (bits - 1) - 1, *ends])
        )

    def expression(self, cls, scope, depth):
        pick, chance = self.random.choice, self.random.random()
        if depth == 0:
            names = [name for name in "abcdem" if self.classes[name] == cls]
            if names and chance < 0.85:
                return pick(names)
            if cls == "Bool":
                return pick(["Bool(True)", "Bool(False)", "(lane < k)", "(UInt32(k) < 4)"])
            return f"{cls}({pick([self.number(cls), self.number(cls), 'lane % 7', *scope.counters])})"
        if cls == "Bool":
            choices = MASKS if chance > 0.04 else ["dr.any(@M)", "dr.all(@M)"]
        elif chance < 0.12:
            choices = CROSS_LANE + (RUNNING if cls in INTEGERS or self.is_smooth else [])
            choices += [] if scope.depth else UNMASKED
        elif chance < 0.3 and cls == self.classes["table"]:
            choices = ["local[@i % 3]", f"dr.gather(@T, slots, {scope.slot}, @m)"]
            if scope.table == "read" or not scope.depth:
                choices += ["read(@T, table, @i)", "dr.gather(@T, table, @i % dr.width(table))"]
            if not scope.depth:
                choices += ["read(@T, slots, @i)", f"@T(read({self.classes['bins']}, bins, @i))"]
        else:
            choices = INTEGER_TEMPLATES if cls in INTEGERS else SMOOTH if self.is_smooth else EXACT
        return self.fill(pick(choices), cls, scope, depth - 1)

    # ---- Statements

    def statement(self, scope):
        self.remaining_count -= 1
        kinds = {self.assignment: 10, self.write: 5, self.evaluation: not scope.is_symbolic}
        if scope.depth < 3 and self.remaining_count > 0:
            kinds |= {self.loop: 4, self.branch: 2, self.switch: 0.6}
        return self.random.choices(list(kinds), list(kinds.values()))[0](scope)

    def assignment(self, scope):
        name = self.random.choice(scope.state)
        cls = self.classes[name]
        update = "^=" if cls == "Bool" else self.random.choice(["+=", "-="])
        value = self.expression(cls, scope, self.random.randint(1, 3))
        start = self.random.choice([" =", " =", " =", f" {update}", f" {update}", "[@m] =", f"[@m] {update}"])
        return [f"{name}{self.fill(start, cls, scope, 1)} {value}"]

    def write(self, scope):
        cls = self.classes["table"]
        # The mask is wide, as how often a write happens must not hang on which arrays are.
        where = self.random.choice(
            ["@i % dr.width({0}), wide(@m)", "lane % dr.width({0})", "lane, lane < dr.width({0})"]
        )
        choices = [
            ("local[@i % 3] = @x", cls),
            (f"dr.scatter(slots, @y, {scope.slot}, @m)", cls),
            (f"dr.scatter(slots, @x, {scope.slot})", cls),
            (f"dr.scatter_add(bins, @s, {where.format('bins')})", self.classes["bins"]),
        ]
        is_refused = scope.is_symbolic and (self.is_smooth or cls in FLOATS[:2])
        if scope.table != "read" and not is_refused:
            reduction = f"dr.ReduceOp.{scope.table}, table, @x + 0, {where.format('table')}"
            choices += [(f"dr.scatter_reduce({reduction})", cls)] * 2
        if self.classes["bins"] in INTEGERS:
            choices += [("dr.scatter_inc(bins, wide(@i) % dr.width(bins), @m)", cls)]
        if not scope.depth:
            choices += [(form, cls) for form in self.random.sample(MIXED, 3)]
        if "a" in scope.state and cls in ("Int32", "UInt32", "Int64", "UInt64"):
            choices += [(f"a = dr.scatter_exch(slots, @x, {scope.slot}, @m)", cls)]
        return [self.fill(*self.random.choice(choices), scope, 1)]

    def evaluation(self, scope):
        names = self.random.sample([*scope.state, *TARGETS], self.random.randint(1, 3))
        return [f"dr.{self.random.choice(['eval', 'eval', 'schedule'])}({', '.join(names)})"]

    def inner(self, scope):
        """The scope of a new body, and its state as text."""
        state = tuple(self.random.sample(scope.state, self.random.randint(1, min(3, len(scope.state)))))
        invariant = tuple(name for name in scope.invariant if name not in state)
        return replace(scope, state=state, invariant=invariant, depth=scope.depth + 1), ", ".join(state) + ","

    def body(self, header, scope, returned):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            lines += self.statement(scope) if self.remaining_count > 0 else []
        return [f"def {header}:", *(f"    {line}" for line in [*lines, f"return {returned}"])]

    def mode(self, scope):
        return "symbolic" if scope.is_symbolic or self.random.random() < 0.85 else "evaluated"

    def loop(self, scope):
        inner, state = self.inner(scope)
        mode, i = self.mode(scope), f"i{scope.depth}"
        inner = replace(inner, counters=(*scope.counters, i), is_symbolic=mode == "symbolic")
        start = self.random.choice(["UInt32(0)", "dr.full(UInt32, 1, n)", "lane % 3"])
        test = self.random.choice([f"{i} < 3", f"{i} < k % 4", f"{i} < @i % 4", f"({i} < 4) & @m"])
        cond = (
            f"lambda {i}, {state[:-1]}: {self.fill(test, 'Bool', replace(inner, counters=scope.counters), 1)}"
        )
        call = f"_, {state} = dr.while_loop(({start}, {state}), {cond}, step, mode='{mode}')"
        return [*self.body(f"step({i}, {state})", inner, f"{i} + 1, {state}"), call]

    def branch(self, scope):
        inner, state = self.inner(scope)
        arms = [line for name in ("yes", "no") for line in self.body(f"{name}({state})", inner, state)]
        call = f"dr.if_stmt(({state}), Bool(@m), yes, no, mode='{self.mode(scope)}')"
        return [*arms, f"{state} = {self.fill(call, 'Bool', scope, 2)}"]

    def switch(self, scope):
        inner, state = self.inner(scope)
        arms = [line for i in range(3) for line in self.body(f"case{i}({state} _)", inner, state)]
        call = f"dr.switch(@i % 3, [case0, case1, case2], {state} Bool(@m))"
        return [*arms, f"{state} = {self.fill(call, 'Bool', scope, 1)}"]


def generate_program(random, statement_count, is_smooth):
    return ProgramGenerator(random, is_smooth, statement_count).program()
