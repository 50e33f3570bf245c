"""Refuses a script that does not get to start a server as its writer meant."""

import os
import re
from collections.abc import Callable

from ...common.errors import BadInput
from ...common.text import MASK
from ..place import Place
from ..programs.launchers import MENTION
from ..server import Server, options
from .run import ProgramCall, Run, Script

_NO_HERE_DOCUMENTS = "cannot create temp file for here-document"
_ONLY_TALK = re.compile(r"\s*(#|echo\b|printf\b)|.*\b(pkill|pgrep|grep)\b")
_FLAG = re.compile(r"--?[A-Za-z][\w-]*")


def refuse_cut_commands(result: Run, servers_of: Callable[[ProgramCall], list[Server]], place: Place) -> None:
    """Bash takes a flag at the start of a line for a program, so the server starts without it."""
    for before, call in zip([None, *result.calls], result.calls, strict=False):
        flag = _FLAG.match(call.words[0])
        if flag and (MENTION.search(" ".join(call.words)) or (before and servers_of(before))):
            raise BadInput(
                f"{place.source}, line {call.step.line}: bash takes {flag[0]} for a new command. A comment, a"
                " blank line or a missing backslash ends the command before it, or a variable is empty"
            )


def refuse_early_end(result: Run, script: Script, servers: list[Server], place: Place) -> None:
    """Where it ends in failure and names a server that was not found, that one would go unchecked."""
    if not result.status:
        return
    named = lines_with_servers(script)
    ending = f"ends on line {result.last_line} with status {result.status}{_last_words(result)}"
    if len(named) > len({server.source for server in servers}) and (
        not servers or named[-1] > result.last_line
    ):
        wants_arguments = place.depth == 1 and not script.arguments and re.search(r"\$\{?[1#]", script.text)
        hint = "; give a script its arguments as `check -- bash FILE ARGUMENTS`" if wants_arguments else ""
        raise BadInput(f"{place.source} {ending}{hint}")
    if not servers or _NO_HERE_DOCUMENTS in result.output:
        place.remark(f"it {ending}")


def lines_with_servers(script: Script) -> list[int]:
    lines = enumerate(script.text.split("\n"), 1)
    return [number for number, line in lines if MENTION.search(line) and not _ONLY_TALK.match(line)]


def rewritten_config(server: Server, script: Script) -> dict[str, str]:
    """A --config file that the script would first write or edit is not the one that is here."""
    path = "".join(options(server.args).get("--config", ()))
    writes = rf"(>|\b(sed|yq) +-i.*|\b(tee|cp|mv) .*) *\S*{re.escape(os.path.basename(path))}"
    is_rewritten = path and server.files.written(path) is None and re.search(writes, script.text)
    return {"--config": "what the script writes into it"} if is_rewritten else {}


def _last_words(result: Run) -> str:
    line = result.output.strip().rpartition("\n")[2]
    if line.startswith("+"):  # From `set -x`.
        return ""
    line = re.sub(r"^.*?: line \d+: ", "", line)
    # The script may have printed a key.
    for value in sorted(result.variables.values(), key=len, reverse=True):
        line = line.replace(value, MASK) if len(value) >= 7 else line
    return f": {line:.200}" if line else ""
