"""Where SGLang would keep each of this package's run-time modules."""

from ..patches import PATCHES

# A package's modules move with it, and the longest name that fits counts.
_HOMES = {
    # A patch's own modules go beside the one that it edits.
    **{f"patches.{patch.folder}": patch.edits[0].module.rpartition(".")[0] for patch in PATCHES},
    "patches.idle_warmup.warmup": "sglang.srt.entrypoints.idle_warmup",
    "patches.shared.flashinfer_rows": "sglang.srt.layers.attention.flashinfer_rows",
    "patches.shared": "sglang.srt.utils",
    "sdpa": "sglang.srt.layers.attention.sdpa",
    "graphs": "sglang.srt.model_executor.decode_graph",
    "common": "sglang.srt.utils",
    "common.imports": "sglang.srt.utils.import_hooks",
}


def of(name: str) -> str:
    """The full name in SGLang for a dotted name within this package."""
    ours = max((each for each in _HOMES if f"{name}.".startswith(f"{each}.")), key=len)
    return _HOMES[ours] + name.removeprefix(ours)


def path_of(path: str) -> str:
    """Under `sglang/`, for a file under this package."""
    stem, dot, suffix = path.partition(".")
    return of(stem.replace("/", ".")).removeprefix("sglang.").replace(".", "/") + dot + suffix
