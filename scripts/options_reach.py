"""Which serve options reach the lines of each patch, and the small servers on which they do."""

from typing import NamedTuple

import small_servers

MOST_RANKS = 8

# Each option's values. A server takes the first of an option that it does not vary.
VALUES = {
    "draft": ("none", "1-step", "2-steps", "dspark"),
    "top-k": (1, 2),
    "dp": (2, 4),
    "attention-tp": (1, 2),
    "pipeline": (1, 2),
    "context": ("off", "zigzag", "interleave"),
    "overlap": ("scheduler", "none", "two-batch"),
    "graphs": ("default", "none", "prefill"),
    "cache": ("auto", "fp8_e4m3"),
    "backend": ("default", "fa3", "flashinfer", "triton"),
    "gpu": ("h200", "b200"),
    "requests": ("many", "few"),
}
EAGLE, MAYBE_EAGLE = ("1-step", "2-steps"), ("none", "2-steps")
ONE_BATCH, DECODE_GRAPHS = ("scheduler", "none"), ("default", "none")
# For a server that is slow to capture, and whose patches act only in an eager step.
EAGER = ("none",)


class SmallServer(NamedTuple):
    release: str
    model: str
    """A preset, or a name in `small_servers.CONFIGS`."""
    values: dict[str, tuple]
    """For the options that it varies or sets."""
    flags: str = ""
    cannot: dict | None = None
    """Values that stock SGLang cannot warm up together, for this model alone."""


def varying(names="", **values):
    """All the values of the options in `names`, and these values of others."""
    return {name: VALUES[name] for name in names.split()} | values


SERVERS = {
    "qwen3-next": SmallServer(
        "1.0.1",
        "qwen3-next",
        varying(
            "top-k dp attention-tp cache requests",
            draft=EAGLE,
            overlap=ONE_BATCH,
            graphs=DECODE_GRAPHS,
            backend=("fa3", "flashinfer", "triton"),
        ),
        "--disable-radix-cache",
    ),
    "v3.2": SmallServer(
        "1.0.1",
        "v3.2",
        varying(
            "attention-tp cache gpu",
            draft=EAGLE,
            context=("off", "interleave"),
            overlap=("scheduler", "two-batch"),
        ),
    ),
    "v3.2-decode": SmallServer(
        "0.5.20",
        "v3.2",
        varying("attention-tp cache", draft=EAGLE, overlap=ONE_BATCH, graphs=DECODE_GRAPHS),
        small_servers.SEEDLESS,
    ),
    "v3.2-prefill": SmallServer("0.5.21", "v3.2", varying("attention-tp cache", graphs=("prefill",))),
    "v3": SmallServer(
        "0.5.21",
        "v3",
        varying(
            "attention-tp pipeline cache", draft=MAYBE_EAGLE, graphs=DECODE_GRAPHS, backend=("flashinfer",)
        ),
    ),
    "qwen3": SmallServer(
        "1.0.1",
        "qwen3-30b-a3b",
        varying(
            "attention-tp pipeline",
            context=("off", "zigzag"),
            overlap=("scheduler", "two-batch"),
            graphs=("none", "prefill"),
        ),
    ),
    "v4": SmallServer(
        "0.5.20",
        "v4-flash",
        varying(
            "attention-tp",
            draft=MAYBE_EAGLE,
            context=("off", "interleave"),
            overlap=("scheduler", "two-batch"),
            graphs=EAGER,
        ),
        "--moe-runner-backend flashinfer_mxfp4",
    ),
    "v4.1": SmallServer(
        "0.5.21",
        "v4.1-text",
        varying("attention-tp gpu", draft=("none", "dspark"), context=("off", "interleave"), graphs=EAGER),
        cannot={"context": "interleave", "gpu": "h200"},
    ),
    "nemotron": SmallServer(
        "1.0.1", "nemotron-mtp", varying("top-k attention-tp pipeline", draft=MAYBE_EAGLE, graphs=EAGER)
    ),
    "nemotron-dp4": SmallServer("0.5.20", "nemotron-3-nano", varying(dp=(4,), graphs=("none", "prefill"))),
    "glm": SmallServer(
        "0.5.20", "glm-5.3-flash", varying("attention-tp", graphs=("prefill",), gpu=("b200",))
    ),
    "qwen3-experts": SmallServer(
        "0.5.21",
        "qwen3-30b-a3b",
        varying("attention-tp", graphs=("prefill",)),
        "--enable-return-routed-experts",
    ),
    "qwen3-lora": SmallServer(
        "0.5.20", "qwen3-30b-a3b", varying("attention-tp", graphs=("prefill",)), small_servers.LORA
    ),
    "v3-plain-draft": SmallServer(
        "0.5.20",
        "v3",
        varying("attention-tp", draft=("2-steps",), graphs=DECODE_GRAPHS),
        small_servers.PLAIN_DRAFT,
    ),
    "gemma": SmallServer("1.0.1", "gemma-4", varying("attention-tp", graphs=DECODE_GRAPHS)),
}


