"""Turns the user's command into one that can run here, noting each difference."""

import importlib.util
import os
from dataclasses import dataclass
from pathlib import Path

from .. import gpus, releases
from ..errors import BadInput, CouldNotTell
from ..patching import support
from . import depth, ports, regress, tokenizer
from .inside.setup import Setup
from .layout import Layout
from .model import Model
from .options import Options
from .serve_args import ServeArgs

# The smallest layout in which ranks are both left idle and padded.
_DEFAULT_ARGS = ["--tp-size", "4", "--ep-size", "4", "--attn-dp-size", "2"]
_KV_TOKENS = 1 << 16
# What would reach beyond this run: other machines, other ports, or the user's files.
_OUTSIDE = (
    r"^--(ssl-|enable-ssl|delete-ckpt|disaggregation-|encoder-(only|urls)|language-only|enable-trace|otlp-"
    r"|kv-events|grpc|use-ray|crash-dump|export-metrics|log-requests-target|debug-tensor-dump|remote-instance"
    r"|hicache-storage|checkpoint-engine|node-rank|sidecar)"
)
# What takes real hardware, and has a plain counterpart that SGLang falls back to.
_HARDWARE = r"^--(enable-(symm-mem|torch-symm-mem|mscclpp|nccl-nvls|torch-compile|memory-saver)|numa-node)$"


@dataclass
class Plan:
    root: Path
    model: Model
    layout: Layout
    args: ServeArgs
    setup: Setup
    environment: dict[str, str]
    url: str


def make(options: Options, folder: Path) -> Plan:
    gpu = options.gpu or "h200"
    gpus.find(gpu)
    root = releases.locate_or_newest(options.sglang)
    args = ServeArgs(options.serve_args or _DEFAULT_ARGS, root)
    model = _choose_model(options, args, root)
    layout = args.layout()
    layout.validate(model.config)
    if options.regress:
        regress.validate(options.regress, root)
    _require("torch", "triton", "tilelang", "transformers", "fastapi")

    args.respell_dp_attention()
    if not options.serve_args:
        args.notes.clear()
    # Pipeline stages are cut at layer numbers, which must keep their meaning.
    if not options.all_layers and layout.pp == 1 and (kept := depth.cut(model.config)):
        args.notes.append(f"Ran {kept}, among them one of each kind (see --all-layers).")
    plain_chat = _place_model(model, args, root, folder)
    url = _confine(args)
    _fit_simulation(args)
    (folder / "trace").mkdir()
    setup = Setup(
        sglang_root=str(root),
        trace_dir=str(folder / "trace"),
        simulated_gpu=gpu,
        gpu_count=max(8, layout.ranks),
        regress=options.regress,
        tokenizer=args.get("--tokenizer-path") or str(folder / "model"),
        plain_chat=plain_chat,
        architectures=_model_classes(model),
    )
    return Plan(root, model, layout, args, setup, _environment(options, args, setup), url)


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


def _model_classes(model: Model) -> list[str]:
    # SGLang serves V4.1 with V4's class.
    return [name.replace("DeepseekV41", "DeepseekV4") for name in model.config["architectures"]]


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


def _confine(args: ServeArgs) -> str:
    """Returns the server's URL."""
    args.drop(*args.matching(_OUTSIDE), why="the check stays on this machine and writes only its own files")
    port = ports.free_block(32)
    args.set("--host", "127.0.0.1")
    args.set("--port", port)
    args.set("--nccl-port", port + 1)
    if args.layout().replicas == 1:
        args.set("--dist-init-addr", f"127.0.0.1:{port + 2}")
    else:  # Each replica picks its own.
        args.drop("--nccl-port", "--dist-init-addr", why="replicas pick their own ports")
    return f"http://127.0.0.1:{port}"


def _fit_simulation(args: ServeArgs) -> None:
    args.drop(*args.matching("cuda-graph"), why="CUDA graphs are not simulated")
    args.set("--cuda-graph-backend-decode", "disabled")
    args.set("--cuda-graph-backend-prefill", "disabled")
    args.notes.append("Every step ran eagerly: CUDA graphs are not simulated.")
    args.drop(*args.matching(_HARDWARE), why="the simulation has no counterpart")
    args.drop("--base-gpu-id", "--gpu-id-step", why="the simulated cards are numbered from 0")
    args.set("--load-format", "dummy", why="no weights are loaded")
    args.set(
        "--disable-custom-all-reduce", why="simulated cards have no NVLink, so fused collectives do not run"
    )
    args.set("--disable-flashinfer-autotune", why="no kernel is timed")
    args.set("--grammar-backend", "none")
    if "--max-total-tokens" not in args.options:
        args.set("--max-total-tokens", _KV_TOKENS, why="the KV pool's bookkeeping is real memory")
    if "--mem-fraction-static" in args.options:
        args.notes.append("--mem-fraction-static was not exercised: whether the model fits is not simulated.")


def _environment(options: Options, args: ServeArgs, setup: Setup) -> dict[str, str]:
    environment = os.environ | args.environment | setup.to_environment()
    if environment.pop("PYTHONDONTWRITEBYTECODE", None):
        # Compiling SGLang anew in every process takes minutes. The user's folders still stay clean.
        environment.setdefault("PYTHONPYCACHEPREFIX", str(releases.cache_dir() / "bytecode"))
    if options.stock:
        environment["SGLANG_GUARDS_DISABLE"] = "all"
    environment |= {
        "SGLANG_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        # /health then only tells whether warmup is over.
        "SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0",
        "PYTHONUNBUFFERED": "1",
    }
    return environment | {
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        "TOKENIZERS_PARALLELISM": "false",
        "TORCHDYNAMO_DISABLE": "1",
        "PYTORCH_JIT": "0",
        "SGLANG_JIT_DEEPGEMM_PRECOMPILE": "0",
        "SGLANG_SKIP_SGL_KERNEL_VERSION_CHECK": "1",
    }
