"""The next run clears away what a killed one left, and never what a live one uses."""

import mmap
import os
import subprocess
import sys

import pytest
from sglang_guards.common import scratch
from sglang_guards.common.errors import CouldNotTell
from sglang_guards.launch.server import machine, shared_memory

HOLDER = """
import mmap, os, pathlib, sys
from sglang_guards.launch.server import shared_memory
shared_memory.FOLDER = folder = pathlib.Path(sys.argv[1])
with shared_memory.tracked(lambda: [os.getpid()]) as segments, (folder / "mapped").open("w+b") as file:
    file.truncate(1)
    held = mmap.mmap(file.fileno(), 1)
    for name in (f"sgl_shm_mq_{os.getpid()}_a", "someone-elses"):
        (folder / name).touch()
    segments.note()
    print(flush=True)
    sys.stdin.read()
"""


def test_shared_memory_of_a_killed_check(tmp_path, monkeypatch):
    monkeypatch.setattr(shared_memory, "FOLDER", tmp_path)
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], stdin=-1, stdout=-1) as check:
        check.stdout.readline()
        shared_memory.clear_abandoned()
        assert len(os.listdir(tmp_path)) == 4
        check.kill()
    shared_memory.clear_abandoned()
    assert os.listdir(tmp_path) == ["someone-elses"]


def test_a_segment_that_was_there_before_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(shared_memory, "FOLDER", tmp_path)
    (tmp_path / "earlier").write_bytes(b"x")
    with (
        (tmp_path / "earlier").open("r+b") as file,
        mmap.mmap(file.fileno(), 1),
        shared_memory.tracked(lambda: [os.getpid()]) as segments,
    ):
        segments.note()
    assert os.listdir(tmp_path) == ["earlier"]


def test_a_folder_that_is_not_ours_stays(tmp_path):
    (tmp_path / "sg-mine").mkdir()
    scratch.clear_abandoned("sg-", tmp_path)
    assert os.listdir(tmp_path) == ["sg-mine"]


def test_sockets_go_elsewhere_if_tmpdir_is_long(tmp_path, monkeypatch):
    (long := tmp_path / ("x" * 80)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(long))
    assert str(machine.folder_for_sockets()) == "/tmp"


@pytest.mark.parametrize(
    "error", ["PermissionError: [Errno 13] Permission denied: '/x'", "EOFError: marshal data too short"]
)
def test_the_systems_errors_are_no_fault(error):
    machine.raise_if_in_the_way(["RuntimeError: shapes differ"])
    with pytest.raises(CouldNotTell, match="this machine is in the way"):
        machine.raise_if_in_the_way([error])
