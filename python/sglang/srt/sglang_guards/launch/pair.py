"""Plans a server and, if it has a role, the peer of the other role that it needs."""

import secrets
from dataclasses import replace
from pathlib import Path

from . import plain_layout, planner
from .options import Options
from .server.plan import Plan


def plan(options: Options, folder: Path) -> tuple[Plan, Plan | None]:
    (ours_in := folder / "checked").mkdir()
    ours = planner.make(options, ours_in)
    if not ours.setup.role:
        return ours, None
    (theirs_in := folder / "peer").mkdir()
    if options.peer:
        theirs = planner.make(replace(options, server=options.peer), theirs_in, stages=ours.layout.pp)
        if theirs.layout.pp > ours.layout.pp:
            (ours_in := folder / "checked-again").mkdir()
            ours = planner.make(options, ours_in, stages=theirs.layout.pp)
    else:
        theirs = plain_layout.peer(ours, theirs_in)
    key = secrets.token_hex(16)
    for each in (ours, theirs):
        each.setup = replace(each.setup, pair_key=key)
        each.environment |= each.setup.to_environment()
    return ours, theirs
