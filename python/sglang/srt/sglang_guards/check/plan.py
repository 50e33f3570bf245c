"""Turns the user's command into one that can run here, noting each difference."""

import importlib.util
import os
import re
from dataclasses import dataclass
from pathlib import Path

from .. import gpus, releases, settings
from ..errors import BadInput, CouldNotTell
from ..graphs import setting as graph_setting
from ..patching import support
from . import cards, depth, fitting, network, regress, tables, tokenizer
from .inside.setup import Setup
from .layout import Layout
from .model import Model
from .options import Options
from .serve_args import ServeArgs

# The smallest layout in which ranks are both left idle and padded.
_DEFAULT_ARGS = ["--tp-size", "4", "--ep-size", "4", "--attn-dp-size", "2"]


@dataclass
class Plan:
    root: Path
    gpu: str
    model: Model
    layout: Layout
    nodes: list[int]  # Those to start here.
    args: ServeArgs
    setup: Setup
    environment: dict[str, str]

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.args.get('--port')}"


def make(options: Options, folder: Path) -> Plan:
    simulated = options.on == "sim"
    gpu = gpus.find(options.gpu or "h200").name
    root = releases.locate_or_newest(options.sglang)
    args = ServeArgs(options.serve_args or _DEFAULT_ARGS, root)
    if mistakes := settings.read(os.environ | args.environment).mistakes:
        raise BadInput(mistakes[0])
    try:
        graph_setting.wish(os.environ | args.environment)
    except ValueError as error:
        raise BadInput(str(error)) from None
    model = _choose_model(options, args, root)
    layout = args.layout()
    layout.validate(model.config)
    if options.node is not None and options.node not in range(layout.nodes):
        raise BadInput(f"--node {options.node} is not below the command's --nnodes {layout.nodes}")
    if options.regress:
        regress.validate(options.regress, root)
    _require("torch", "triton", "tilelang", "transformers", "fastapi")
    args.respell_dp_attention()
    if not options.serve_args:
        args.notes.clear()

    if options.regress:
        args.notes.append(f"SGLang's own {options.regress} early-out was taken out, in memory (--regress).")

    nodes = list(range(layout.nodes)) if options.node is None else [options.node]
    environment = _environment(options, args)
    shared_cards = 0
    if simulated:
        environment |= fitting.to_simulation(args)
    else:
        names = cards.names(environment)
        gpu, ranks_here = names[0], layout.ranks * len(nodes) // layout.nodes
        # Each node numbers its cards from 0.
        if len(names) < ranks_here or len(nodes) > 1:
            shared_cards = min(len(names), layout.ranks // layout.nodes)
            environment |= fitting.to_shared_cards(args, ranks_here, shared_cards, model.is_recurrent)
        elif fitting.runs_eagerly(args):
            # Otherwise a kernel's error comes up at some later line. On a shared card it is far too slow.
            environment.setdefault("CUDA_LAUNCH_BLOCKING", "1")
    random_weights = not simulated and not model.has_weights
    if simulated or random_weights:
        _cut(model, args, layout, options.all_layers, random_weights)
    plain_chat = _place_model(model, args, root, folder)
    on_loopback = network.confine(args, one_of_several_nodes=options.node is not None, simulated=simulated)
    environment |= network.LOOPBACK_ONLY if on_loopback else {}

    (folder / "trace").mkdir()
    setup = Setup(
        sglang_root=str(root),
        trace_dir=str(folder / "trace"),
        simulated_gpu=options.gpu or "h200" if simulated else None,
        simulated_cards=max(8, layout.ranks),
        shared_cards=shared_cards,
        random_weights=random_weights,
        on_loopback=on_loopback,
        regress=options.regress,
        tokenizer=args.get("--tokenizer-path") or str(folder / "model"),
        plain_chat=plain_chat,
        fewer_graphs=simulated and not options.all_graphs,
        # SGLang serves V4.1 with V4's class.
        architectures=[name.replace("DeepseekV41", "DeepseekV4") for name in model.config["architectures"]],
    )
    return Plan(root, gpu, model, layout, nodes, args, setup, environment | setup.to_environment())


def _require(*modules: str) -> None:
    if missing := [name for name in modules if not importlib.util.find_spec(name)]:
        raise CouldNotTell(f"the check needs {', '.join(missing)}: install sglang-guards[sim]")


def _choose_model(options: Options, args: ServeArgs, root: Path) -> Model:
    has_v41 = (root / "sglang/srt/configs/deepseek_v41.py").exists()
    if location := args.get("--model-path"):
        if options.preset:
            raise BadInput("give either --preset or a model path, not both")
        model = Model.at(location, args.get("--revision"))
    else:
        model = Model.preset(options.preset or ("v4.1-flash" if has_v41 else "v4-flash"))
    if model.config["model_type"] == "deepseek_v41" and not has_v41:
        raise BadInput(f"{support.describe(root)} has no DeepSeek-V4.1; the first release with it is 0.5.21")
    return model


def _cut(model: Model, args: ServeArgs, layout: Layout, all_layers: bool, random_weights: bool) -> None:
    # Pipeline stages are cut at layer numbers, which must keep their meaning.
    if (
        not all_layers
        and layout.pp == 1
        and not _overrides_layers(args)
        and (kept := depth.cut(model.config))
    ):
        args.notes.append(f"Ran {kept}, among them one of each kind (see --all-layers).")
    if random_weights:
        args.set("--load-format", "dummy", why="the model has no weights here, so they are random")
        if left := tables.cut(model.config, layout.tp):
            args.notes.append(f"Ran {' and '.join(left)}, at the model's own widths.")


def _overrides_layers(args: ServeArgs) -> bool:
    """SGLang applies the overrides to the config that it is given, so they would not fit a cut one."""
    return (
        re.search("layer|ratios|pattern|dense|text_config", args.get("--json-model-override-args") or "")
        is not None
    )


def _place_model(model: Model, args: ServeArgs, root: Path, folder: Path) -> bool:
    """Returns whether SGLang's own chat encoding has to give way to a plain template."""
    model.write(folder / "model")
    args.options["--model-path"] = [str(folder / "model")]
    has_tokenizer = model.has_tokenizer or "--tokenizer-path" in args.options
    if not has_tokenizer:
        args.notes.append("The model has no tokenizer, so one was made up.")
    uses_recipe = (root / "sglang/srt/parser/deepseek_recipe_renderer.py").exists()
    lacks_recipe = uses_recipe and not importlib.util.find_spec("deepseek_recipe")
    if has_tokenizer and not (lacks_recipe and model.config["model_type"].startswith("deepseek_v4")):
        return False
    template = folder / "chat.jinja"
    template.write_text(tokenizer.chat_template(model.config, folder / "model"), "utf-8")
    args.drop(*args.matching("^--(chat-template|(tool-call|reasoning)-parser)$"), why="chat is not exercised")
    args.set("--chat-template", template)
    return True


def _environment(options: Options, args: ServeArgs) -> dict[str, str]:
    environment = os.environ | args.environment
    if environment.pop("PYTHONDONTWRITEBYTECODE", None):
        # Compiling SGLang anew in every process takes minutes. The user's folders still stay clean.
        environment.setdefault("PYTHONPYCACHEPREFIX", str(releases.cache_dir() / "bytecode"))
    if options.stock:
        environment[settings.DISABLE] = "all"
    # /health then only tells whether warmup is over.
    environment["SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION"] = "0"
    if environment.pop("SGLANG_ENABLE_CUDA_GRAPH_DEDUP", None):
        args.notes.append("Left out SGLANG_ENABLE_CUDA_GRAPH_DEDUP: such replays cannot be traced.")
    # As under the `sglang` script, the working directory is not searched for modules.
    return environment | {"PYTHONSAFEPATH": "1", "PYTHONUNBUFFERED": "1"}
