"""The commands that start an SGLang server, and the record of one."""

import os
import re
from collections.abc import Sequence

import yaml

from ...common.errors import BadInput
from .. import images, yaml_text
from ..files import Files
from ..place import Place
from ..server import Role, Server, options

DYNAMO = "dynamo.sglang"
_MODULES = re.compile(r"sglang\.launch_server|dynamo\.sglang(\.worker)?")
MENTION = re.compile(r"(?<![\w.-])(sglang\s+serve|sglang[./]launch_server|dynamo\.sglang)(?![\w-])")
_PYTHON = re.compile(r"python[\d.]*")
_SHELLS_OWN = ("PWD", "OLDPWD", "SHLVL", "_")
# The check needs these to start any server, and its own settings hold wherever the server is deployed.
_ALWAYS_INHERITED = re.compile(r"PATH|HOME|LD_LIBRARY_PATH|SGLANG_GUARDS_\w+|SGLANG_HOST_IP")


def length_at_start(words: Sequence[str]) -> int:
    """How many words the launcher has, or 0 if there is none."""
    name = os.path.basename(words[0])
    if name == "sglang" and list(words[1:2]) == ["serve"]:
        return 2
    if words[0].endswith("sglang/launch_server.py") or re.fullmatch(f"-m({_MODULES.pattern})", name):
        return 1
    # The interpreter may have any name, or be one that a program gives.
    if name == "-m" and words[1:] and _MODULES.fullmatch(words[1]):
        return 2
    if _PYTHON.fullmatch(name):
        for at in range(1, min(len(words), 6)):
            if length := length_at_start(words[at:]):
                return at + length
    return 0


def server(launcher: Sequence[str], args: Sequence[str], place: Place) -> Server:
    environment = {
        name: value
        for name, value in place.environment.items()
        if place.given.get(name) != value and name not in _SHELLS_OWN
    }
    unset = [
        name
        for name in os.environ
        if name not in (*place.environment, *_SHELLS_OWN)
        and name.isidentifier()
        and (place.inherits or name.startswith("SGL"))
        and not _ALWAYS_INHERITED.fullmatch(name)
    ]
    interpreter = ["python3"] * (launcher[0].startswith("-") or launcher[0].endswith(".py"))
    nodes = "".join(options(args).get("--nnodes", ()))
    return Server(
        source=place.source,
        role=role(args, place.files),
        launcher=[*interpreter, *launcher],
        args=list(args),
        environment=environment,
        unset=unset,
        nodes=int(nodes) if re.fullmatch(r"[0-9]{1,6}", nodes) else place.nodes,
        image=place.image,
        release=images.release(place.image),
        files=place.files,
        corrections=list(place.corrections),
    )


def role(args: Sequence[str], files: Files) -> Role:
    given = options(args)
    modes = [values for flag, values in given.items() if flag.startswith("--disaggregation-m")]
    mode = "".join(modes[-1]) if modes else _mode_in_file("".join(given.get("--config", ())), files)
    return "prefill" if mode == "prefill" else "decode" if mode == "decode" else "both"


def _mode_in_file(path: str, files: Files) -> object:
    """What is wrong with the file is for SGLang's own reader to say."""
    try:
        (stored,) = yaml_text.documents(files.text(path) or "")
        return stored.get("disaggregation-mode") or stored.get("disaggregation_mode")
    except (BadInput, yaml.YAMLError, ValueError, AttributeError):
        return None
