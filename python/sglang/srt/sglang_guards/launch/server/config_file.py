"""Has the release's own reader turn a `--config` file into words."""

import json
import re
import subprocess
import sys
from pathlib import Path

import yaml

from ...common import inputs
from ...common.errors import BadInput, CouldNotTell
from ...deployment import yaml_text
from .accepted_options import Declared

_MOST_BYTES = 1 << 16
_READER = Path(__file__).with_name("config_reader.py")


def words(path: Path, sglang_root: Path, declared: Declared) -> list[str]:
    content = inputs.read(path, _MOST_BYTES, "a list of options")
    try:
        # SGLang's reader has no bound on what aliases stand for, and its errors quote lines.
        yaml_text.documents(content.decode(errors="replace"))
    except yaml.YAMLError as error:
        raise BadInput(f"cannot read --config {path}: {yaml_text.problem(error)}") from error
    switches = [flag for flag, name in declared.names.items() if declared.value_counts.get(name) == 0]
    command = [sys.executable, *map(str, (_READER, sglang_root, path)), *switches]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise CouldNotTell(f"cannot run SGLang's reader of --config files: {done.stderr.strip()[-200:]}")
    answer = json.loads(done.stdout)
    if "error" in answer:
        raise BadInput(f"SGLang refuses --config {path}: {answer['error']}")
    if re.search("[\0\ud800-\udfff]", "".join(answer["words"])):  # YAML can spell half a character.
        raise BadInput(f"--config {path} has a value that cannot be an argument")
    return list(answer["words"])
