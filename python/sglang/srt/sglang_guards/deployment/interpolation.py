"""Compose's `${NAME:-default}`, which is not a shell's: nothing is split, run or unquoted."""

import re
from collections.abc import Mapping

from ..common.errors import BadInput

_START = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?:\}|(:?[-?+])))")
_BRACE = re.compile("[{}]")
_MOST_CHARACTERS = 1 << 20


def interpolate(text: str, variables: Mapping[str, str], unset: set[str]) -> str:
    """Adds to `unset` the variables that have neither a value nor a default."""
    done, at = "", 0
    while found := _START.search(text, at):
        if len(done) > _MOST_CHARACTERS:
            raise BadInput(f"a value grows to over {_MOST_CHARACTERS} characters")
        done, at = done + text[at : found.start()], found.end()
        dollar, name, operator = found[1], found[2] or found[3], found[4]
        if dollar or not operator:
            unset |= set() if dollar or name in variables else {name}
            done += dollar or variables.get(name, "")
            continue
        end = _closing_brace(text, at)
        other, at = text[at:end], end + 1
        is_set = bool(variables.get(name)) if operator.startswith(":") else name in variables
        if operator.endswith("?") and not is_set:
            raise BadInput(f"the variable {name} is not set: {other}")
        takes_other = is_set == operator.endswith("+")
        own = variables[name] if is_set else ""
        done += interpolate(other, variables, unset) if takes_other else own
    return done + text[at:]


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise BadInput("a `${` is never closed")
