"""No old result survives a new run, and no new one is lost."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest

not_as_root = pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")


@pytest.fixture
def old(live_server, run, tmp_path, monkeypatch):
    """The options of a run that passed, whose files lie in the working directory."""
    monkeypatch.chdir(tmp_path)
    options = ["--report", "r.json", "--junit=j.xml", "--mark", "m.md"]
    assert run("--on", live_server(), *options)[0] == 0 and len(os.listdir()) == 3
    return options


@pytest.mark.parametrize(
    "words",
    ["--gpu v100", "--timeout soon", "--no-such", "--on nowhere", "--preset", "--gpu v100 -- --model ."],
)
def test_a_refusal_leaves_no_old_result(old, run, words):
    assert run(*old, "--sglang", "0.5.21", *words.split())[0] == 2
    assert os.listdir() == []


@pytest.mark.parametrize("more", [[], ["--typo"]])
@pytest.mark.parametrize(
    ("option", "name", "text"),
    [
        ("--markdown", "notes.md", "## PASS on the first try\n"),
        ("--report", "config.json", '{"format": 1}'),
        ("--junit", "junit.xml", '<testsuites><testsuite name="pytest"/></testsuites>'),
        ("--logs", "trace.tar.gz", "a profile"),
    ],
)
def test_a_users_file_is_never_destroyed(run, tmp_path, more, option, name, text):
    (file := tmp_path / name).write_text(text)
    status, _, err = run(option, tmp_path if option == "--logs" else file, *more)
    assert (status, file.read_text()) == (2, text)
    assert ("--typo" if more else "not the result of an earlier check") in err


def test_a_result_with_the_users_notes_or_to_replay_stays(old, run):
    Path("m.md").write_text(Path("m.md").read_text() + "My notes\n")
    assert run(*old, "--replay", "r.json")[0] == 2
    assert sorted(os.listdir()) == ["m.md", "r.json"]


@not_as_root
@pytest.mark.parametrize("option", ["--logs", "--report", "--junit", "--markdown"])
def test_what_is_read_only_is_refused_at_once(run, tmp_path, option):
    path = tmp_path / "kept"
    (path.mkdir if option == "--logs" else path.touch)(0o555)
    status, _, err = run(option, path)
    (line,) = err.splitlines()
    assert status == 2 and line.endswith(f"{path}: Permission denied") and path.exists()


def test_a_result_that_cannot_be_written_is_kept_elsewhere(live_server, run, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (folder := tmp_path / "gone").mkdir()
    url = live_server(model_info=lambda request: shutil.rmtree(folder) or {})
    status, out, err = run("--on", url, "--report", folder / "r.json", "--junit", tmp_path / "j.xml")
    (kept,) = tmp_path.glob("*/r.json")
    assert status == 0 and out.startswith("PASS") and (tmp_path / "j.xml").exists()
    assert json.loads(kept.read_text())["verdict"] == "pass"
    assert err.endswith(f"could not write {folder}/r.json (No such file or directory); see {kept} instead\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_reports_what_it_finished(old, live_server, number):
    reached, over = threading.Event(), threading.Event()
    url = live_server(stream=lambda request: reached.set() or over.wait())
    check = subprocess.Popen(
        [sys.executable, "-m", "sglang_guards", "check", "--on", url, *old],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert reached.wait(120)
    check.send_signal(number)
    out, _ = check.communicate()
    over.set()
    if number == signal.SIGKILL:
        assert os.listdir() == []
        return
    report = json.loads(Path("r.json").read_text())
    assert check.returncode == 128 + number and out.startswith("UNKNOWN") and number.name in out
    assert report["finished"] == ["noise", "lone-odd", "lone-even", "uneven", "edges", "scored"]
    assert [case.get("name") for case in ElementTree.parse("j.xml").findall(".//testcase[error]")] == [
        "mixed"
    ]
    assert "6 scenarios finished" in Path("m.md").read_text()
