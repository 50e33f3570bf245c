"""Gives a server free ports on the loopback interface, and nothing that reaches further."""

import random
import secrets
import socket
from collections import deque

from ...common.errors import BadInput, CouldNotTell
from .serve_args import ServeArgs

# Below the range from which the system hands out ports for outgoing connections.
_RANGE = (15000, 32000)
_BLOCK = 100
_claims: deque[socket.socket] = deque(maxlen=8)
# What would reach beyond this run: other machines, other ports, or the user's files.
_OUTSIDE = (
    r"^--(ssl-|enable-ssl|delete-ckpt|disaggregation-|encoder-(only|urls)|language-only|enable-trace|otlp-"
    r"|kv-events|grpc|use-ray|crash-dump|export-metrics|log-requests-target|debug-tensor-dump|remote-instance"
    r"|hicache-storage|checkpoint-engine|sidecar|smg-|encoder-(register|bootstrap)|gated-launch|spec-trace-dir"
    r"|modelopt-(checkpoint-save|export)|(enable-)?unified-cache-external-linker"
    # SGLang refuses these without one of the above.
    r"|load-publish-endpoint|enable-(prefix-mm-cache|adaptive-dispatch-to-encoder|linker-mla-dedup"
    r"|pd-role-switch|kv-cache-sharding|dsa-cache-layer-split)$)"
)
# The same, for one value of an option.
_OUTSIDE_VALUES = {"--hicache-host-memory-mode": "buffer_only", "--load-format": "remote_instance"}
_DECODE_SERVER = ("--disaggregation-mode", "--disaggregation-transfer-backend")
_OF_A_PAIR = r"^--disaggregation-(?!ib-device|decode-enable-offload)"
_SIMULATED_TRANSFERS = ("mooncake", "mooncake_tcp", "nixl")
LOOPBACK_ONLY = {
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    # SGLang refuses these without a real transfer backend, or a separate encoder.
    "SGLANG_DISAGG_STAGING_BUFFER": "0",
    "SGLANG_ENABLE_EXTERNAL_ENCODER_HANDOFF": "0",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}
# After the HTTP port come NCCL's, the ranks' meeting point, and those derived from that.
_BOOTSTRAP_OFFSET = 17


def confine(args: ServeArgs, one_of_several_nodes: bool, simulated: bool, has_peer: bool = False) -> bool:
    """Returns whether the ranks, too, talk over loopback only."""
    # With no prompt in its cache a real decode server would give values that mean nothing.
    decodes_only = simulated and args.is_decode_server and not has_peer
    kept = [*args.matching(_OF_A_PAIR) * has_peer, *_DECODE_SERVER * decodes_only]
    if simulated and args.get("--hicache-storage-backend") == "file":
        kept += args.matching("^--hicache-storage-(backend|prefetch-policy)$")
    outside = [flag for flag in args.matching(_OUTSIDE) if flag not in kept]
    outside += [flag for flag, value in _OUTSIDE_VALUES.items() if args.options.get(flag) == [value]]
    if args.get("--disaggregation-mode") == "prefill" and args.count("--pp-size") > 1 and not has_peer:
        args.drop(
            *args.matching("^--speculative-"), why="with pipeline stages, only a prefill server takes them"
        )
    args.drop(*outside, why="the check stays on this machine and writes only its own files")
    if decodes_only:
        args.set(_DECODE_SERVER[1], "fake", why="there is no prefill server to fetch a prompt's cache from")
    if has_peer and (args.get(_DECODE_SERVER[1]) or "mooncake") not in _SIMULATED_TRANSFERS:
        args.set(_DECODE_SERVER[1], "mooncake", why="the check carries only Mooncake's and NIXL's transfers")
    args.drop("--node-rank", why="the check starts every node, or the one that --node names")
    # SGLang logs its arguments, and people share logs. One key for both opens /abort_request as well.
    key = secrets.token_hex(16)
    args.options |= {flag: [key] for flag in args.matching("api-key$")}
    layout = args.layout()
    port = free_block(_BOOTSTRAP_OFFSET + has_peer)
    args.set("--host", "127.0.0.1", routine=True)
    args.set("--port", port, routine=True)
    if has_peer:
        args.set("--disaggregation-bootstrap-port", port + _BOOTSTRAP_OFFSET, routine=True)
    if layout.replicas > 1 and layout.nodes == 1:
        args.drop("--nccl-port", "--dist-init-addr", why="replicas pick their own ports")
        return True
    args.set("--nccl-port", port + 1, routine=True)
    if not one_of_several_nodes:
        args.set("--dist-init-addr", f"127.0.0.1:{port + 2}", routine=True)
    if not (meeting_point := args.get("--dist-init-addr")):
        raise BadInput("--node needs the command's --dist-init-addr, at which the nodes meet")
    return meeting_point.startswith(("127.", "localhost:"))


def free_block(count: int) -> int:
    """The first of `count` free ports in a row, as SGLang derives several from each that it is given."""
    for _ in range(100):
        first = random.SystemRandom().randrange(*_RANGE, _BLOCK)
        if all(map(_is_free, range(first, first + count))) and (claim := _bind(first + _BLOCK - 1)):
            # A server binds its ports only after many seconds. Until then this one keeps other checks off.
            _claims.append(claim)
            return first
    raise CouldNotTell(f"found no {count} free ports in a row on the loopback interface")


def _bind(port: int) -> socket.socket | None:
    bound = socket.socket()
    try:
        bound.bind(("127.0.0.1", port))
    except OSError:
        bound.close()
        return None
    return bound


def _is_free(port: int) -> bool:
    if probe := _bind(port):
        probe.close()
    return probe is not None
