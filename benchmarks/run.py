#!/usr/bin/env python3
"""Time jitarrays beside its peers on one suite of programs, and check that the results agree.

    python benchmarks/run.py SUITE [PATTERN ...] [--peers drjit,jax] [--backend llvm|cuda] [--json FILE]

SUITE names a module in this directory, such as application_suite or kernel_suite. It defines PEERS, the lists
of names THROUGHPUT and LATENCY, and `prepare(library, backend, name)`, which returns the job or None.
A PATTERN selects programs, as in `*_1e5`. Each library runs in its own process with an empty kernel cache.
"warm" is the fastest repeat over all rounds; "first" is the first call, compilation included.
Dr.Jit needs a recent system LLVM (Debian: libllvm22), and torch.compile a C++ compiler.
"""

import argparse
import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from fnmatch import fnmatch
from statistics import geometric_mean

import numpy as np

SUBJECT = "jitarrays"
CACHE_VARIABLES = ["HOME", "XDG_CACHE_HOME", "JITARRAYS_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"]


def time_job(job):
    start = time.perf_counter()
    values = [float(value) for value in job()]
    return time.perf_counter() - start, values


def measure_library(suite, library, backend, names):
    """Print one JSON line for each program that runs; report the others on stderr."""
    for name in names:
        try:
            if (job := suite.prepare(library, backend, name)) is None:
                continue
            first, values = time_job(job)
            repeats = [time_job(job)[0] for _ in range(3)]
            while sum(repeats) < 0.2:
                repeats.append(time_job(job)[0])
        except Exception as error:
            print(f"{library} {name}: {error!r}", file=sys.stderr)
            continue
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        row = {"name": name, "first": first, "warm": min(repeats), "peak_mib": peak_mib, "values": values}
        print(json.dumps(row), flush=True)


def run_worker(options, library, names):
    with tempfile.TemporaryDirectory() as cache_directory:
        command = [sys.executable, __file__, options.suite, *names, "--worker", library]
        environment = os.environ | dict.fromkeys(CACHE_VARIABLES, cache_directory)
        environment |= {"WORKLOAD_SCALE": str(options.scale), "WORKLOAD_BACKEND": options.backend}
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True).stdout
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def collect_results(options, libraries, names):
    results = {library: {} for library in libraries}
    batches = [[name] for name in names] if options.memory else [names]
    for library in libraries * options.rounds:
        for row in (row for batch in batches for row in run_worker(options, library, batch)):
            best = results[library].setdefault(row["name"], row)
            best.update({key: min(best[key], row[key]) for key in ("first", "warm", "peak_mib")})
    return results


def print_table(results, peers, names, shows_memory):
    """Print a row for each program; return its speed-up over the fastest peer, 0 if it failed."""

    def format_cell(row):
        memory = f" {row['peak_mib']:.0f} MiB" if shows_memory else ""
        return f"{row['warm'] * 1e3:.2f} ({row['first'] * 1e3:.0f}){memory}"

    print(f"{'ms, warm (first)':28}" + "".join(f"{library:>24}" for library in results) + "  vs fastest peer")
    speedups = {}
    for name in names:
        ours = results[SUBJECT].get(name)
        theirs = [results[peer][name] for peer in peers if name in results[peer]]
        if not ours or not theirs:
            speedups[name], verdict = 0.0, "did not run"
        elif not all(np.allclose(ours["values"], row["values"], rtol=2e-3, atol=1e-4) for row in theirs):
            speedups[name], verdict = 0.0, "RESULTS DIFFER"
        else:
            speedups[name] = min(row["warm"] for row in theirs) / ours["warm"]
            verdict = f"{speedups[name]:.2f}x"
        cells = (format_cell(rows[name]) if name in rows else "-" for rows in results.values())
        print(f"{name:28}" + "".join(f"{cell:>24}" for cell in cells) + f"  {verdict}")
    return speedups


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", metavar="SUITE")
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", default=["*"])
    parser.add_argument("--peers", help="comma-separated (default: the suite's PEERS)")
    parser.add_argument("--backend", default=os.environ.get("WORKLOAD_BACKEND", "llvm"))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the problem sizes: 1, 4, 16, ...")
    parser.add_argument("--memory", action="store_true", help="one process per program; report its peak RSS")
    parser.add_argument("--json", help="also write the measurements to this file")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    return parser.parse_args()


def main():
    options = parse_options()
    suite = importlib.import_module(options.suite)
    names = [n for n in suite.THROUGHPUT + suite.LATENCY if any(fnmatch(n, p) for p in options.patterns)]
    if options.worker:
        return measure_library(suite, options.worker, options.backend, names)

    peers = options.peers.split(",") if options.peers else suite.PEERS
    results = collect_results(options, [SUBJECT, *peers], names)
    speedups = print_table(results, peers, names, options.memory)
    if options.json:
        with open(options.json, "w") as file:
            json.dump({"speedups": speedups, "results": results}, file)
    ratios = [speedups[name] for name in names if name in suite.THROUGHPUT]
    if ratios and all(ratios):
        print(f"throughput: geometric mean {geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")
    return 0 if all(speedups.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
