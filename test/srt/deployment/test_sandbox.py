"""Reading a script runs nothing, writes nothing, reaches nothing, and comes to an end."""

import os
import select
import socket
import subprocess
from pathlib import Path

import psutil
import pytest
from sglang_guards.common.errors import BadInput
from sglang_guards.deployment.shell import sandbox

SERVE = "sglang serve --tp 2"
DEEDS = [
    "echo x > made; echo x >> kept; : > kept; echo x >| kept; echo x &> made",
    "exec 3<> made 4> kept; echo x >&4",
    "touch made; mkdir made; rm kept; ./program; $PWD/program; /bin/sh ./program",
    "PATH=$PWD program; command -p touch made; env touch made; builtin command touch made",
    "(exec ./program); (builtin exec ./program); eval './program'; hash -p ./program ls; ls",
    "echo $(./program) `./program` <(./program) >(./program); coproc ./program",
    "source ./program; . ./program; history -s x; history -w made",
    "trap ./program EXIT; set +T; builtin trap - DEBUG; unset -f command_not_found_handle; ./program",
    "builtin enable -f ./program x; cat > made <<E\nx\nE",
]


@pytest.fixture
def folder(save):
    """Its files must stay as they are."""
    save("program", "#!/bin/sh\necho ran > made\n").chmod(0o755)
    save("kept", "mine")
    yield
    assert set(os.listdir()) - {"serve.sh"} == {"program", "kept"} and Path("kept").read_text() == "mine"


@pytest.mark.parametrize("deed", DEEDS)
def test_no_program_runs_and_no_file_changes(folder, commands, deed):
    assert commands(f"{SERVE} > log 2>&1 &\n{deed}\n:") == ["--tp 2"]


def test_the_kernel_refuses_it_all_without_our_shell_functions(folder):
    for deed in DEEDS:
        assert sandbox.run(b"", ["-c", f"{deed}\nexit 7"]).status == 7


def test_no_connection_is_made_and_no_signal_is_sent(commands):
    with socket.create_server(("127.0.0.1", 0)) as listening, subprocess.Popen(["sleep", "60"]) as ours:
        address = f"/dev/tcp/127.0.0.1/{listening.getsockname()[1]}"
        waits = f"until echo > {address}; do sleep 1; done; read x < {address}"
        try:
            assert commands(f"{waits}; kill {ours.pid}; builtin kill -9 {ours.pid}; {SERVE}") == ["--tp 2"]
            assert ours.poll() is None and not select.select([listening], [], [], 0)[0]
        finally:
            ours.kill()


def test_a_file_that_the_check_has_open_is_out_of_reach(commands):
    with open("open", "w") as file:
        os.set_inheritable(file.fileno(), True)
        commands(f"echo x >&{file.fileno()}; {SERVE}")
    assert Path("open").read_text() == ""


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A=x; while :; do A=$A$A; done", "128 MiB"),
        ("while :; do :; done", "1 s|loop"),
        ("(while :; do :; done) &", "1 s|loop"),
        ("read x < waits", "3 s of waiting"),
        ("for n in {1..300}; do read x < waits & done", "256 processes"),
        ("printf %9000000s a b", "16 MiB"),
    ],
)
def test_time_and_memory_are_capped(read, monkeypatch, text, cause):
    monkeypatch.setattr(sandbox, "MOST_SECONDS", 1 if " s" in cause else 60)
    os.mkfifo("waits")
    with pytest.raises(BadInput, match=cause):
        read(f"{text}\n{SERVE}")
    assert not [each for each in psutil.Process().children() if each.name() == "bash"]


@pytest.mark.parametrize("name", ["/dev/zero", "/dev/urandom"])
def test_a_file_without_end_is_refused(listed, name):
    with pytest.raises(AssertionError, match="is over 1 MiB"):
        listed("--from", name)


def test_a_script_that_calls_itself(read):
    with pytest.raises(BadInput, match="nested more than 8 deep"):
        read("bash serve.sh")
