"""Turns the user's command into one that can run here, noting each difference."""

import importlib.util
import os
from pathlib import Path

from packaging.version import Version

from ..common import gpus, releases, settings, versions
from ..common.errors import BadInput, CouldNotTell
from ..common.text import MASK, without_secrets
from ..deployment import deployment_files, secrets, typed_command
from ..deployment.server import Server
from ..patches import PATCHES, setting_errors
from ..sim.fetch import libraries
from . import adapters, model_folder, regress
from .hooks import as_typed
from .hooks.setup import Setup
from .model.model import Model
from .options import Options
from .server import (
    accepted_options,
    cards,
    corrections,
    fitting,
    network,
    open_values,
    patience,
    size_limits,
    swaps,
)
from .server.layout import Layout
from .server.plan import Plan
from .server.serve_args import ServeArgs

# The smallest layout in which ranks are both left idle and padded.
_DEFAULT_ARGS = ["--tp-size", "4", "--ep-size", "4", "--attn-dp-size", "2"]


def servers(options: Options) -> list[Server]:
    if options.sources:
        return deployment_files.from_files(options.sources, options.serve_args)
    return typed_command.from_words(options.serve_args or _DEFAULT_ARGS)


def sglang_for(options: Options, server: Server) -> Path:
    if options.sglang or not server.release:
        return releases.locate_or_newest(options.sglang)
    if Version(server.release) < Version(versions.OLDEST):
        raise BadInput(
            f"the image {server.image} has SGLang {server.release}, and the check takes {versions.OLDEST} or"
            " later: name one with --sglang"
        )
    return releases.locate(server.release)


def make(options: Options, folder: Path, for_memory: bool = False, beside: Layout | None = None) -> Plan:
    """`for_memory` plans a simulated server with every layer, and the pools that SGLang would choose.

    Only `beside` a peer does a server run in its role. Its model is then cut so that it suits both.
    """
    simulated = options.on == "sim"
    gpu_key = options.gpu or "h200"
    gpu = gpus.find(gpu_key).name
    (server,) = [options.server] if options.server else servers(options)
    root = sglang_for(options, server)
    try:
        args = ServeArgs(server, root, folder, options.added_args)
        corrected = _correct(args, server, options)
        typed = args.for_the_parser()
        model, layout = _read_command(args, corrected, options)
    except BadInput as error:
        # A refusal quotes the word that is wrong, which may be a key that has lost its flag.
        hidden = secrets.in_words([*server.args, *server.added], {}) | secrets.of_server(server, root)
        raise BadInput(without_secrets(str(error), hidden)) from None
    if server.image and not (options.sglang or server.release):
        args.notes.append(f"The image {server.image} names no SGLang release: choose one with --sglang.")
    meant = dict(args.options)
    args.drop("--checkpoint-engine-wait-weights-before-ready", why="no trainer is there to send them")
    if for_memory:
        layout = fitting.to_one_replica_on_one_node(args)
    nodes = list(range(layout.nodes)) if options.node is None else [options.node]
    environment = _environment(options, args, server)
    if simulated:
        shared_cards, real_cards = 0, []
        fitting.to_simulation(args, environment, keeps_pool=for_memory)
        substitutes = require_simulation(root)
    else:
        real_cards, substitutes = cards.visible(environment), []
        gpu, shared_cards = real_cards[0].name, fitting.cards_to_share(layout, len(nodes), len(real_cards))
        ranks_here = layout.ranks_per_node * len(nodes)
        if shared_cards:
            fitting.to_shared_cards(args, environment, ranks_here, shared_cards, model.is_recurrent)
        else:
            fitting.to_own_cards(args, environment)
            if beside:
                fitting.to_part_of_a_card(args, environment, model.is_recurrent, "a pair shares the cards")
    random_weights = not simulated and not model.has_weights
    draft = model_folder.choose_draft(model, args)
    of_the_model, cut = model_folder.features(model, draft, args), []
    if (simulated and not for_memory) or random_weights:
        cut = model_folder.cut(
            model, draft, args, environment, layout, options.all_layers, random_weights, beside
        )
    args.note_routine(*(f"Ran only {each}." for each in cut))
    args.note_routine(*(f"Ran the Python of {each}." for each in substitutes))
    plain_chat = model_folder.place(model, draft, args, root, folder, simulated)
    adapters.place(args, folder, has_weights=not (simulated or random_weights))
    role = _role(args)
    on_loopback = network.confine(args, options.node is not None, simulated, has_peer=bool(beside))
    environment["SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR"] = str(folder / "store")
    environment |= network.LOOPBACK_ONLY if on_loopback else {}

    (folder / "trace").mkdir()
    setup = Setup(
        sglang_root=str(root),
        trace_dir=str(folder / "trace"),
        simulated_gpu=gpu_key if simulated else None,
        simulated_cards=max(8, layout.ranks),
        shared_cards=shared_cards,
        random_weights=random_weights,
        on_loopback=on_loopback,
        regress=options.regress,
        tokenizer=args.get("--tokenizer-path") or str(folder / "model"),
        plain_chat=plain_chat,
        trace_every_launch=options.logs is not None,
        engram_tokens=model_folder.engram_tokens(model, args),
        fewer_graphs=simulated and not options.all_graphs,
        role=role if beside else None,
        counts_memory=for_memory,
        ranks_a_stage=layout.tp,
        architectures=model.architectures + (draft.architectures if draft else []),
    )
    environment |= setup.to_environment()
    as_typed.submit(setup, typed)
    unseen = swaps.of_options(meant, args.options) + swaps.of_settings(
        os.environ | args.environment, environment
    )
    unseen += of_the_model
    if swaps.WEIGHT_UPDATES in unseen or fitting.ADMIN_KEY in environment:
        fitting.with_an_admin_key(args, environment)
    if simulated and args.is_decode_server and not beside:
        unseen.append(swaps.TRANSFER)
    plan = Plan(root, gpu, model, layout, nodes, args, setup, environment, corrected, draft, real_cards)
    plan.features, plan.cut, plan.substitutes, plan.role = unseen, cut, substitutes, role
    return plan


