"""The kernel caches, on disk and in memory."""

import errno
import os
import subprocess
import sys
import weakref
from pathlib import Path

import pytest

from benchmarks.accuracy import compiling_for, list_available_processors
from codegen.ir.memoization import Recent
from codegen.runtime import cache, evaluate, steps
from tests.codegen.support import assert_matches_reference, draw_integers


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("JITARRAYS_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


@pytest.fixture
def run(launches):
    """Runs a kernel as a new process would, and says whether it came from disk."""

    def run(factor=3):
        evaluate.clear_plans()
        assert_matches_reference(draw_integers(99) * factor)
        return launches[-1].executable.from_disk

    return run


def test_a_kernel_is_compiled_once_into_a_private_directory(directory, run):
    assert [run(), run()] == [False, True]
    assert directory.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: data[::-1],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
    ],
    ids=["empty", "truncated", "zeroed", "garbage", "one bit"],
)
def test_a_damaged_file_is_replaced(directory, run, damage):
    run()
    (path,) = directory.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [run(), run()] == [False, True]


def test_another_kernels_file_is_not_taken_for_this_one(directory, run):
    run(3), run(5)
    first, second = directory.iterdir()
    first.write_bytes(second.read_bytes())
    assert sorted([run(3), run(5)]) == [False, True]


def test_each_processor_has_its_own_code(directory, run):
    for expected in False, True:
        for processor in list_available_processors():
            with compiling_for(processor):
                assert run() is expected


def test_a_directory_that_others_can_write_to_is_not_used(directory, run):
    run()
    directory.chmod(0o777)
    assert not run()


def test_a_home_that_cannot_exist(tmp_path, monkeypatch, run):
    (tmp_path / "file").touch()
    for name in "JITARRAYS_CACHE_DIR", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "file" / "home"))
    assert [run(), run()] == [False, False]


def test_a_read_only_disk_still_serves_what_it_has(directory, monkeypatch, run):
    def refuse(*args):
        raise OSError(errno.EROFS, "Read-only file system")

    run(3)
    monkeypatch.setattr(Path, "write_bytes", refuse)  # permissions would not stop the superuser
    monkeypatch.setattr(os, "utime", refuse)
    assert [run(3), run(5), run(5)] == [True, False, False]


_PROGRAM = """
from codegen.ir.node import index
from codegen.llvm.backend import CPU
from codegen.runtime.evaluate import evaluate
for factor in range(2, 22):
    evaluate([x := index(9) * factor], CPU)
    assert CPU.read_element(x.buffer, 8) == 8 * factor
"""


def test_two_processes_fill_it_at_once(directory):
    root = Path(cache.__file__).parents[2]
    children = [subprocess.Popen([sys.executable, "-c", _PROGRAM], cwd=root) for _ in range(2)]
    assert [child.wait(120) for child in children] == [0, 0]
    assert [cache.load(path.name) is not None for path in directory.iterdir()] == [True] * 20


def test_the_oldest_files_make_room(directory, monkeypatch):
    monkeypatch.setattr(cache, "DISK_LIMIT", 3500)
    for age, name in enumerate(["01", "02", "03", "04"]):
        cache.save(name, bytes(1000))
        os.utime(directory / name, (age, age))
    cache.load("01")
    cache.save("00", bytes(1000))
    assert sorted(path.name for path in directory.iterdir()) == ["00", "01", "04"]


def test_the_least_recently_used_entries_make_room():
    recent = Recent(limit=3)
    for key in "abc":
        recent.put(key, key, 1)
    recent.get("a")
    recent.put("d", "d", 2)
    assert [recent.get(key) for key in "abcd"] == ["a", None, None, "d"]


def test_keys_with_one_hash_are_told_apart():
    recent = Recent(limit=3)
    recent.put(-1, "value", 1)
    assert hash(-1) == hash(-2)
    assert recent.get(-2) is None


def test_kernels_that_make_room_are_unloaded(monkeypatch, launches):
    monkeypatch.setattr(steps, "executables", Recent(limit=500))
    monkeypatch.setattr(evaluate, "_plans", Recent(limit=500))
    loaded = []
    for factor in range(2, 30):
        assert_matches_reference(draw_integers(9) * factor)
        loaded.append(weakref.ref(launches.pop().executable))
    assert 0 < sum(ref() is not None for ref in loaded) <= 5
