"""What the plugin tells the user. It prints, since SGLang loads plugins before it sets up logging."""

from __future__ import annotations

import os
import sys

# Holds what a process has warned of, so that the processes it starts do not say it again.
_WARNED = "_SGLANG_GUARDS_WARNED"


def say(lines: list[str]) -> None:
    # One write, so that lines from several ranks do not mix.
    sys.stderr.write("".join(f"sglang-guards: {line}\n" for line in lines))
    sys.stderr.flush()


def warn_once(problem: str) -> None:
    warned = os.environ.get(_WARNED, "")
    if problem not in warned:
        os.environ[_WARNED] = f"{warned}{problem}\n"
        say([f"WARNING: {problem}"])
