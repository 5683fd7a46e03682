"""The list of tracked handles."""

import jitarrays as dr
from jitarrays.llvm.ad import Float
from jitarrays.tracing import tape


def test_many_live_handles_are_pruned_only_a_few_times(monkeypatch):
    prune, calls = tape._prune_references, []
    monkeypatch.setattr(tape, "_prune_references", lambda: calls.append(prune()))
    dr.enable_grad(x := Float(1, 2))
    handles = [x + 1 for _ in range(20_000)]
    assert len(calls) <= 5
    assert len(tape.list_tracked_arrays()) > len(handles)
