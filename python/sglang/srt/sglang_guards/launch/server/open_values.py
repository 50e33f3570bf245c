"""Deals with what a deployment leaves open or keeps elsewhere: unknown values, paths, and Dynamo's flags."""

import os
import re

from ...common.errors import BadInput
from ...deployment import side_flags
from ...deployment.programs.launchers import DYNAMO
from ...deployment.server import Server
from .serve_args import ServeArgs

_PATH_FLAGS = r"^--(model-path|tokenizer-path|speculative-draft-model(-path)?|chat-template)$"
# Dynamo takes these out before it hands the rest to SGLang.
_DYNAMOS_OWN = (
    r"^--(no-)?(dyn-.*|endpoint(-types)?|namespace|migration-limit|(request|event)-plane|store-kv|connector"
    r"|discovery-backend|use-sglang-tokenizer|custom-jinja-template|dump-config-to|enable-local-indexer"
    r"|durable-kv-events|enable-rl|frontend-decoding|sglang-trace-level|embedding-transfer-mode)$"
)
_OF_ITS_MACHINE = re.compile(r"PATH|HOME|LD_\w+|PYTHON(PATH|HOME)|VIRTUAL_ENV")


def settle(args: ServeArgs, server: Server) -> list[str]:
    """Refuses what the verdict depends on, and leaves out the rest. Returns the corrections."""
    if DYNAMO in " ".join(server.launcher):
        args.drop(*args.matching(_DYNAMOS_OWN), why="they are Dynamo's, and the check runs SGLang alone")
    for key, cause in server.unknown.items():
        if (name := _still_open(key, args)) is None:
            continue
        if side_flags.matters(name):
            how = f"give {name} after --" if name.startswith("--") else "write its value"
            raise BadInput(
                f"{name or 'the model'} depends on {cause}, which only the running deployment can tell: {how}"
            )
        args.leave_out(name)
        args.notes.append(f"Left out {name}: it depends on {cause}, and the verdict does not depend on it.")
    corrections = []
    for key, variables in server.lacking.items():
        name = _still_open(key, args)
        if name is None:
            continue
        why = f"${' and $'.join(variables)} {'are' if variables[1:] else 'is'} not set"
        if not _is_empty(name, args):
            args.notes += [
                f"${each} is not set here, so it stands for nothing in the command." for each in variables
            ]
        elif side_flags.matters(name):
            raise BadInput(f"{name} has no value, as {why}")
        else:
            args.leave_out(name)
            corrections += [f"{name} is left out, as {why}"] * (args.lacks_value(name))
    _find_paths(args, server)
    return corrections


def _still_open(key: str, args: ServeArgs) -> str | None:
    """Its full name, unless the user has given it after `--`."""
    name = args.full_name(key) if key.startswith("--") else key
    return None if (name or "--model-path") in args.added else name


def _is_empty(name: str, args: ServeArgs) -> bool:
    if not name.startswith("--"):
        return args.environment.get(name) == ""
    return args.options.get(name) == [""] or args.lacks_value(name)


def _find_paths(args: ServeArgs, server: Server) -> None:
    for flag in set(args.matching(_PATH_FLAGS)) - args.added:
        written = " ".join(args.options[flag])
        found = written and server.files.locate(written)
        if found and os.path.realpath(found) != os.path.realpath(os.path.expanduser(written)):
            args.options[flag] = [str(found)]


def settings_that_apply(args: ServeArgs, server: Server) -> dict[str, str]:
    """Less those that name folders of another machine or container, which SGLang would create or miss."""
    in_container = server.files.mounts is not None

    def is_elsewhere(name: str, value: str) -> bool:
        if in_container:
            return value.startswith("/") or bool(_OF_ITS_MACHINE.fullmatch(name))
        return value.startswith("/") and ":" not in value and not os.path.exists(os.path.dirname(value))

    elsewhere = [name for name, value in args.environment.items() if is_elsewhere(name, value)]
    if elsewhere:
        args.notes.append(f"Left out {', '.join(elsewhere)}: those paths are not this machine's.")
    return {name: value for name, value in args.environment.items() if name not in elsewhere}
