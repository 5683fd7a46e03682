"""Random statements: assignments, aliases, memory accesses and control flow."""

from dataclasses import dataclass, field, replace
from string import Template

from tests.generated.scripts.expressions import ExpressionGenerator
from tests.generated.scripts.idioms import IDIOMS, SHARED_STATE_IDIOMS
from tests.generated.scripts.tree import BLOCK, STATEMENT, Tree
from tests.generated.scripts.variables import CONSTRUCTORS, NUMBER_TYPES, Location, Variable, is_pytree

# Each script enables a random subset, so that rare combinations occur more often ("swarm testing").
FEATURES = {
    "containers": 0.7,
    "numbers": 0.5,  # Python numbers that come to differ between lanes
    "aliases": 0.4,
    "rebound_aliases": 0.06,  # some lanes assign an existing array to a local variable
    "rebound_objects": 0.03,  # a body rebinds an object that is no pytree
    "idioms": 0.4,
    "shared_state": 0.05,
    "jumps": 0.5,
    "returns": 0.2,
    "closures": 0.2,
    "callbacks": 0.25,
    "evaluation": 0.15,
    "memory": 0.25,
    "effects": 0.3,  # the function changes settings, and appends to a list
}
# With these, a rebound alias is taken by value, or it outlives the checks of the function.
CONFLICTS_OF_REBOUND_ALIASES = {"aliases", "callbacks", "closures", "idioms", "returns"}

UPDATES = {
    "R": ["+= @R", "-= @R", "*= 0.5", "+= @K", "/= dr.abs(@R) + 1"],
    "I": ["+= @I", "-= 1", "^= @I", "+= @N"],
    "B": ["^= @B", "|= @B", "&= @B"],
    "V": ["+= @V", "-= @V", "+= @R", "*= 0.5"],
    "M": ["+= @M", "-= @R"],
    "Z": ["+= @Z", "-= @R", "*= 0.5"],
    "N": ["+= 1", "-= @N % 3"],
    "T": ["+= 0.25", "-= 0.5"],
}
RANGES = ["range(@I % 3)", "range(@I % 4)", "range(1, @I % 5, 2)", "range(@I % 3, 0, -1)", "range(@N % 3)"]
UNIFORM_RANGES = ["range(2)", "range(int(@S) % 3)"]