def _role(args: ServeArgs) -> str | None:
    """None for a server that needs no peer."""
    role = args.get("--disaggregation-mode")
    return (
        role
        if role in ("prefill", "decode") and args.get("--disaggregation-transfer-backend") != "fake"
        else None
    )


def _read_command(
    args: ServeArgs, corrected: corrections.Corrected, options: Options
) -> tuple[Model, Layout]:
    root = args.root
    setting_errors.refuse(os.environ | args.environment)
    size_limits.enforce(args)
    model = model_folder.choose(options, args, root)
    corrected.changes.extend([*model.encoding_corrections(), *model.complete_quantization()])
    if options.exact and corrected.changes:
        raise corrected.refusal()
    layout = args.layout()
    layout.validate(model.config)
    if options.node is not None and options.node not in range(layout.nodes):
        raise BadInput(f"--node {options.node} is not below the command's --nnodes {layout.nodes}")
    args.respell_dp_attention()
    if not options.has_command:
        args.notes, args.routine_notes = [], []
    if options.regress:
        regress.validate(options.regress, root)
        args.notes.append(f"SGLang's own {options.regress} early-out was taken out, in memory (--regress).")
    _require("torch", "triton", "tilelang", "transformers", "fastapi")
    return model, layout


def _correct(args: ServeArgs, server: Server, options: Options) -> corrections.Corrected:
    root = args.root
    of_the_text = [*server.corrections, *open_values.settle(args, server)]
    corrected = corrections.apply(args)
    corrected.changes[:0] = of_the_text
    if not options.has_command:
        return corrections.Corrected([], "")
    unknown = corrections.name_unknown(corrections.unknown_flags(args), args.declared)
    if unknown and accepted_options.is_complete(root, os.environ | args.environment):
        raise BadInput(
            "; ".join([f"{versions.describe(root)} would refuse the command: {unknown}", *corrected.changes])
        )
    # SGLang would quote a mistyped key in its refusal, and so in its log.
    for flag in filter(secrets.is_key_flag, corrections.unknown_flags(args)):
        args.options[flag] = [MASK] * len(args.options[flag])
    args.drop("--dry-run", why="the check has to start the server")
    return corrected


def require_simulation(root: Path) -> list[str]:
    """Fetches the libraries that it runs. Names each that is not at its pinned version."""
    _require("torch", "cutlass", "pynvml")
    pinned = libraries.pins_or_nearest(root)
    libraries.transformers(pinned)
    return [
        f"{each.name} {each.version} for {each.pinned}"
        for each in libraries.kernel_libraries(pinned)
        if each.version != each.pinned
    ]


def _require(*modules: str) -> None:
    if missing := [name for name in modules if not importlib.util.find_spec(name)]:
        raise CouldNotTell(f"the check needs {', '.join(missing)}: install sglang-guards[sim]")


def keep_bytecode(environment: dict[str, str]) -> None:
    if environment.pop("PYTHONDONTWRITEBYTECODE", None):
        # Compiling SGLang anew in every process takes minutes. The user's folders still stay clean.
        environment.setdefault("PYTHONPYCACHEPREFIX", str(releases.cache_dir() / "bytecode"))


def _environment(options: Options, args: ServeArgs, server: Server) -> dict[str, str]:
    environment = {name: os.environ[name] for name in os.environ if name not in args.unset}
    environment |= open_values.settings_that_apply(args, server)
    keep_bytecode(environment)
    if options.stock:
        environment[settings.DISABLE] = "all"
    if options.only_patches is not None:
        environment[settings.DISABLE] = ",".join(
            each.name for each in PATCHES if each.name not in options.only_patches
        )
    # /health then only tells whether warmup is over.
    environment["SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION"] = "0"
    patience.lift_limits(args, environment)
    if environment.pop("SGLANG_ENABLE_CUDA_GRAPH_DEDUP", None):
        args.notes.append("Left out SGLANG_ENABLE_CUDA_GRAPH_DEDUP: such replays cannot be traced.")
    # As under the `sglang` script, the working directory is not searched for modules.
    return environment | {"PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"}
