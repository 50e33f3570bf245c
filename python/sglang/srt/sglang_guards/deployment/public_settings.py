"""The settings whose values may be shown: SGLang and its libraries read them, and they are no credentials."""

import functools
import re
from pathlib import Path

from ..common import settings

# The prefixes under which SGLang and its libraries read settings. A switch or a small number there is no key.
_LIBRARIES = re.compile(
    r"(SGLANG|SGL|NCCL|NVSHMEM|CUDA|CUBLAS|CUDNN|NVIDIA|TORCH|TORCHINDUCTOR|TORCHDYNAMO|PYTORCH|TRITON|TILELANG"
    r"|FLASHINFER|DG|DEEPEP|DEEP_EP|GLOO|UCX|UCCL|NIXL|MC|MOONCAKE|FI|OMP|MKL|HF_HUB|TRANSFORMERS|TOKENIZERS"
    r"|HIP|HSA|ROCM|RCCL|AITER|DYN)_\w+|PYTHON[A-Z]+"
)
_SWITCH_OR_NUMBER = re.compile(r"|-?\d{1,7}(\.\d{1,4})?|true|false|yes|no|on|off", re.IGNORECASE)
# Those of the libraries that take text.
_WITH_TEXT = re.compile(
    r"(NCCL|GLOO|UCCL|TP)_SOCKET_IFNAME|NCCL_(DEBUG|DEBUG_SUBSYS|ALGO|PROTO|IB_HCA|NET|NET_PLUGIN|\w+_LEVEL)"
    r"|NVSHMEM_(HCA_LIST|HCA_PE_MAPPING|BOOTSTRAP_UID_SOCK_IFNAME|DEBUG|REMOTE_TRANSPORT|IBGDA_NIC_HANDLER)"
    r"|(CUDA|NVIDIA|HIP|ROCR)_VISIBLE_DEVICES|CUDA_(DEVICE_ORDER|HOME|MODULE_LOADING)|TORCH_CUDA_ARCH_LIST"
    r"|PYTORCH_(CUDA_)?ALLOC_CONF|UCX_(TLS|NET_DEVICES)|FI_(PROVIDER|EFA_IFACE)|MC_LOG_LEVEL|UCCL_IB_HCA"
    r"|HF_(HOME|HUB_CACHE)|(TRITON|TORCHINDUCTOR|DG_JIT)_CACHE_DIR|FLASHINFER_WORKSPACE_BASE"
    r"|PYTHONPATH|PATH|LD_LIBRARY_PATH|LD_PRELOAD"
)
_READ = re.compile(r"""^    (\w+) = Env\w+\(|env\w*(?:\.get)?[(\[]\s*["'](SGLANG_\w+)["']""", re.MULTILINE)
_MARKED_SECRET = re.compile(r"^    (\w+) = Env\w+\([^)]*secret=True", re.MULTILINE)


def is_known(name: str, value: str, sglang_root: Path | None) -> bool:
    if name.startswith("SGLANG_GUARDS_"):
        return name not in settings.KEYS
    if _WITH_TEXT.fullmatch(name) or (_LIBRARIES.fullmatch(name) and _SWITCH_OR_NUMBER.fullmatch(value)):
        return True
    return sglang_root is not None and name in _read_by(sglang_root)


@functools.cache
def _read_by(sglang_root: Path) -> frozenset[str]:
    """Those that it declares, and those that its shared code reads without declaring them."""
    srt = sglang_root / "sglang/srt"
    files = (*srt.glob("*.py"), *srt.glob("utils/*.py"), *srt.glob("distributed/*.py"))
    text = "".join(file.read_text("utf-8", "replace") for file in files)
    return frozenset(
        {declared or read for declared, read in _READ.findall(text)} - set(_MARKED_SECRET.findall(text))
    )