@dataclass
class StatementGenerator(ExpressionGenerator):
    features: frozenset = frozenset()
    is_recursive: bool = False  # the function under test has `@dr.syntax(recursive=True)`
    variables: dict[str, Variable] = field(default_factory=dict)
    alias_pair: tuple[Location, ...] = ()  # the target and the source of the script's alias assignments
    remaining_count: int = 0
    name_count: int = 0
    has_jump: bool = False  # statements from here on may run under a mask, even at depth 0

    def create_name(self, prefix):
        self.name_count += 1
        return f"{prefix}{self.name_count}"

    def make_statement(self, template, scope, *subtrees):
        return self.fill_template(STATEMENT, template, scope, self.random.choice((0, 1, 1, 2)), subtrees)

    def draw_block(self, scope, max_length=3):
        statements = [self.draw_statement(scope)]
        for _ in range(self.random.randrange(max_length)):
            statements += [self.draw_statement(scope)] if self.remaining_count > 0 else []
        return Tree(BLOCK, tuple(statements))

    def draw_statement(self, scope):
        self.remaining_count -= 1
        features, can_nest = self.features, scope.depth < 3 and self.remaining_count > 0
        can_loop = can_nest and scope.loop_depth < 2
        is_masked = scope.depth > 0 or self.has_jump
        weights = {
            self.draw_assignment: 6,
            self.draw_update: 6,
            self.draw_masked_write: 1.5,
            self.draw_swap: 1 * ("rebound_aliases" not in features),
            self.draw_indirect_update: 2 * ("aliases" in features),
            self.draw_alias: 1 * ("aliases" in features and not is_masked),
            self.draw_rebound_alias: 4 * ("rebound_aliases" in features),
            self.draw_memory_write: 3 * ("memory" in features),
            self.draw_evaluation: 1
            * ("evaluation" in features and not scope.is_symbolic and not self.has_jump),
            self.draw_effect: 1.5 * ("effects" in features and not is_masked),
            self.draw_branch: can_nest * (4 if scope.has_syntax else 1),
            self.draw_loop: can_loop * (2 if scope.has_syntax else 0.3),
            self.draw_idiom: 3 * ("idioms" in features and can_loop and scope.has_syntax),
            self.draw_jump: 3 * ("jumps" in features and scope.can_break),
            self.draw_return: 0.7 * ("returns" in features and bool(scope.return_template)),
            self.draw_closure: 1 * ("closures" in features and can_nest and not scope.is_callback),
            self.draw_callback: 1.5 * ("callbacks" in features and can_loop),
        }
        while True:  # a kind of statement returns None if `scope` has no suitable location
            if statement := self.random.choices(list(weights), weights.values())[0](scope):
                return statement

    # ---- Locations

    def is_aliased(self, location):
        """Whether rebinding `location` may separate two names of one object."""
        if len(location.path) == 1 and self.variables[location.path[0]].storage == "argument":
            return location.type not in NUMBER_TYPES
        return any(other.path[: len(location.path)] == location.path for other in self.alias_pair)

    def can_rebind(self, location, scope):
        if "rebound_aliases" in self.features and not isinstance(location.type, str):
            return False  # the library would lose sight of a source in the old container
        # A name that only some lanes rebind stops being an alias in all lanes, unlike in Python.
        is_unmasked = scope.depth == 0 and not self.has_jump
        is_safe = is_unmasked or not self.is_aliased(location)
        # The library refuses to merge two objects that are no pytrees, which would end the script early.
        is_mergeable = is_unmasked or is_pytree(location.type) or "rebound_objects" in self.features
        return bool(location.setters) and is_safe and is_mergeable

    def choose_location(self, scope, predicate):
        candidates = [location for location in scope.writable if predicate(location)]
        return self.random.choice(candidates) if candidates else None

    # ---- Simple statements

    def draw_assignment(self, scope):
        if not (location := self.choose_location(scope, lambda x: self.can_rebind(x, scope))):
            return self.make_statement("pass", scope)
        value = self.draw_new_value(location.type, scope, self.random.choice((0, 1, 1, 2)))
        setter = self.random.choice(location.setters)
        if location.type == "V" and self.random.random() < 0.15:
            setter = f"{location.text}.yx = @_"
        return self.make_statement(setter, scope, value)

    def draw_update(self, scope):
        if location := self.choose_location(scope, lambda x: x.type in UPDATES and x.setters):
            return self.make_statement(f"{location.text} {self.random.choice(UPDATES[location.type])}", scope)

    def draw_masked_write(self, scope):
        if location := self.choose_location(scope, lambda x: x.type in CONSTRUCTORS):
            mask = "@V > 0.2713" if location.type == "V" and self.random.random() < 0.3 else "@B"
            write = self.random.choice([f"= @{location.type}", self.random.choice(UPDATES[location.type])])
            return self.make_statement(f"{location.text}[{mask}] {write}", scope)

    def draw_swap(self, scope):
        def can_swap(location):
            return not self.is_aliased(location) and self.can_rebind(location, scope)

        if a := self.choose_location(scope, can_swap):
            b = self.choose_location(scope, lambda x: x.type == a.type and can_swap(x))
            return self.make_statement(f"{a.text}, {b.text} = {b.text}, {a.text}", scope)

    def draw_indirect_update(self, scope):
        """Update an array in place through a temporary second name."""
        if not (a := self.choose_location(scope, lambda x: x.type in CONSTRUCTORS)):
            return None
        b, name = self.choose_location(scope, lambda x: x.type == a.type), self.create_name("alias")
        update = self.random.choice(UPDATES[a.type])
        templates = [
            f"{name} = {a.text}\n{name} {update}",
            f"for {name} in {a.text}, {b.text}:\n    {name} {update}",
            f"add_in_place({a.text}, @{a.type})" if a.type != "B" else f"{name} = {a.text}\n{name}[@B] = @B",
        ]
        return self.make_statement(self.random.choice(templates), scope)

    def draw_alias(self, scope):
        target, source = self.alias_pair
        if target in scope.writable and source in scope.writable:
            return self.make_statement(self.random.choice(target.setters), scope, source.text)

    def draw_rebound_alias(self, scope):
        """The call keeps `@syntax` from taking the array by value, which the oracle cannot follow."""
        target, source = self.alias_pair
        values = [source.text, f"{source.text} if @C else #{source.type}"]
        return self.make_statement(f"{target.text} = identity({self.random.choice(values)})", scope)

    def draw_memory_write(self, scope):
        name, templates = self.create_name("scratch"), []
        if "L" in scope.readable:
            templates += [f"{scope.readable['L'][0].text}[@I % 3] = @R"] * 2
        if "O" in scope.readable:
            templates += [
                f"dr.scatter({scope.readable['O'][0].text}, @R, lane{mask})" for mask in ("", ", @B")
            ]
        if location := self.choose_location(scope, lambda x: x.type == "R" and x.setters):
            scatter = f"{name} = dr.zeros(Float, dr.width(lane))\ndr.scatter({name}, @R, lane, @B)"
            templates += [f"{scatter}\n{location.text} += dr.gather(Float, {name}, lane)"]
            if "G" in scope.readable and not scope.is_callback:
                templates += [f"{location.text} += {scope.readable['G'][0].text}.next_float32()"] * 2
        return self.make_statement(self.random.choice(templates), scope) if templates else None

    def draw_effect(self, scope):
        templates = [f"history.append({value})" for value in ("#R", "#V", "@S")]
        templates += [setting.setters[0] for setting in scope.readable.get("S", ())] * 2
        return self.make_statement(self.random.choice(templates), scope)

    def draw_evaluation(self, scope):
        if location := self.choose_location(scope, lambda x: x.type in CONSTRUCTORS):
            return self.make_statement(f"dr.eval({location.text})", scope)

    # ---- Control flow

    def enter_body(self, scope, test):
        """Return the scope of a body, and `test`, which may get a hint to use the evaluated mode."""
        can_evaluate = "evaluation" in self.features and not scope.is_symbolic and not self.has_jump
        if can_evaluate and scope.has_syntax and self.random.random() < 0.3:
            return replace(scope, depth=scope.depth + 1), f"dr.hint({test}, mode='evaluated')"
        return replace(scope, depth=scope.depth + 1, is_symbolic=scope.is_symbolic or scope.has_syntax), test

    def draw_branch(self, scope):
        inner, test = self.enter_body(scope, "@C")
        template = self.random.choice(["if {}:@_", "if {}:@_\nelse:@_", "if {}:@_\nelif @C:@_\nelse:@_"])
        if "elif" in template:
            inner = replace(inner, is_symbolic=inner.is_symbolic or scope.has_syntax)
        blocks = [self.draw_block(inner, 2) for _ in range(template.count("@_"))]
        location = self.choose_location(scope, lambda x: x.type in ("R", "I", "V", "Z") and x.setters)
        if location and len(blocks) == 2 and self.random.random() < 0.3:  # both arms define a variable
            name = self.create_name("temporary")
            definition = f"\n    {name} = #{location.type}"
            template = f"if {{}}:@_{definition}\nelse:@_{definition}\n{location.text} += {name}"
        return self.make_statement(template.format(test), scope, *blocks)

    def draw_loop(self, scope):
        counter, choose = self.create_name("i"), self.random.choice
        if scope.has_syntax and self.random.random() < 0.4:
            inner, test = self.enter_body(scope, choose(["{0} < @I % 4", "{0} < 3 and @C"]).format(counter))
            template = f"{counter} = 0\nwhile {test}:\n    {counter} += 1@_"
        else:
            inner, test = self.enter_body(scope, choose(RANGES * scope.has_syntax + UNIFORM_RANGES))
            template = f"for {counter} in {test}:@_"
        body_scope = replace(
            inner, loop_depth=scope.loop_depth + 1, counters=(*scope.counters, counter), can_break=True
        )
        blocks = [self.draw_block(body_scope, 4)]
        if "jumps" in self.features and self.random.random() < 0.25:
            template += "\nelse:@_"
            blocks.append(self.draw_block(inner, 1))
        return self.make_statement(template, scope, *blocks)

    def draw_idiom(self, scope):
        a, b = (self.choose_location(scope, lambda x: x.type == "R" and x.setters) for _ in range(2))
        if not a:
            return None
        idiom = self.random.choice(IDIOMS + SHARED_STATE_IDIOMS * ("shared_state" in self.features))
        names = {"a": a.text, "b": b.text, "t": self.create_name("t"), "u": self.create_name("u")}
        inner = replace(scope, depth=scope.depth + 1, is_symbolic=True)
        blocks = [self.draw_block(inner, 2) for _ in range(idiom.count("@_"))]
        return self.make_statement(Template(idiom).substitute(names), scope, *blocks)

    def draw_jump(self, scope):
        self.has_jump = True
        return self.make_statement(f"if @C:\n    {self.random.choice(['break', 'continue'])}", scope)

    def draw_return(self, scope):
        self.has_jump = True
        return self.make_statement(f"if @C:\n    {scope.return_template}", scope)

    def restrict_scope(self, scope, names, **changes):
        """Return the scope of a nested function that changes only the variables in `names`."""
        writable = tuple(location for location in scope.writable if location.path[0] in names)
        return replace(scope, writable=writable, depth=scope.depth + 1, can_break=False, **changes)

    def draw_closure(self, scope):
        """Define a function that changes variables of the enclosing one, and call it."""
        if not (location := self.choose_location(scope, lambda x: x.type == "R" and x.setters)):
            return None
        name, result = self.create_name("closure"), self.create_name("result")
        variable = self.variables[self.random.choice(scope.writable).path[0]]
        body = self.draw_block(self.restrict_scope(scope, [variable.name], return_template="return #R"))
        decorator = "@dr.syntax\n" if scope.has_syntax and not self.is_recursive else ""
        declaration = f"{'global' if variable.storage == 'global' else 'nonlocal'} {variable.name}"
        definition = f"{decorator}def {name}():\n    {declaration}@_\n    return #R"
        return self.make_statement(
            f"{definition}\n{result} = {name}()\n{location.text} += {result}", scope, body
        )

    def draw_callback(self, scope):
        """Call `dr.while_loop`, `dr.if_stmt` or `dr.switch`."""
        roots = [
            x
            for x in scope.writable
            if len(x.path) == 1 and is_pytree(x.type, CONSTRUCTORS) and not self.is_aliased(x)
        ]
        if not roots:
            return None
        names = [root.text for root in self.random.sample(roots, min(len(roots), 2))]
        has_syntax = scope.has_syntax and self.is_recursive
        inner = self.restrict_scope(
            scope, names, has_syntax=has_syntax, return_template="", is_symbolic=True, is_callback=True
        )
        if not has_syntax:  # numbers may be arrays by now, and plain Python would alias them
            readable = {key: value for key, value in scope.readable.items() if key not in NUMBER_TYPES}
            inner = replace(inner, readable=readable, counters=())
        state, first, second = ", ".join(names) + ",", self.create_name("body"), self.create_name("body")
        if self.random.random() < 0.5:
            counter = self.create_name("i")
            body = self.draw_block(replace(inner, loop_depth=scope.loop_depth + 1))
            definition = f"def {first}({counter}, {state}):@_\n    return {counter} + 1, {state}"
            call = f"dr.while_loop((@I % 3, {state}), lambda {counter}, *_: {counter} < 2, {first})"
            return self.make_statement(f"{definition}\n{counter}, {state} = {call}", scope, body)
        definitions = "".join(f"def {name}({state} *_):@_\n    return {state}\n" for name in (first, second))
        calls = [
            f"dr.if_stmt(({state}), @B, {first}, {second})",
            f"dr.switch(@I % 2, [{first}, {second}], {state} Bool(True))",
        ]
        bodies = [self.draw_block(inner, 2) for _ in range(2)]
        return self.make_statement(f"{definitions}{state} = {self.random.choice(calls)}", scope, *bodies)
