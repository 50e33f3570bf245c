"""From the servers that were found to the list that the check takes."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ..common.errors import BadInput
from . import grouping, pasted, unknowns
from .place import Place
from .programs import launchers
from .server import Server, by_flag, values_of

_MOST_SERVERS = 64
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


def no_server(place: Place) -> BadInput:
    wanted = "`sglang serve`, `python -m sglang.launch_server` or `python -m dynamo.sglang`"
    return BadInput(
        " ".join([f"{place.source} starts no SGLang server: it runs no {wanted}.", *place.remarks[:3]])
    )


def leading_settings(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    settings, rest = {}, list(words)
    while rest and (assignment := _ASSIGNMENT.fullmatch(rest[0])):
        if flag := re.search(r"\s(--[\w-]+)", assignment[2]):
            raise BadInput(
                f"{flag[1]} is inside the value of {assignment[1]}: quote all of the command or none"
            )
        settings[assignment[1]] = assignment[2]
        del rest[0]
    return settings, rest


def finished_servers(servers: list[Server], added: Sequence[str]) -> list[Server]:
    words, corrections = pasted.clean_words(added)
    settings, words = leading_settings(words)
    finished = []
    for server in grouping.distinct(list(map(_revealed, servers))):
        finished.append(
            replace(
                server,
                role=launchers.role([*server.args, *words], server.files),
                added=words,
                environment=server.environment | settings,
                unknown={key: cause for key, cause in server.unknown.items() if key not in settings},
                lacking={key: names for key, names in server.lacking.items() if key not in settings},
                corrections=list(dict.fromkeys([*server.corrections, *corrections])),
            )
        )
    if len(finished) > _MOST_SERVERS:
        raise BadInput(f"that makes {len(finished)} different servers, and the check takes {_MOST_SERVERS}")
    return finished


def _revealed(server: Server) -> Server:
    """With names in place of markers, also where a value was only worked out from one."""
    unknown, args, environment = dict[str, str](), list[str](), dict[str, str]()
    for flag, words in by_flag(server.args):
        cause, values = server.unknown.get(flag, ""), values_of(flag, words)
        unknown.pop(flag, None)
        if markers := unknowns.markers_in(" ".join(words)):
            unknown[unknowns.revealed(flag)] = unknowns.revealed(markers[0])
        elif cause.startswith("$") and len(values) == 1 and flag:
            words = [flag, cause]
        args += map(unknowns.revealed, words)
    for name, value in server.environment.items():
        if markers := unknowns.markers_in(f"{name} {value}"):
            unknown[unknowns.revealed(name)] = unknowns.revealed(markers[0])
        environment[unknowns.revealed(name)] = unknowns.revealed(value)
    if any("\0" in text for text in (*args, *environment, *environment.values())):
        raise BadInput(f"{server.source}: no argument or setting can hold a NUL character")
    return replace(
        server,
        source=unknowns.revealed(server.source),
        launcher=list(map(unknowns.revealed, server.launcher)),
        args=args,
        environment=environment,
        image=server.image and unknowns.revealed(server.image),
        unknown={unknowns.revealed(key): cause for key, cause in server.unknown.items()} | unknown,
    )
