"""Plain objects that lanes rebind, and variables that alias each other in some lanes."""

import textwrap
import weakref
from collections import deque
from types import SimpleNamespace

import pytest

import jitarrays as dr
from jitarrays.llvm import ad
from jitarrays.llvm.ad import Array2f, Float, Int

MODES = ["symbolic", "evaluated"]


class Particle:
    def __init__(self, position, count):
        self.position, self.count = position, count

    def advance(self):
        self.position = self.position + 1


class SlottedParticle:
    __slots__ = ("count", "position")

    def __init__(self, position, count):
        self.position, self.count = position, count


CLASSES = [Particle, SlottedParticle, SimpleNamespace]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("cls", CLASSES)
def test_lanes_rebind_a_plain_object(cls, mode):
    @dr.syntax
    def simulate(x):
        particle = cls(position=x, count=0)
        while dr.hint(particle.position < 20, mode=mode if isinstance(x, Float) else "scalar"):
            if particle.position > 4:
                step = particle.position * 1
                step += 7
                particle = cls(position=step, count=particle.count + 10)
            else:
                particle = cls(position=particle.position * 2, count=particle.count + 1)
        return particle

    for values in [(1.0, 3.0, 9.0, 30.0), (2.0, 19.0)]:
        result = simulate(Float(values))
        assert type(result) is cls
        assert list(result.position) == [simulate(x).position for x in values]
        assert list(result.count) == [simulate(x).count for x in values]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("cls", CLASSES)
def test_explicit_bodies_return_plain_objects(cls, mode):
    def shift(particle):
        position = particle.position * 2
        position += 1
        return cls(position=position, count=particle.count + 1)

    x = Float(1, 5, 9)
    dr.enable_grad(x)
    start = cls(position=x, count=0)
    merged = dr.if_stmt((start,), x > 4, shift, lambda particle: particle, mode=mode)
    assert (list(merged.position), list(merged.count)) == ([1, 11, 19], [0, 1, 1])
    for _ in range(2):
        (last,) = dr.while_loop((start,), lambda p: p.position < 8, lambda p: (shift(p),), mode=mode)
        assert (list(last.position), list(last.count)) == ([15, 11, 9], [3, 1, 0])
    dr.backward(last.position)
    assert (list(x.grad), list(start.position), start.count) == ([8, 2, 1], [1, 5, 9], 0)


def test_lanes_return_objects_from_a_loop():
    scene = Particle(ad.Float(1, 2, 3, 4, 5), 0)

    @dr.syntax
    def find_hit(n):
        for i in range(n):
            if i * i > 5:
                return SimpleNamespace(scene=scene, hit=Particle(Float(i), 1), path=deque([Float(i) * 2]))
        return SimpleNamespace(scene=scene, hit=Particle(Float(-1), 0), path=deque([Float(0)]))

    result = find_hit(Int(2, 9))
    assert result.scene is scene
    assert (list(result.hit.position), list(result.hit.count), list(result.path[0])) == (
        [-1, 3],
        [0, 1],
        [0, 6],
    )


def test_a_loop_assigns_an_object_that_it_changes():
    @dr.syntax
    def follow(n):
        particle, last = Particle(Float(0), 0), Particle(Float(-1), 0)
        for _ in range(n):
            particle.advance()
            last = particle
        return last.position

    assert list(follow(Int(0, 1, 3))) == [-1, 1, 3]


def test_objects_that_cannot_be_merged_are_named():
    @dr.syntax
    def choose(mask, first, second):
        chosen = first
        if mask:
            chosen = second
        return chosen

    with pytest.raises(RuntimeError, match=r"\"chosen\.count\" is 'b' after one branch but 'a'"):
        choose(Int(0, 1) > 0, Particle(Float(1), "a"), Particle(Float(2), "b"))
    cycles = [Particle(Float(i), 0) for i in range(2)]
    for particle in cycles:
        particle.count = particle
    with pytest.raises(RuntimeError, match="contains itself"):
        choose(Int(0, 1) > 0, *cycles)


def change_original(x):
    y = x
    if x > 1:
        y = Float(0)
    x += 1
    return y


