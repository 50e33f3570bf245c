"""The flags and settings on which no verdict depends."""

import re

# Where a server runs. They differ between its nodes, and between replicas.
PLACEMENT = re.compile(
    r"--(host|port|node-rank|(dist|nccl)-init(-addr)?|nccl-port|base-gpu-id|numa-node|random-seed"
    r"|disaggregation-(bootstrap-port|ib-device)|kv-events-config|[\w-]+-port)"
)
# How it is reached and observed.
_OUTSIDE_THE_RANKS = re.compile(
    r"--((admin-)?api-key|served-model-name|ssl-.*|log-.*|decode-log-interval|enable-metrics.*|otlp-.*"
    r"|download-dir|crash-dump-folder|file-storage-path|watchdog-timeout|dist-timeout|mooncake-ib-device"
    r"|tool-call-parser|reasoning-parser|dump-config-to|endpoint)"
)
# Of SGLang's settings, those that name an address, a folder or a key.
_LOCAL_SETTING = re.compile(r".*_(IP|HOST|ADDR|ADDRESS|PORT|IFNAME|NIC|DIR|PATH|URL|API_KEY)")


def matters(name: str) -> bool:
    """Of a flag by its full name, or of a setting."""
    if name.startswith("-") or not name:
        return not (PLACEMENT.fullmatch(name) or _OUTSIDE_THE_RANKS.fullmatch(name))
    # A name that is itself the output of a program may be anything.
    return not name.isidentifier() or (name.startswith("SGL") and not _LOCAL_SETTING.fullmatch(name))
