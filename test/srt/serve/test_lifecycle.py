"""The check stays on loopback, and nothing of it outlives it."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

ARGS = [
    "--sglang",
    "0.5.20",
    "--preset",
    "qwen3-30b-a3b",
    "--",
    "--tp",
    "2",
    "--attn-dp-size",
    "2",
    "--host",
    "0.0.0.0",
]


def marked(mark):
    """The live processes that run in this folder."""
    found = []
    for process in psutil.process_iter():
        try:
            if process.cwd() == str(mark) and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
        except psutil.Error:
            pass
    return found


def start(folder, *options):
    command = [sys.executable, "-m", "sglang_guards", "check", *options, *ARGS]
    environment = os.environ | {"TMPDIR": str(folder)}
    return subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test runner in the background passes on an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("run")  # Short, as socket paths go below it.


def test_it_listens_on_loopback_only_and_ctrl_c_ends_everything(folder, tmp_path):
    check = start(folder, "--report", tmp_path / "report.json")
    assert any("lone-even" in line for line in check.stderr)
    sockets = [socket for process in marked(folder) for socket in process.net_connections("inet")]
    check.send_signal(signal.SIGINT)
    assert check.wait() == 130
    assert sum(socket.status == psutil.CONN_LISTEN for socket in sockets) > 3
    assert {socket.laddr.ip.removeprefix("::ffff:") for socket in sockets} <= {"127.0.0.1", "::1"}
    assert marked(folder) == []
    assert list(folder.iterdir()) == []
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["verdict"], report["finished"][0]) == ("unknown", "lone-odd")
    assert "prefill" in report["ranks"]["1"]["lone-odd"]


def test_a_timeout_is_unknown_and_ends_everything(folder):
    check = start(folder, "--timeout", "1")
    out, _ = check.communicate()
    assert check.returncode == 3
    assert out.startswith("UNKNOWN on simulated") and "Unknown (timeout)" in out
    assert marked(folder) == []


@pytest.mark.parametrize("number", [pytest.param(signal.SIGTERM, marks=pytest.mark.long), signal.SIGKILL])
def test_the_server_does_not_outlive_a_killed_check(folder, number):
    check = start(folder)
    wait_for(lambda: len(marked(folder)) > 1)
    check.send_signal(number)
    assert check.wait() != 0
    wait_for(lambda: not marked(folder))
