"""Plans a server and, if it has a role, the peer of the other role that it needs."""

import importlib.util
import secrets
from dataclasses import replace
from pathlib import Path

from . import plain_layout, planner
from .model import config
from .options import Options
from .server import swaps
from .server.layout import Layout
from .server.plan import Plan

# Mooncake has no such settings: it lets anyone who reaches the machine write to the cards.
_NIXL_ON_LOOPBACK = {
    "SGLANG_DISAGGREGATION_NIXL_BACKEND": "UCX",
    "UCX_NET_DEVICES": "lo",
    "UCX_TLS": "tcp,self,sm,cuda_copy,cuda_ipc",
}


def plan(options: Options, folder: Path) -> tuple[Plan, Plan | None]:
    def make(whose: Options, name: str, beside: Layout | None = None) -> Plan:
        (folder / name).mkdir()
        return planner.make(whose, folder / name, beside=beside)

    alone = make(options, "alone")
    if not alone.role or options.node is not None:
        return alone, None
    given = replace(options, server=options.peer) if options.peer else None
    other = make(given, "peer-alone").layout if given else plain_layout.of_peer(alone)
    if alone.cards and not plain_layout.cards_hold(alone, alone.layout, other):
        alone.args.notes.append("It ran without its role, as these cards do not hold the model twice.")
        return alone, None
    ours = make(options, "checked", beside=other)
    theirs = make(given, "peer", beside=ours.layout) if given else plain_layout.peer(ours, folder / "peer")
    if given and _depth(ours) != _depth(theirs):
        # As when only one of them has a draft that reads certain layers.
        ours = make(replace(options, all_layers=True), "checked-whole", beside=other)
        theirs = make(replace(given, all_layers=True), "peer-whole", beside=ours.layout)
    _connect(ours, theirs)
    return ours, theirs


def _depth(plan: Plan) -> int:
    return config.layer_count(config.text_part(plan.model.config))


def _connect(ours: Plan, theirs: Plan) -> None:
    """The check carries the transfers itself, unless the real library can be kept on loopback."""
    is_nixl = ours.args.get("--disaggregation-transfer-backend") == "nixl"
    is_real = bool(ours.cards and is_nixl and importlib.util.find_spec("nixl"))
    key = "" if is_real else secrets.token_hex(16)
    for each in (ours, theirs):
        each.setup = replace(each.setup, pair_key=key)
        each.environment |= each.setup.to_environment() | (_NIXL_ON_LOOPBACK if is_real else {})
    if ours.cards and not is_real:
        ours.features.append(swaps.TRANSFER_LIBRARY)
