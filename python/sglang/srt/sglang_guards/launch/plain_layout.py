"""Plans a plain server of a checked one's model: a reference, or the other half of a pair."""

import copy
import re
from dataclasses import replace
from pathlib import Path

from .hooks import as_typed
from .model import stages
from .server import fitting, network
from .server.layout import Layout
from .server.plan import Plan

# What says which model it is, or picks a kernel that this card is known to run.
_KEPT = re.compile(
    r"--(model-(path|impl|loader-extra-config)|tokenizer-(path|mode)|skip-tokenizer-init|chat-template|revision"
    r"|trust-remote-code|load-format|json-model-override-args|decrypted-config-file|context-length|page-size"
    r"|dtype|.*-dtype|quantization.*|mm-feature-transport|enable-(fp32-lm-head|deterministic-inference|multimodal)"
    r"|watchdog-timeout|dist-timeout|disable-(radix-cache|flashinfer-autotune)|.*-backend)"
)
# Of those, what belongs to several ranks, or to a part that the plain server lacks.
_LEFT_OUT = re.compile(
    "speculative|a2a|deepep|dispatch|disaggregation|hicache|lora|allreduce|elastic|transfer|encoder|comm"
)
_FIXED = {
    "--cuda-graph-backend-decode": "disabled",
    "--cuda-graph-backend-prefill": "disabled",
    "--max-total-tokens": "65536",
    "--max-running-requests": "16",
    "--mem-fraction-static": "0.95",
}
_RECURRENT_STATES = "128"
# The rest of a card is for the cache, and for what every rank holds a copy of.
_SHARE_FOR_WEIGHTS = 0.8


def ranks_for(checked: Plan) -> int | None:
    """None if this machine's cards do not hold the model."""
    sizes = [size for size in range(1, len(checked.cards) + 1) if checked.layout.ranks % size == 0]
    has_own_cards = not checked.setup.shared_cards and checked.layout.nodes == 1
    # If it ran on these very cards, it fits them.
    return next(
        (size for size in sizes if cards_hold(checked, Layout(tp=size))),
        checked.layout.ranks if has_own_cards else None,
    )


def cards_hold(checked: Plan, *servers: Layout) -> bool:
    """Whether the first card has room for its part of the model's weights, for all of these at once."""
    need = checked.model.weight_bytes if not checked.setup.random_weights else 0
    shares = sum(each.replicas / min(each.ranks_per_node, len(checked.cards)) for each in servers)
    return need * shares <= _SHARE_FOR_WEIGHTS * min(card.memory_bytes for card in checked.cards)


def of_peer(checked: Plan) -> Layout:
    return Layout(tp=checked.layout.tp // checked.layout.attention_dp)


def peer(checked: Plan, folder: Path) -> Plan:
    """It has the same attention TP and the same draft, so that its cache has the same form."""
    role = "decode" if checked.setup.role == "prefill" else "prefill"
    same = checked.args.matching("^--(speculative-(?!moe)|disaggregation-transfer-backend|max-total-tokens)")
    same += checked.args.matching("lora")  # A request names its adapter to both.
    added = {flag: checked.args.options[flag] for flag in same} | {"--disaggregation-mode": [role]}
    ranks = of_peer(checked).tp
    shared = fitting.cards_to_share(of_peer(checked), 1, len(checked.cards)) if checked.cards else 0
    added |= {"--disable-custom-all-reduce": []} if shared else {}
    plain = plan(checked, ranks, folder, role, added)
    plain.setup = replace(plain.setup, shared_cards=shared)
    return plain


def plan(
    checked: Plan,
    ranks: int,
    folder: Path,
    role: str | None = None,
    added: dict[str, list[str]] | None = None,
) -> Plan:
    """It serves the very folder that `checked` does, cut alike."""
    args = copy.copy(checked.args)
    # An all-to-all's own runner takes no other input.
    runner = args.matching("^--moe-runner-backend$") if args.matching("^--moe-a2a-backend$") else []
    args.notes, args.options = (
        [],
        {
            flag: values
            for flag, values in checked.args.options.items()
            if _KEPT.fullmatch(flag) and not _LEFT_OUT.search(flag) and flag not in runner
        },
    )
    args.options |= {flag: [value] for flag, value in _FIXED.items()} | (added or {})
    if ranks > 1:
        # Whole experts: a model's shard of one may be too narrow for its quantisation.
        args.options |= {"--tp-size": [str(ranks)], "--ep-size": [str(ranks if checked.layout.ep > 1 else 1)]}
    if checked.model.is_recurrent:
        args.options["--max-mamba-cache-size"] = [_RECURRENT_STATES]
    network.confine(args, False, bool(checked.setup.simulated_gpu), has_peer=bool(role))
    (folder / "trace").mkdir(parents=True)
    setup = replace(checked.setup, trace_dir=str(folder / "trace"), shared_cards=0, regress=None, role=role)
    as_typed.submit(setup, [["--model-path", "MODEL"]])
    environment = checked.environment | setup.to_environment()
    environment.pop(stages.SETTING, None)
    return replace(checked, layout=args.layout(), nodes=[0], args=args, setup=setup, environment=environment)
