"""Finds the servers that shell text starts, or says why it cannot be read."""

import contextlib
import re
from dataclasses import replace

from ...common.errors import BadInput
from .. import pasted, slurm
from ..place import Place
from ..server import Server
from .explorer import Explorer, Follow
from .run import Script, syntax_error
from .sandbox import OverLimit

# The kernel takes no longer argument, which is how bash gets the text.
_MOST_BYTES = 120_000
_MOST_DEPTH = 8


def servers(script: Script, place: Place, follow: Follow) -> list[Server]:
    if place.depth >= _MOST_DEPTH:
        raise BadInput(f"{place.source}: its shells are nested more than {_MOST_DEPTH} deep")
    if len(script.text.encode(errors="replace")) > _MOST_BYTES:
        raise BadInput(f"{place.source} is over {_MOST_BYTES} bytes, too long for shell text")
    place.require_time_left()
    place = replace(place, depth=place.depth + 1)
    text, corrections = pasted.clean_text(script.text)
    if not corrections:
        return _read(script, place, follow)
    corrected = replace(place, corrections=(*place.corrections, *corrections))
    found = _read(replace(script, text=text, file=None), corrected, follow)
    if not re.search("\r|^\ufeff|```", script.text):
        # What looked pasted may be only in a message, where bash takes it as it is.
        with contextlib.suppress(BadInput):
            as_it_is = _read(script, replace(place, remarks=[]), follow)
            if _commands(as_it_is) == _commands(found):
                return as_it_is
    return found


def _read(script: Script, place: Place, follow: Follow) -> list[Server]:
    try:
        if error := syntax_error(script):
            raise BadInput(f"bash cannot read {place.source}: {error}")
        return Explorer(script, slurm.job(script.text, place), follow).servers()
    except OverLimit as error:
        raise BadInput(f"{place.source} {error}") from error


def _commands(servers: list[Server]) -> list[tuple[list[str], dict[str, str]]]:
    return [(each.args, each.environment) for each in servers]
