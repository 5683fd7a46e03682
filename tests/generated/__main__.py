"""Run generated programs, print each failure after shrinking it, and end with statistics.

Program i depends only on SEED + i and the options, so `--seed` with `--count 1` repeats it.
"""

import argparse
import faulthandler
import gc
import os
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from random import Random

from tests.generated.runner import KINDS, draw_trial, format_failure, run_trial
from tests.generated.scripts.statements import FEATURES

TIMEOUT_SECONDS = 60  # of CPU time for one program, shrinking included


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.generated", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="number of programs")
    parser.add_argument("--seed", type=int, default=0, help="seed of the first program")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument(
        "--exclude", nargs="+", choices=FEATURES, default=(), help="features of scripts to omit"
    )
    parser.add_argument("--backend", choices=("llvm", "cuda"), default="llvm")
    parser.add_argument(
        "--backend-share", type=float, default=0.01, help="share that is compiled; the rest is interpreted"
    )
    parser.add_argument(
        "--max-reports", type=int, default=3, help="failures to shrink for each error signature"
    )
    return parser.parse_args()


def raise_timeout(signal_number, frame):
    raise TimeoutError(f"The program used more than {TIMEOUT_SECONDS} s of CPU time.")


def print_statistics(statistics, seeds_by_error):
    print(f"{'kind':20}{'engine':12}  programs  statements  refused  failed  ms each")
    total = sum(statistics.values(), Counter())
    for (kind, engine), row in [*sorted(statistics.items()), (("all", ""), total)]:
        count = row["programs"]
        print(
            f"{kind:20}{engine:12}{count:10}{row['statements'] / count:12.1f}{row['refused'] / count:9.2%}"
            f"{row['failed']:8}{1000 * row['seconds'] / count:9.1f}"
        )
    print(f"{total['replays']} of {total['frozen_calls']} frozen calls were replays.")
    for (status, signature), seeds in sorted(seeds_by_error.items()):
        print(f"{len(seeds)} {status}: {signature}; first seeds: {seeds[:5]}")


def run_programs(options):
    """Return the number of failures."""
    statistics, seeds_by_error = defaultdict(Counter), defaultdict(list)
    shares = [KINDS[kind][1] for kind in options.kinds]
    for seed in range(options.seed, options.seed + options.count):
        random, start = Random(seed), time.process_time()
        (kind,) = random.choices(options.kinds, shares)
        engine = options.backend if random.random() < options.backend_share else "interpreter"
        if seed % 100 == 0:  # later scans of the heap skip the modules and the library's caches
            gc.collect()
            gc.freeze()
        signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS, TIMEOUT_SECONDS)
        trial, row = draw_trial(kind, seed, options.exclude), statistics[kind, engine]
        outcome = run_trial(trial, engine, row)
        row.update(programs=1, statements=trial.count_statements(), seconds=time.process_time() - start)
        row[outcome.status] += 1
        if outcome.status != "passed":
            seeds = seeds_by_error[outcome.status, outcome.signature]
            seeds.append(seed)
            if outcome.status == "failed" and len(seeds) <= options.max_reports:
                print(f"==== seed {seed}, {kind}, {engine}", flush=True)
                print(format_failure(trial, engine, outcome), flush=True)
    signal.setitimer(signal.ITIMER_PROF, 0)
    print_statistics(statistics, seeds_by_error)
    return sum(row["failed"] for row in statistics.values())


if __name__ == "__main__":
    faulthandler.enable()
    signal.signal(signal.SIGPROF, raise_timeout)
    with tempfile.TemporaryDirectory(prefix="jitarrays-generated-") as cache_directory:
        os.environ["JITARRAYS_CACHE_DIR"] = cache_directory
        sys.exit(run_programs(parse_options()) > 0)
