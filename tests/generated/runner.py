"""Drawing a trial from a seed, running it, and shrinking it if it fails.

A trial is a program with its inputs. It has the methods `check`, `shrink`, `is_valid` and `count_statements`.
"""

import itertools
import re
import traceback
import warnings
from collections import Counter
from functools import partial
from random import Random
from typing import NamedTuple

from tests.generated.engines import use_engine
from tests.generated.kernels.checks import KernelTrial
from tests.generated.kernels.programs import generate_program
from tests.generated.scripts.checks import METHODS, ScriptTrial
from tests.generated.scripts.programs import generate_script
from tests.generated.tensor_programs import draw_tensor_trial

MIN_STATEMENT_COUNT = 20

# Messages of the errors that state a documented limit. Any other exception is a failure.
REFUSALS = re.compile(
    "inner symbolic loop"  # reverse mode, where it reads memory that the outer loop changes
    "|for some lanes only"  # a body changes an object that all lanes share
    "|in some lanes only"  # a change in place through a name that some lanes have rebound
    "|scatter to a symbolic array"  # made in a body that cannot run in evaluated mode
    "|only arrays and numbers may"  # a body rebinds an object that is no pytree
)


def draw_script_trial(
    random, excluded_features, syntax_probability, is_frozen=False, is_differentiated=False
):
    float_bits = 64 if is_differentiated else random.choice((32, 32, 64))
    methods = ()
    if is_differentiated:
        is_first_order = random.random() < 0.85
        methods = random.choices(list(METHODS)) if is_first_order else random.choices(("grad", "jvp"), k=2)
        is_frozen = random.random() < 0.1
    is_exact, has_syntax = float_bits == 32, random.random() < syntax_probability
    script = generate_script(random, MIN_STATEMENT_COUNT, is_exact, is_frozen, has_syntax, excluded_features)
    lane_count = random.choice((1, 2, 3, 4, 5, 5, 6, 7, 9, 17))
    return ScriptTrial(script, random.getrandbits(32), lane_count, float_bits, tuple(methods))


def draw_kernel_trial(random, excluded_features, is_smooth=False):
    return KernelTrial(
        generate_program(random, MIN_STATEMENT_COUNT, is_smooth), random.getrandbits(32), is_smooth
    )


# For each kind of trial: how to draw one, and its share of a mixed run.
KINDS = {
    "callbacks": (partial(draw_script_trial, syntax_probability=0), 0.45),
    "syntax": (partial(draw_script_trial, syntax_probability=1), 0.25),
    "freeze": (partial(draw_script_trial, syntax_probability=0.25, is_frozen=True), 0.12),
    "transforms": (partial(draw_script_trial, syntax_probability=0.4, is_differentiated=True), 0.15),
    "kernels": (draw_kernel_trial, 0.025),
    "kernel_derivatives": (partial(draw_kernel_trial, is_smooth=True), 0.005),
    "tensors": (lambda random, excluded_features: draw_tensor_trial(random, MIN_STATEMENT_COUNT), 0.005),
}


class Outcome(NamedTuple):
    status: str  # "passed", "refused" or "failed"
    signature: str = ""  # equal for errors that probably have one cause
    message: str = ""


def draw_trial(kind, seed, excluded_features=()):
    random = Random(f"{kind} {seed}")
    while not (trial := KINDS[kind][0](random, excluded_features)).is_valid():
        continue
    return trial


def run_trial(trial, engine, statistics=None):
    try:
        with use_engine(engine, Random(trial.seed)) as backend, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "freeze", RuntimeWarning)
            trial.check(backend, Counter() if statistics is None else statistics)
    except Exception as error:
        if refusal := REFUSALS.search(str(error)):
            return Outcome("refused", refusal[0], str(error))
        *_, (frame, line_number) = traceback.walk_tb(error.__traceback__)
        signature = f"{type(error).__name__} in {frame.f_code.co_name}, line {line_number}"
        return Outcome("failed", signature, f"{signature}: {error}")
    return Outcome("passed")


def shrink_trial(trial, engine, outcome):
    """Return a locally minimal trial whose outcome has the signature of `outcome`, and that outcome."""
    start_index = 0  # after a reduction, the search resumes where it was, and later starts again
    while True:
        for index, candidate in enumerate(itertools.islice(trial.shrink(), start_index, None), start_index):
            if candidate.is_valid() and (new := run_trial(candidate, engine)).signature == outcome.signature:
                trial, outcome, start_index = candidate, new, index
                break
        else:
            if start_index == 0:
                return trial, outcome
            start_index = 0


def format_failure(trial, engine, outcome):
    trial, outcome = shrink_trial(trial, engine, outcome)
    return f"{trial}\n{outcome.message}"