class Reach(NamedTuple):
    servers: str
    options: str
    """Those that change what the patch's lines see."""


_NO_ROWS = "draft attention-tp context overlap gpu"
_DSA_DRAFT = "draft attention-tp context overlap graphs cache gpu"
_EVERY_STEP = Reach(" ".join(SERVERS), "draft dp attention-tp pipeline context overlap graphs")
REACH = {
    "mhc-sinkhorn": Reach("v4", _NO_ROWS),
    "mhc-pre-post": Reach("v4 v4.1", _NO_ROWS),
    "mhc-combine": Reach("v4 v4.1", _NO_ROWS),
    "mhc-stats": Reach("v4.1", _NO_ROWS),
    "mhc-boundary": Reach("v4.1", _NO_ROWS),
    "mhc-gated-residual": Reach("", _NO_ROWS),
    "dsv4-low-ratio-padding": Reach("v4.1", "draft attention-tp context"),
    "dsv4-engram-idle": Reach("v4.1", "draft attention-tp"),
    "dsv4-empty-step": Reach("v4.1", _NO_ROWS),
    "eager-idle-step": _EVERY_STEP,
    "idle-warmup": _EVERY_STEP,
    "sdpa-policy": Reach("", "backend gpu"),
    "decode-graph": Reach("qwen3-next", "draft graphs backend"),
    "moe-padded-idle": Reach("qwen3 v3.2", "draft attention-tp pipeline overlap graphs"),
    "moe-mxfp4-empty": Reach("v4", "draft attention-tp context overlap"),
    "moe-fine-blocks": Reach("qwen3", "attention-tp pipeline context"),
    "nemotron-padded-idle": Reach("nemotron", "draft top-k attention-tp pipeline"),
    "hybrid-decode-padding": Reach("nemotron-dp4", "dp graphs"),
    "verify-padding": Reach(
        "qwen3-next v4 nemotron", "draft top-k attention-tp overlap graphs backend requests"
    ),
    "hybrid-empty-verify": Reach("qwen3-next nemotron", "top-k dp graphs backend"),
    "dsa-draft-padding": Reach("v3.2", _DSA_DRAFT),
    "dsa-fa3-padding": Reach("v3.2 v3.2-decode v3.2-prefill", _DSA_DRAFT),
    "dsa-flashmla-padding": Reach("v3.2-decode v3.2-prefill", _DSA_DRAFT),
    "triton-draft-padding": Reach("qwen3-next", "draft top-k attention-tp graphs cache backend"),
    "overlap-verify": Reach("v3.2", "draft attention-tp overlap"),
    "dsa-draft-lengths": Reach("v3.2-decode", "draft attention-tp graphs"),
    "dsa-idle-draft": Reach("v3.2-decode", "draft attention-tp graphs"),
    "draft-graph-vote": Reach("v3.2-decode", "draft attention-tp overlap graphs"),
    "recompute-rank": Reach("", ""),  # It acts between two servers, and in no step.
    "logits-copy-bounds": Reach("qwen3-next v3.2 v3", "draft top-k dp attention-tp context"),
    "glm-tower-ranks": Reach("", ""),  # It changes how a tower is built, and no step.
    "kpool-graph-padding": Reach("glm", "attention-tp graphs"),
    "attention-pad-rows": Reach(
        "qwen3-next qwen3 v4", "draft top-k attention-tp pipeline context overlap graphs cache backend"
    ),
    "flashinfer-padding": Reach("qwen3-next", "draft top-k attention-tp overlap graphs cache backend"),
    "flashinfer-mla-padding": Reach("v3", "draft attention-tp pipeline graphs cache"),
    "routed-experts-rows": Reach("qwen3-experts", "attention-tp graphs"),
    "dsv4-overlap-copies": Reach("v4", "draft attention-tp overlap"),
    "dsv4-unused-halves": Reach("v4", "draft attention-tp overlap"),
    "draft-token-counts": Reach("v3-plain-draft", "attention-tp graphs"),
    "prefill-graph-vote": Reach("qwen3-lora", "attention-tp graphs"),
    "gemma4-dp-attention": Reach("gemma", "attention-tp graphs"),
}