def change_copy_of_copy(x):
    y = x
    if x > 1:
        y = y * 2
    if x > 2:
        y = y * 3
    y += 1
    return x + y


def change_in_first_iteration(x):
    y = x
    while y < 3:
        y += 1
        y = y * 2
    return x + y


def change_within_arm(x):
    total = Float(0)
    if x > 0:
        y = x
        if x > 1:
            y = y * 2
        y += 1
        total = x + y
    return total


def change_component(x):
    v = Array2f(x, x)
    y = v.x
    if x > 1:
        y = x * 2
    y += 1
    return v.x + y


def change_chosen_object(x):
    first, second = Particle(x * 1, 0), Particle(x * 2, 0)
    chosen = second
    if x > 1:
        chosen = first
    chosen.advance()
    return first.position


def change_object_after_choosing_it(x):
    first, chosen = Particle(x * 1, 0), Particle(x * 2, 0)
    if x > 1:
        chosen = first
    first.advance()
    return chosen.position


def change_object_chosen_by_a_loop(x):
    first, chosen = Particle(x * 1, 0), Particle(x * 2, 0)
    for _ in range(Int(x) - 1):
        chosen = first
    chosen.advance()
    return first.position


def change_shared_list_in_a_loop(x):
    chosen = items = [x * 1]
    for i in range(Int(x)):
        items[0] = items[0] + 1
        if i > 1:
            chosen = [x * 0]
    return chosen[0] + items[0]


def change_list_within_chosen_list(x):
    inner = [x * 1]
    chosen = [inner, 0]
    if x > 1:
        chosen = [inner, 1]
    inner[0] = x * 2
    return chosen[0][0]


def test_a_write_to_an_object_chosen_by_an_expression_raises():
    def write_by_name(x, first, second):
        (first if x > 1 else second).advance()

    def write_by_index(x, *pair):
        (pair[0] if x > 1 else pair[1]).advance()

    for function in write_by_name, write_by_index:
        with pytest.raises(RuntimeError, match="in some lanes only"):
            dr.syntax(function)(Float(1, 2), Particle(Float(1), 0), Particle(Float(2), 0))


@pytest.mark.parametrize(
    "function",
    [
        change_object_after_choosing_it,
        change_object_chosen_by_a_loop,
        change_shared_list_in_a_loop,
        change_list_within_chosen_list,
        change_original,
        change_copy_of_copy,
        change_in_first_iteration,
        change_within_arm,
        change_component,
        change_chosen_object,
    ],
)
def test_a_change_that_an_alias_should_see_in_some_lanes_raises(function):
    with pytest.raises(RuntimeError, match=r"test_objects.py:\d+ rebinds '(y|chosen)' in some lanes only"):
        dr.syntax(function)(Float(1, 2, 3))


def test_a_scatter_to_a_chosen_array_raises():
    def choose_by_statement(x, first, second):
        target = second
        if x > 1:
            target = first
        dr.scatter_add(target, x, 0)
        return first

    def choose_by_expression(x, first, second):
        dr.scatter_add(first if x > 1 else second, x, 0)

    for function in choose_by_statement, choose_by_expression:
        with pytest.raises(RuntimeError, match="in some lanes only"):
            dr.syntax(function)(Float(1, 2), Float(0, 0), Float(0, 0))


ARRAY_ALIASES = {
    "branch": "if m:\n  best = x",
    "expression": "best = x if m else best",
    "nested branch": "if m:\n  if x > 0:\n    best = x",
    "loop": "for _ in range(Int(m)):\n  best = x",
    "branch in a loop": "for _ in range(Int(2, 2)):\n  if m:\n    best = x",
    "copy of a copy": "if m:\n  best = x\nif x < 0:\n  best = x * 3",
}
IN_PLACE_CHANGES = ["x[x > 0] = 9", "best[best > 0] = 9", "double(x)", "double(best)"]


