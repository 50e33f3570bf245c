"""The servers as `check --list` prints them. The JSON is a contract: add fields, never change one."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ..common.text import without_secrets
from . import secrets
from .server import Server, by_flag


def to_json(servers: Sequence[Server], sglang_root: Path | None, hidden: Collection[str]) -> str:
    return json.dumps([_fields(server, sglang_root, hidden) for server in servers], indent=2)


def _fields(server: Server, sglang_root: Path | None, hidden: Collection[str]) -> dict[str, Any]:
    def clean(text: str) -> str:
        return without_secrets(text, hidden)

    words = [
        each
        for flag, group in by_flag([*server.args, *server.added])
        for each in secrets.show_words(flag, group)
    ]
    return {
        "role": server.role,
        "source": server.source,
        "launcher": server.launcher,
        "args": list(map(clean, words)),
        "environment": {
            name: value
            if value == server.unknown.get(name)
            else clean(secrets.show_setting(name, value, sglang_root))
            for name, value in server.environment.items()
        },
        "nodes": server.nodes,
        "image": server.image,
        "release": server.release,
        "unknown": server.unknown,
        "not_set": sorted({name for names in server.lacking.values() for name in names}),
        "corrections": server.corrections,
        "notes": list(map(clean, server.notes)),
    }
