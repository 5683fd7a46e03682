"""Check the CUDA backend on real hardware: its results, its memory accesses, and its speed.

    python benchmarks/gpu_check.py [STEP ...] [--logs DIRECTORY] [--jobs N] [--timeout SECONDS]

The checks (selftest, tests, memcheck, racecheck, synccheck) run concurrently. The benchmarks (bandwidth,
operations, peers, peers16, applications, transforms, science, networks, tensor_cores) follow one at a time.
By default all steps run. They need the cuda, test and bench extras, JAX for CUDA, nvmath-python, and
compute-sanitizer on the PATH. Each step writes a log, the last lines printed are a summary, and the exit
status is 0 if all steps passed.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
RUN_SUITE = [sys.executable, "benchmarks/run.py", "--backend=cuda"]
BENCHMARKS = {
    "bandwidth": [sys.executable, "benchmarks/gpu_bandwidth.py"],
    "operations": [sys.executable, "benchmarks/gpu_operations.py"],
    "peers": [*RUN_SUITE, "kernel_suite"],
    "peers16": [*RUN_SUITE, "kernel_suite", "--scale=16"],
    "applications": [*RUN_SUITE, "application_suite"],
    **{suite: [*RUN_SUITE, suite] for suite in ("transforms", "science", "networks")},
    "tensor_cores": ["env", "JITARRAYS_TENSOR_CORES=1", *RUN_SUITE, "networks", "half*"],
}
KERNEL_TESTS = ["launch", "library_calls", "graphs", "array_loops", "tensor_cores", "like_the_cpu"]


class StepResult(NamedTuple):
    status: str
    seconds: float
    last_line: str


def get_check_commands(job_count):
    pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "--durations=10"]
    kernel_tests = [f"tests/codegen/cuda/test_{name}.py" for name in KERNEL_TESTS]
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no", "--print-limit=20"]
    sanitized_tests = [*pytest, f"-n{max(job_count // 4, 1)}", *kernel_tests]
    return {
        "selftest": [sys.executable, "-m", "jitarrays", "selftest"],
        "tests": [*pytest, f"-n{job_count}", "--dist=worksteal", "-k", "cuda and not mock_cuda"],
        **{
            tool: [*sanitizer, f"--tool={tool}", *sanitized_tests]
            for tool in ("memcheck", "racecheck", "synccheck")
        },
    }


def run_step(command, log_path, timeout):
    """Run `command` with its output in `log_path`. After `timeout` seconds, kill its process group."""
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    start = time.perf_counter()
    with log_path.open("w") as log:
        try:
            process = subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=log, stderr=log, process_group=0
            )
        except FileNotFoundError:
            return StepResult("FAILED", 0, f"{command[0]} is not on the PATH")
        try:
            status = "FAILED" if process.wait(timeout) else "passed"
        except subprocess.TimeoutExpired:
            status = "TIMEOUT"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    last_line = log_path.read_text(errors="replace").rstrip().rpartition("\n")[2]
    return StepResult(status, time.perf_counter() - start, last_line[:120])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("steps", nargs="*", metavar="STEP")
    parser.add_argument("--logs", type=Path, help="the log directory (default: a new temporary one)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="the number of test processes")
    parser.add_argument("--timeout", type=float, default=1800, help="in seconds, for each step")
    options = parser.parse_args()
    checks = get_check_commands(options.jobs)
    commands = checks | BENCHMARKS
    names = options.steps or list(commands)
    if unknown := set(names) - set(commands):
        parser.error(f"there is no step {unknown.pop()!r}; the steps are {', '.join(commands)}")
    probe = [sys.executable, "-c", "import jitarrays as dr; dr.cuda.Float(1)"]
    if (result := subprocess.run(probe, cwd=ROOT, capture_output=True, text=True)).returncode:
        return result.stderr.splitlines()[-1]  # the reason why there is no usable GPU
    log_directory = options.logs or Path(tempfile.mkdtemp(prefix="gpu-check-"))
    log_directory.mkdir(parents=True, exist_ok=True)
    print(f"Writing logs to {log_directory}", flush=True)

    def run_named_step(name):
        return name, run_step(commands[name], log_directory / f"{name}.log", options.timeout)

    with ThreadPoolExecutor(len(checks)) as executor:
        results = dict(executor.map(run_named_step, [name for name in names if name in checks]))
    results |= dict(map(run_named_step, [name for name in names if name in BENCHMARKS]))
    for name, (status, seconds, last_line) in results.items():
        print(f"{name:14}{status:8}{seconds:5.0f} s  {last_line}")
    return 0 if all(result.status == "passed" for result in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
