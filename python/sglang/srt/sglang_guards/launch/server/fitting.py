"""Fits a serve command to where it is going to run, and adds to its environment what that needs."""

import secrets

from .layout import Layout
from .serve_args import ServeArgs

ADMIN_KEY = "SGLANG_ADMIN_API_KEY"
_KV_TOKENS = 1 << 16
_WINDOW_TOKENS = _KV_TOKENS // 10
_MOST_RUNNING = 64
_RECURRENT_STATES = 8 * _MOST_RUNNING
# What needs one card to map another's memory, and has a plain counterpart that SGLang falls back to.
_PEER_MEMORY = r"^--(enable-flashinfer-allreduce-fusion|flashinfer-allreduce-fusion-backend)$"
_NCCL_MEMORY = r"^--enable-(symm-mem|torch-symm-mem|mscclpp|nccl-nvls)$"


def to_one_replica_on_one_node(args: ServeArgs) -> Layout:
    """For memory, which is the same on all of them. No request is sent but the check's own."""
    if args.layout().replicas > 1:
        del args.options["--dp-size"]
    if args.count("--nnodes") > 1:
        _without_nvlink(args, "the nodes run as one")
    if args.get("--disaggregation-mode") == "prefill":
        args.drop("--disable-decode-cuda-graph", why="a prefill server has no decode graphs")
        args.set("--cuda-graph-backend-decode", "disabled")
    args.drop(
        *args.matching("^--(nnodes|(de)?tokenizer-worker-num|max-queued-requests)$"), why="not on the card"
    )
    args.drop(*args.matching("^--(enable-hierarchical-cache|hicache-.*)$"), why="it is on the host")
    args.set("--skip-server-warmup")
    return args.layout()


def to_simulation(args: ServeArgs, environment: dict[str, str], keeps_pool: bool = False) -> None:
    _without_own_cards(args)
    if not keeps_pool:
        _with_a_small_pool(args)
    if args.count("--nnodes") > 1:
        _without_nvlink(args, "the simulated nodes would pass for one")
    unsimulated = ("--enable-torch-compile", "--checkpoint-prepare-on-startup")
    args.drop(*unsimulated, *args.matching(_NCCL_MEMORY), why="the simulation has no counterpart")
    without_weights(args, "no weights are loaded")
    args.drop("--hicache-size", "--hicache-ratio", why="the cache on the host would take real memory")
    if args.get("--mm-feature-transport") or environment.pop("SGLANG_USE_CUDA_IPC_TRANSPORT", None):
        args.set("--mm-feature-transport", "cpu", why="simulated processes share no device memory")
    elif "--mm-feature-transport" in args.declared.names:
        args.set("--mm-feature-transport", "cpu")  # Some models' default is device memory too.
    environment.pop("SGLANG_MOONCAKE_CUSTOM_MEM_POOL", None)  # It only says where the cache's memory is from.
    environment |= {
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        "TOKENIZERS_PARALLELISM": "false",
        "TORCHDYNAMO_DISABLE": "1",
        "PYTORCH_JIT": "0",
        "SGLANG_JIT_DEEPGEMM_PRECOMPILE": "0",
        "SGLANG_SKIP_SGL_KERNEL_VERSION_CHECK": "1",
    }


def without_weights(args: ServeArgs, why: str, routine: bool | None = None) -> None:
    args.set("--load-format", "dummy", why=why, routine=routine)
    # SGLang's dummy loader refuses these, or is passed over for them. A draft model inherits the format.
    loading = (
        "^--(model-loader-extra-config|speculative-draft-load-format|startup-weight-load-mode|weight-cache-"
        "|modelopt-checkpoint-restore|quantize-and-serve)"
    )
    args.drop(*args.matching(loading), why=why)


def with_an_admin_key(args: ServeArgs, environment: dict[str, str]) -> None:
    """Newer releases let only that key release memory or update weights. Older ones take the plain key."""
    environment[ADMIN_KEY] = args.get("--api-key") or secrets.token_hex(16)


