"""Random scripts: a decorated function, the state that it reaches, and a sequence of calls and mutations."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from tests.generated.scripts.expressions import Scope
from tests.generated.scripts.statements import CONFLICTS_OF_REBOUND_ALIASES, FEATURES, StatementGenerator
from tests.generated.scripts.tree import BLOCK, STATEMENT, Tree, shrink_block, shrink_expression
from tests.generated.scripts.variables import (
    CONSTRUCTORS,
    NUMBER_TYPES,
    SETTING_ROUTES,
    Location,
    Variable,
    draw_type,
    iterate_locations,
)

STORAGES = ("local", "argument", "nonlocal", "global")
MEMORY_VARIABLES = [
    Variable("stack", "L", "local", "dr.alloc_local(Float, 3, value=Float(y))", is_observed=False),
    Variable("slots", "O", "nonlocal", "dr.zeros(Float, dr.width(lane)) + x"),
    Variable("rng", "G", "nonlocal", "PCG32(1, UInt64(lane))", is_observed=False),
]
INPUT_MUTATIONS = ["x = x * 0.5", "x, y = y, x", "w = w + 1", "n = n + 1"]
CALLS = [Tree(STATEMENT, (f"record({x})",)) for x in ("step(ARGUMENTS)", "increment_arrays(step(ARGUMENTS))")]


@dataclass(frozen=True)
class Script:
    """`body` is that of the function `step`. `driver` calls it and changes state between the calls."""

    variables: tuple[Variable, ...]
    is_frozen: bool
    syntax_decorator: str  # empty if no test of Python's control flow depends on an array
    body: Tree
    driver: Tree

    def __str__(self):
        body, driver = str(self.body).replace("\n", "\n    "), str(self.driver)
        mentioned_names = set(re.findall(r"\w+", body + driver))
        variables = [variable for variable in self.variables if variable.name in mentioned_names]

        def join_names(*storages, is_output=False):
            selected = (x for x in variables if x.storage in storages and (x.is_observed or not is_output))
            return ", ".join(variable.name for variable in selected)

        def declare_names(*keywords):
            return [f"{keyword} {names}" for keyword in keywords if (names := join_names(keyword))]

        def define_variables(*storages):
            return [f"{x.name} = {x.declaration}" for x in variables if x.storage in storages]

        function = [
            *filter(None, ["@dr.freeze" * self.is_frozen, self.syntax_decorator]),
            "def step(ARGUMENTS):",
            *(f"    {line}" for line in declare_names("global", "nonlocal") + define_variables("local")),
        ]
        lines = [*declare_names("global"), *define_variables(*STORAGES[1:]), *function]
        source = "\n    ".join(["def program(x, y, w, table, n, lane):", *lines])
        source += f"{body}\n        return OUTPUTS{driver}"
        source += f"\n    record([{join_names(*STORAGES[1:], is_output=True)}])\n"
        outputs = f"[{join_names('local', 'argument', is_output=True)}]"
        return source.replace("ARGUMENTS", join_names("argument")).replace("OUTPUTS", outputs)

    def count_statements(self):
        """Count the statements of `step`, other than declarations and the final `return`."""
        return self.body.count_statements()

    def shrink(self):
        """Yield smaller scripts, the largest reductions first."""
        if self.is_frozen:
            yield replace(self, is_frozen=False)
        for shrink_root in shrink_block, shrink_expression:
            yield from (replace(self, driver=driver) for driver in self.driver.shrink(shrink_root))
            yield from (replace(self, body=body) for body in self.body.shrink(shrink_root))


@dataclass
class ScriptGenerator(StatementGenerator):
    has_wide_state: bool = False  # no array starts with width 1, so a frozen function replays sooner

    def declare_variable(self, name, value_type, storage):
        """Add a variable, and return its locations."""
        declaration = str(self.draw_new_value(value_type, Scope({}, ()), 0))
        if self.has_wide_state and storage != "local":
            declaration = f"widen_arrays({declaration}, lane)"
        is_observed = storage != "local" or self.random.random() < 0.8
        self.variables[name] = Variable(name, value_type, storage, declaration, is_observed)
        return list(iterate_locations(self.random, Location(name, value_type, (name,), (f"{name} = @_",))))

    def declare_state(self, storages):
        """Add the variables that statements assign to, choose `alias_pair`, and return all locations."""
        choose = self.random.choice
        leaf_types = "RRRRIIBVVVZZM" + "NNNTT" * ("numbers" in self.features)
        container_probability = 0.4 * ("containers" in self.features)
        locations = self.declare_variable("a", "R", choose(storages))
        for name in "bcdef"[: self.random.randint(2, 5)]:
            value_type = draw_type(self.random, leaf_types, container_probability)
            locations += self.declare_variable(name, value_type, choose(storages))
        if "aliases" in self.features:
            source = choose([location for location in locations if location.type not in NUMBER_TYPES])
            locations += self.declare_variable("g", source.type, choose(storages))
            targets = [x for x in locations if x.type == source.type and x.setters and not x.is_component]
            self.alias_pair = choose([x for x in targets if x != source]), source
        if "rebound_aliases" in self.features:
            source = choose([location for location in locations if location.type in CONSTRUCTORS])
            targets = self.declare_variable("g", source.type, "local")
            self.alias_pair, locations = (targets[0], source), locations + targets
        return locations

    def declare_settings(self, count):
        """Add Python numbers that all lanes share. Return their locations."""
        locations = []
        for index in range(count):
            name = f"setting{index}"
            declaration, read, write = (x.replace("$", name) for x in self.random.choice(SETTING_ROUTES))
            declaration = str(self.make_statement(declaration, Scope({}, ())))
            self.variables[name] = Variable(name, "S", self.random.choice(STORAGES[1:]), declaration, False)
            locations.append(Location(read, "S", (name,), (write,)))
        return locations

    def draw_driver(self, scope, settings, call_count):
        # After these features, a result may be a copy or an array where Python has an alias or a number.
        statements, calls = (
            [],
            CALLS[:1] if self.features & {"returns", "numbers", "rebound_aliases"} else CALLS,
        )
        if self.alias_pair and self.random.random() < 0.5:
            statements.append(self.draw_alias(scope))
        statements.append(self.random.choice(calls))
        for _ in range(call_count - 1):
            mutations = [self.draw_assignment, self.draw_update, self.draw_masked_write, self.draw_swap]
            mutations += [self.draw_alias] if self.alias_pair else []
            if self.random.random() < 0.3:
                statements.append(self.random.choice(mutations)(scope))
            if self.random.random() < 0.3:
                statements.append(self.make_statement(self.random.choice(INPUT_MUTATIONS), scope))
            if settings and self.random.random() < 0.4:
                statements.append(self.make_statement(self.random.choice(settings).setters[0], scope))
            statements.append(self.random.choice(calls))
        return Tree(BLOCK, tuple(filter(None, statements)))


def make_scope(writable, read_only, **options):
    readable = defaultdict(list)
    for location in [*writable, *read_only]:
        readable[location.type].append(location)
    return Scope(dict(readable), tuple(writable), **options)


def generate_script(random, statement_count, is_exact, is_frozen, has_syntax, excluded_features):
    """Return a script whose function has at least `statement_count` statements."""
    features = {name for name, probability in FEATURES.items() if random.random() < probability}
    features |= set() if has_syntax or is_frozen else {"callbacks"}
    features -= set() if has_syntax else {"rebound_aliases"}
    features -= CONFLICTS_OF_REBOUND_ALIASES if "rebound_aliases" in features else set()
    features = frozenset(features.difference(excluded_features))
    generator = ScriptGenerator(random, is_exact, features, is_recursive=random.random() < 0.3)
    generator.has_wide_state = is_frozen and random.random() < 0.8
    locations = generator.declare_state(STORAGES if is_frozen else ("local", "local", *STORAGES))
    settings = generator.declare_settings(random.randint(1, 2) if is_frozen else random.random() < 0.2)
    memory = [x for x in MEMORY_VARIABLES if "memory" in features and random.random() < 0.5]
    generator.variables |= {variable.name: variable for variable in memory}
    generator.variables["history"] = Variable("history", "H", random.choice(STORAGES[1:]), "[]")
    read_only = settings + [Location(x.name, x.type, (x.name,), ()) for x in memory]

    shared = [x for x in locations if generator.variables[x.path[0]].storage != "local"]
    # Outside `step`, a number may be an array, and plain Python would alias it.
    driver_scope = make_scope([x for x in shared if not (has_syntax and x.type in NUMBER_TYPES)], [])
    driver = generator.draw_driver(driver_scope, settings, 4 if is_frozen else 1)

    scope = make_scope(locations, read_only, has_syntax=has_syntax, return_template="return OUTPUTS")
    generator.remaining_count, statements = statement_count, []
    while generator.remaining_count > 0:
        statements.append(generator.draw_statement(scope))
    syntax = "@dr.syntax(recursive=True)" if generator.is_recursive else "@dr.syntax"
    body = Tree(BLOCK, tuple(statements))
    return Script(tuple(generator.variables.values()), is_frozen, syntax * has_syntax, body, driver)