def run_alias_program(statements, x, filename):
    def double(array):
        array *= 2

    body = textwrap.indent("\n".join(["best = x * 0", *statements, "return best, x"]), "  ")
    source, namespace = f"def run(x, m):\n{body}", {"Int": Int, "double": double}
    filename.write_text(source)
    exec(compile(source, str(filename), "exec"), namespace)
    return dr.syntax(namespace["run"])(x, ad.Bool(True, False))


@pytest.mark.parametrize("change", IN_PLACE_CHANGES)
@pytest.mark.parametrize("assignment", ARRAY_ALIASES)
def test_an_in_place_change_of_an_assigned_array_raises(assignment, change, tmp_path):
    with pytest.raises(RuntimeError, match="existing array in some lanes only"):
        run_alias_program([ARRAY_ALIASES[assignment], change], Float(1, 2), tmp_path / "program.py")


@pytest.mark.parametrize("assignment", ARRAY_ALIASES)
@pytest.mark.parametrize(
    ("update", "expected"), [("x += 5", [[1, 0], [6, 7]]), ("best += 5", [[6, 5], [1, 2]])]
)
def test_an_array_that_is_updated_like_a_number_is_assigned_by_value(assignment, update, expected, tmp_path):
    results = run_alias_program([ARRAY_ALIASES[assignment], update], Float(1, 2), tmp_path / "program.py")
    assert list(map(list, results)) == expected


@pytest.mark.parametrize(
    "statements",
    [
        ["if m:\n  best = x", "x.y = 9"],
        ["for _ in range(Int(2, 2)):\n  double(x)\n  if m:\n    best = x"],
        ["x += 1", "best = [x if m else -x][0]", "if m:\n  best[best > 1] = x"],
        ["best = [x if m else -x][0]", "x = -x", "best.x = 9"],
        ["best = [x.x if m else x.y]", "x.x += 1"],
    ],
)
def test_an_in_place_change_of_an_assigned_vector_raises(statements, tmp_path):
    with pytest.raises(RuntimeError, match="existing array in some lanes only"):
        run_alias_program(statements, Array2f([1, 2], [3, 4]), tmp_path / "program.py")


def test_a_chosen_array_may_change_if_its_sources_are_not_read_again():
    @dr.syntax
    def intersect(x):
        near, far = x - 1, x + 1
        distance = near if near > 0 else far
        distance[distance > 3] = 0
        return distance

    assert list(intersect(Float(0, 2, 5))) == [1, 1, 0]


def test_a_long_python_loop_keeps_no_past_choices():
    @dr.syntax
    def find_maximum(references):
        best = Float(0, 0)
        for step in range(50):
            candidate = Float(step, -step)
            references.append(weakref.ref(candidate))
            best = candidate if candidate > best else best
        return best, sum(reference() is not None for reference in references)

    best, live_count = find_maximum([])
    assert list(best) == [49, 0] and live_count < 5


def count_collatz_steps(n):
    steps = 0
    while n != 1:
        if n % 2 == 0:
            n //= 2
        else:
            n = 3 * n + 1
        steps += 1
    return steps


def find_last_divisor(n):
    i, best = n * 0 + 1, n * 0
    while i < n:
        if n % i == 0:
            best = i
        i += 1
    return best


def increment_magnitude(n):
    if n > 7:
        n = -n
    n += 1
    return n


@pytest.mark.parametrize("function", [count_collatz_steps, find_last_divisor, increment_magnitude])
def test_assignments_of_arrays_mean_what_they_do_for_numbers(function):
    values = [6, 7, 27]
    assert list(dr.syntax(function)(Int(values))) == list(map(function, values))


def test_lanes_that_have_left_do_not_share_later_changes():
    @dr.syntax
    def advance_unless_large(x):
        particle = Particle(x * 1, 0)
        if x > 1:
            return [particle]
        particle.advance()
        return [particle]

    assert list(advance_unless_large(Float(0, 5))[0].position) == [1, 5]


def test_an_array_made_and_changed_in_a_loop_becomes_state():
    @dr.syntax
    def get_last(n):
        value = Int(-1)
        for i in range(n):
            value = Int(10)
            value += i
        return value

    assert list(get_last(Int(0, 3))) == [-1, 12]