def cards_to_share(layout: Layout, nodes: int, cards: int) -> int:
    """0 if each rank of these nodes can have its own. Two nodes cannot, as each numbers its cards from 0."""
    return min(cards, layout.ranks_per_node) if cards < layout.ranks_per_node or nodes > 1 else 0


def to_own_cards(args: ServeArgs, environment: dict[str, str]) -> None:
    if "--disable-cuda-graph" in args.options or all(
        f"--disable-{phase}-cuda-graph" in args.options
        or args.get(f"--cuda-graph-backend-{phase}") == "disabled"
        for phase in ("decode", "prefill")
    ):
        # Otherwise a kernel's error comes up at some later line. On a shared card it is far too slow.
        environment.setdefault("CUDA_LAUNCH_BLOCKING", "1")


def to_shared_cards(
    args: ServeArgs, environment: dict[str, str], ranks: int, cards: int, recurrent: bool
) -> None:
    args.notes.append(
        f"{ranks} ranks shared {cards} card{'s' * (cards > 1)}, with NCCL over loopback sockets."
    )
    why_eager = "ranks on one card take turns"
    args.drop(*args.matching("cuda-graph"), why=why_eager)
    args.set("--cuda-graph-backend-decode", "disabled")
    args.set("--cuda-graph-backend-prefill", "disabled")
    args.notes.append(f"Every step ran eagerly: {why_eager}.")
    _without_nvlink(args, "ranks share a card")
    _without_own_cards(args)
    to_part_of_a_card(args, environment, recurrent, "ranks share a card")
    environment |= {
        "SGLANG_AUTO_NUMA_BIND": "0",
        "SGLANG_ONE_VISIBLE_DEVICE_PER_PROCESS": "0",
        "SGLANG_JIT_DEEPGEMM_PRECOMPILE": "0",
    }


def to_part_of_a_card(args: ServeArgs, environment: dict[str, str], recurrent: bool, why: str) -> None:
    args.drop("--base-gpu-id", "--gpu-id-step", why="the check places the ranks")
    _with_a_small_pool(args)
    # SGLang takes what is free on a card for one rank's own. --max-total-tokens bounds the pool instead.
    args.set("--mem-fraction-static", 0.95, why=why)
    if recurrent and "--max-mamba-cache-size" not in args.options:
        args.set("--max-mamba-cache-size", _RECURRENT_STATES, why=why)
    if "--max-running-requests" not in args.options:
        args.set("--max-running-requests", _MOST_RUNNING, why=why)
    environment["SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK"] = "0"


def _without_nvlink(args: ServeArgs, why: str) -> None:
    args.drop(*args.matching(_NCCL_MEMORY), *args.matching(_PEER_MEMORY), why=why)
    args.set("--disable-custom-all-reduce", why=f"{why}, so fused collectives do not run")


def _without_own_cards(args: ServeArgs) -> None:
    args.drop("--base-gpu-id", "--gpu-id-step", "--numa-node", why="the check places the ranks")
    args.set("--disable-flashinfer-autotune", why="no kernel is timed")
    args.drop(
        "--enable-strict-thinking", why="it needs the model's own tokens, and the requests do not think"
    )


def _with_a_small_pool(args: ServeArgs) -> None:
    if "--max-total-tokens" not in args.options:
        args.set("--max-total-tokens", _kv_tokens(args), why="the requests need only a small KV pool")


def _kv_tokens(args: ServeArgs) -> int:
    """The sliding-window pool is a share of this, and SGLang refuses one that cannot hold a window."""
    try:
        return max(_KV_TOKENS, int(_WINDOW_TOKENS / float(args.get("--swa-full-tokens-ratio") or 1)))
    except (ValueError, ArithmeticError):
        return _KV_TOKENS  # SGLang says what is wrong with the ratio.