def tp_size(values):
    if values["context"] == "interleave":
        return 2
    return values["dp"] * values["attention-tp"] * (1 if values["context"] == "off" else 2)


def ranks(values):
    return tp_size(values) * values["pipeline"]


def can_start(server, values):
    """False for a server that is too large, and for what stock SGLang refuses or cannot warm up."""
    drafts, splits_context = values["draft"] != "none", values["context"] != "off"
    two_batches, prefill_graphs = values["overlap"] == "two-batch", values["graphs"] == "prefill"
    return ranks(values) <= MOST_RANKS and not any(
        (
            values["top-k"] > 1 and not drafts,
            values["pipeline"] > 1 and drafts,
            values["context"] == "interleave" and values["attention-tp"] > 1,
            values["draft"] == "dspark" and values["attention-tp"] > 1,
            splits_context + two_batches + prefill_graphs > 1,
            server.cannot and server.cannot.items() <= values.items(),
        )
    )


def arguments(server, values, folder):
    """Those of `sglang-guards check`. A model's config is written to the folder."""
    model = small_servers.model_arguments(server.model, folder)
    flags = " ".join([*_flags(server, values), server.flags]).split()
    return ["--sglang", server.release, "--gpu", values["gpu"], "--no-shrink", "--skip-fit", *model, *flags]


def _flags(server, values):
    yield f"--tp {tp_size(values)} --pp-size {values['pipeline']} --kv-cache-dtype {values['cache']}"
    # Interleaving takes the whole TP group.
    if values["context"] != "interleave":
        yield f"--attn-dp-size {values['dp']}"
    if values["context"] != "off":
        yield f"--enable-prefill-cp --cp-strategy {values['context']} --attn-cp-size 2"
    if values["draft"] == "dspark":
        yield "--speculative-algorithm DSPARK --enable-dp-lm-head"
    elif values["draft"] != "none":
        yield small_servers.eagle(steps=int(values["draft"][0]), top_k=values["top-k"])
    if values["overlap"] == "none":
        yield "--disable-overlap-schedule"
    elif values["overlap"] == "two-batch":
        yield "--enable-two-batch-overlap" + " --moe-a2a-backend deepep" * (server.model != "v4-flash")
    if values["graphs"] == "none":
        yield "--cuda-graph-backend-decode disabled --cuda-graph-backend-prefill disabled"
    elif values["graphs"] == "prefill":
        yield "--cuda-graph-backend-prefill breakable"
    if values["backend"] != "default":
        yield f"--attention-backend {values['backend']}"
    if values["requests"] == "few":
        # A full batch of three is padded beyond the pool.
        yield f"--max-running-requests {3 * values['dp']}"
