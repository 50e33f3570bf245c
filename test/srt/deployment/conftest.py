import json
import textwrap
from pathlib import Path

import pytest
from sglang_guards import cli
from sglang_guards.deployment import deployment_files


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def save():
    def write(name, text):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(textwrap.dedent(text).lstrip("\n").encode())
        return Path(name)

    return write


@pytest.fixture
def read(save):
    """The servers in a file with this text."""
    return lambda text, name="serve.sh", added=(): deployment_files.from_files([save(name, text)], added)


@pytest.fixture
def commands(read):
    """Each server's arguments, as one line."""
    return lambda text, name="serve.sh": [" ".join(server.args) for server in read(text, name)]


@pytest.fixture
def listed(capsys):
    def run(*words):
        status = cli.main(["check", "--list", *map(str, words)])
        out, err = capsys.readouterr()
        assert status == 0, err
        return json.loads(out)

    return run
