"""Sorts the flags that the check left out or replaced. One that is not listed counts as a feature."""

import re
from collections.abc import Mapping

from ..hooks.made_up_adapters import ADAPTERS
from ..hooks.rebalancing import REBALANCING

# A report's features use these names.
HOST_CACHE, IMAGES, MEMORY_SAVER, WEIGHT_UPDATES = "HiCache", "images", "the memory saver", "weight updates"
AUDIO, TRANSFER, TRANSFER_LIBRARY = "audio", "KV transfer", "the transfer library"
# The first pattern that fits decides. None: it cannot matter to what the ranks do.
_MEANINGS: dict[str, str | None] = {
    # Addresses, keys, logs and files
    "host|port|nccl-port|dist-init-addr|node-rank|.*api-key|ssl-.*|enable-ssl.*|dry-run": None,
    "enable-trace|otlp-.*|crash-dump.*|export-metrics.*|log-requests-target|debug-tensor-dump.*": None,
    "spec-trace-dir|kv-events.*|load-publish-endpoint|grpc.*|sidecar.*|smg-.*|gated-launch.*": None,
    "disaggregation-(bootstrap-port|ib-device)|base-gpu-id|gpu-id-step|numa-node": None,
    ".*timeout|chat-template|(tool-call|reasoning)-parser|enable-strict-thinking": None,
    # Where the weights are from. The summary says how the model was cut.
    "model-path|tokenizer-path|revision|speculative-draft-(model-path|model|load-format)|load-format": None,
    "model-loader-extra-config|startup-weight-load-mode|weight-cache-.*|modelopt-.*|delete-ckpt.*": None,
    "lora-paths": None,  # A note names the adapters that were made up.
    # Sizes of pools on the host
    "hicache-(size|ratio)": None,
    "checkpoint-engine-wait-weights-before-ready": WEIGHT_UPDATES,
    "enable-torch-compile": "torch.compile",
    "disaggregation-decode-enable-offload.*": "offloading a decode server's cache",
    "disaggregation-transfer-backend": "this transfer backend",
    "disaggregation-.*": "disaggregation",
    "hicache-storage-.*|hicache-host-memory-mode": "HiCache's storage backend",
    "encoder-.*|language-only|enable-(prefix-mm-cache|adaptive-dispatch-to-encoder)": "a separate encoder",
    ".*cuda-graph.*": "CUDA graphs",
    ".*allreduce-fusion.*|enable-(symm-mem|torch-symm-mem|mscclpp|nccl-nvls)": "collectives on shared memory",
    "mm-feature-transport": "images through device memory",
    "mem-fraction-static": "the size of the cache",
    "use-ray": "Ray",
}
# What stays switched on, and runs only if the traffic brings it about.
_TO_BE_SEEN = {
    "enable-hierarchical-cache": HOST_CACHE,
    "enable-lora|lora-paths": ADAPTERS,
    "enable-eplb": REBALANCING,
    "enable-memory-saver": MEMORY_SAVER,
    # No flag switches updates on. These are of use only to a server that gets them.
    "enable-memory-saver|custom-weight-loader|rl-.*|.*weight-versions?": WEIGHT_UPDATES,
}
_SETTINGS = {
    "SGLANG_ENABLE_CUDA_GRAPH_DEDUP": "deduplicated graphs",
    "SGLANG_DISAGG_STAGING_BUFFER": "the transfer's staging buffer",
    "SGLANG_USE_CUDA_IPC_TRANSPORT": "images through device memory",
    "SGLANG_ENABLE_EXTERNAL_ENCODER_HANDOFF": "a separate encoder",
}
_Options = Mapping[str, list[str]]


def of_options(meant: _Options, run: _Options) -> list[str]:
    """The features that the command has, and the server that runs lacks or has to be seen to use."""
    changed = [
        flag for flag, values in meant.items() if run.get(flag) != values and not _switches_off(flag, values)
    ]
    lost = (
        next((name for key, name in _MEANINGS.items() if re.fullmatch(key, flag[2:])), flag)
        for flag in changed
    )
    unseen = (name for key, name in _TO_BE_SEEN.items() if any(re.fullmatch(key, flag[2:]) for flag in run))
    return [*filter(None, lost), *unseen]


def of_settings(meant: Mapping[str, str], run: Mapping[str, str]) -> list[str]:
    is_on = {name for name in _SETTINGS if meant.get(name, "").lower() in ("1", "true")}
    return [_SETTINGS[name] for name in sorted(is_on) if run.get(name) != meant[name]]


def _switches_off(flag: str, values: list[str]) -> bool:
    return bool(re.match("--disable-.*cuda-graph", flag)) or values in (["null"], ["disabled"])
