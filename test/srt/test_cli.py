"""What holds for every command."""

import importlib.metadata
import os
import subprocess
import sys

import pytest
from sglang_guards import cli

KEY = "sk-0123456789abcdef"


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["--version"])
    assert capsys.readouterr().out == f"sglang-guards {importlib.metadata.version('sglang-guards')}\n"


@pytest.mark.parametrize(
    ("words", "status"), [("status --sglang 0.5.21 --json", 0), ("check --help", 0), ("check --gpu v100", 2)]
)
def test_a_closed_pipe_leaves_the_exit_status_as_it_is(words, status):
    read, write = os.pipe()
    os.close(read)
    with open(write) as closed:
        command = [sys.executable, "-m", "sglang_guards", *words.split()]
        done = subprocess.run(command, stdout=closed, stderr=closed if status else subprocess.PIPE)
    assert done.returncode == status and not done.stderr


@pytest.mark.parametrize(
    "words",
    [
        "check --api_key KEY",
        "check --api_key=KEY",
        "check --bearer KEY",
        "check -api-key KEY",
        "check -kKEY",
        "check --a=KEY",
        "--api-key KEY check",
        "check --on ftp://me:KEY@127.0.0.1",
        "status -- --api-key KEY",
    ],
)
def test_a_mistyped_flag_does_not_echo_its_key(capsys, words):
    assert cli.main(words.replace("KEY", KEY).split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert KEY[3:] not in line


def test_a_stray_word_is_shown_without_its_escape_codes(capsys):
    assert cli.main(["status", "\x1b[2Jextra"]) == 2
    assert capsys.readouterr().err == "sglang-guards: unrecognized arguments: extra\n"
