"""Generated programs agree with their oracles. `python -m tests.generated` runs many more of them."""

import pytest

import jitarrays as dr
from tests.generated.runner import KINDS, draw_trial, format_failure, run_trial, shrink_trial


def check_trials(kind, engine, seeds):
    refusal_count = 0
    for seed in seeds:
        trial = draw_trial(kind, seed)
        outcome = run_trial(trial, engine)
        assert outcome.status != "failed", format_failure(trial, engine, outcome)
        refusal_count += outcome.status == "refused"
    assert refusal_count <= len(seeds) / 2


@pytest.mark.parametrize("kind", KINDS)
def test_interpreted_programs(kind):
    check_trials(kind, "interpreter", range(5 if kind in ("kernel_derivatives", "tensors") else 30))


@pytest.mark.parametrize("kind", KINDS)
def test_compiled_programs(on, kind):
    check_trials(kind, on.__name__.rpartition(".")[2], range(40, 42))


@pytest.mark.parametrize("kind", KINDS)
def test_trials_have_twenty_statements_and_depend_only_on_the_seed(kind):
    trial = draw_trial(kind, 0)
    assert trial.count_statements() >= 20
    assert str(trial) == str(draw_trial(kind, 0)) != str(draw_trial(kind, 1))


@pytest.mark.parametrize("kind", ["callbacks", "transforms"])
def test_injected_fault_is_found_and_shrunk(kind, monkeypatch):
    monkeypatch.setattr(dr, "maximum", dr.minimum)
    trials = (draw_trial(kind, seed) for seed in range(50))
    trial = next(trial for trial in trials if run_trial(trial, "interpreter").status == "failed")
    trial, outcome = shrink_trial(trial, "interpreter", run_trial(trial, "interpreter"))
    assert "Wrong" in outcome.message and "dr.maximum" in str(trial)
    assert trial.count_statements() <= 3
