"""Counts the nodes of one server once, and replicas too."""

import re
from dataclasses import replace

from . import side_flags
from .server import Server, options

_SIZES = re.compile(r"--(tp|tp-size|tensor-parallel-size|nnodes|model|model-path)")


def distinct(servers: list[Server]) -> list[Server]:
    """Node 0 stands for a server, as it is the one that takes the requests."""
    heads = [server for server in servers if not _is_further_node(server)]
    kept: dict[str, Server] = {}
    for server in servers:
        is_further = _is_further_node(server)
        candidates = [head for head in heads if is_further and _shape(head) == _shape(server)]
        if not candidates:
            kept.setdefault(_identity(server), server)
    for node in (server for server in servers if _is_further_node(server)):
        fitting = {
            key: _differences(head, node) for key, head in kept.items() if _shape(head) == _shape(node)
        }
        key = min(fitting, key=lambda each: len(fitting[each]))
        if differing := fitting[key]:
            note = f"Its node at {node.source} differs in {', '.join(differing)}; node 0's command was used."
            kept[key] = replace(kept[key], notes=[*dict.fromkeys([*kept[key].notes, note])])
    return list(kept.values())


def _is_further_node(server: Server) -> bool:
    return (
        server.nodes > 1
        and re.fullmatch(r"[1-9]\d*", "".join(options(server.args).get("--node-rank", ()))) is not None
    )


def _shape(server: Server) -> object:
    return server.role, {flag: each for flag, each in options(server.args).items() if _SIZES.fullmatch(flag)}


def _settings(server: Server) -> dict[str, list[str]]:
    settings = {name: [value] for name, value in server.environment.items() if side_flags.matters(name)}
    for flag, values in options(server.args).items():
        # A port that is no number is a mistake that the check must get to see.
        is_mistyped = flag.endswith("port") and re.fullmatch(r"\d+[A-Za-z]\w*", "".join(values))
        if is_mistyped or not side_flags.PLACEMENT.fullmatch(flag):
            settings[flag] = values
    return settings


def _identity(server: Server) -> str:
    doubts = sorted(filter(side_flags.matters, server.unknown | server.lacking))
    config = server.files.text("".join(options(server.args).get("--config", ())))
    facts = (server.role, server.release, server.nodes, server.corrections, doubts, config)
    return repr((facts, sorted(_settings(server).items())))


def _differences(head: Server, node: Server) -> list[str]:
    ours, theirs = _settings(head), _settings(node)
    return [key for key in ours | theirs if ours.get(key) != theirs.get(key) and side_flags.matters(key)]
