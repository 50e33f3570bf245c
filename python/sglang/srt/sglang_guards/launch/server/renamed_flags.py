"""What became of old flags and values, where the source of the supported releases no longer says.

A release's own word comes first: nothing here applies to a flag or a value that it takes.
"""

# Each option's spellings, old and new. Whichever the release has stands for the others, with the same value.
SYNONYMS = (
    ("--cuda-graph-max-bs", "--cuda-graph-max-bs-decode"),
    ("--cuda-graph-bs", "--cuda-graph-bs-decode"),
    ("--piecewise-cuda-graph-max-tokens", "--cuda-graph-max-bs-prefill"),
    ("--piecewise-cuda-graph-tokens", "--cuda-graph-bs-prefill"),
    ("--piecewise-cuda-graph-compiler", "--cuda-graph-tc-compiler"),
    ("--mamba-scheduler-strategy", "--mamba-radix-cache-strategy"),
    ("--nsa-prefill", "--nsa-prefill-backend", "--dsa-prefill-backend"),
    ("--nsa-decode", "--nsa-decode-backend", "--dsa-decode-backend"),
    ("--nsa-prefill-cp-mode", "--dsa-prefill-cp-mode", "--prefill-cp-mode", "--cp-strategy"),
    ("--enable-deepep-waterfill", "--enable-waterfill"),
    ("--enable-gdn-replayssm-spec", "--enable-linear-replayssm-spec"),
    ("--enable-hierarchical-cache", "--enable-hicache"),
    ("--speculative-draft", "--speculative-draft-model", "--speculative-draft-model-path"),
    ("--speculative-dflash-draft-window-size", "--speculative-draft-window-size"),
    ("--max-loaded-loras", "--max-host-loras"),
    ("--max-loras-per-batch", "--max-device-loras"),
    ("--lora-eviction-policy", "--device-lora-eviction-policy"),
    ("--max-micro-batch-size", "--pp-max-micro-batch-size"),
    ("--optimistic-prefill-retries", "--optimistic-prefill-attempts"),
    ("--stream-output", "--incremental-streaming-output"),
    ("--oltp-traces-endpoint", "--otlp-traces-endpoint"),
    ("--file-storage-pth", "--file-storage-path"),
    ("--kt-amx-method", "--kt-method"),
    ("--kt-amx-weight-path", "--kt-weight-path"),
    ("--impl", "--model-impl"),
    ("--quant", "--quantization"),
)

# Switches that became the value of another option.
SWITCHES = {
    "--enable-ep-moe": "--ep-size {tp}",
    "--enable-deepep-moe": "--moe-a2a-backend deepep",
    "--enable-flashinfer-moe": "--moe-runner-backend flashinfer_cutlass",
    "--enable-flashinfer-cutlass-moe": "--moe-runner-backend flashinfer_cutlass",
    "--enable-flashinfer-cutedsl-moe": "--moe-runner-backend flashinfer_cutedsl",
    "--enable-flashinfer-mxfp4-moe": "--moe-runner-backend flashinfer_mxfp4",
    "--enable-flashinfer-trtllm-moe": "--moe-runner-backend flashinfer_trtllm",
    "--enable-triton-kernel-moe": "--moe-runner-backend triton_kernel",
    "--enable-flashinfer-mla": "--attention-backend flashinfer",
    "--enable-flashmla": "--attention-backend flashmla",
    "--disable-flashinfer": "--attention-backend triton",
    "--disable-flashinfer-sampling": "--sampling-backend pytorch",
    "--disable-piecewise-cuda-graph": "--cuda-graph-backend-prefill disabled",
    "--enforce-piecewise-cuda-graph": "--cuda-graph-backend-prefill tc_piecewise",
    "--enable-breakable-cuda-graph": "--cuda-graph-backend-prefill breakable",
    "--enable-prefill-context-parallel": "--enable-prefill-cp --cp-strategy zigzag",
    "--enable-nsa-prefill-context-parallel": "--enable-prefill-cp --cp-strategy interleave",
    "--enable-dsa-prefill-context-parallel": "--enable-prefill-cp --cp-strategy interleave",
    "--enable-expert-distribution-metrics": "--expert-balancedness-report-mode server_log",
    "--elastic-ep-rejoin": "--elastic-ep-join-mode recover",
    "--keep-mm-feature-on-device": "--mm-feature-transport cuda_ipc",
}

# Flags that went with no successor.
_GONE = """
    collect-tokens-histogram custom-sigquit-handler debug-tensor-dump-inject debug-tensor-dump-prefill-only
    disable-disk-cache disable-jump-forward disable-mla disable-overlap-cg-plan disaggregation-decode-dp
    disaggregation-decode-enable-fake-auto disaggregation-decode-tp disaggregation-prefill-pp
    ds-channel-config-path ds-heavy-channel-num ds-heavy-channel-type ds-heavy-token-num
    ds-sparse-decode-threshold enable-beta-spec enable-double-sparsity enable-nan-detection
    enable-overlap-schedule enable-pdmux enable-piecewise-cuda-graph grpc-http-sidecar-port
    hybrid-kvcache-ratio load-watch-interval mm-max-concurrent-calls mm-per-request-timeout
    multi-item-scoring-delimiter n-share-experts-fusion pdlb-url pdmux-config-path prefill-round-robin-balance
    sm-group-num smg-grpc-mode smg-http-sidecar-port speculative-ngram-branch-length
    speculative-ngram-max-match-window-size speculative-ngram-min-match-window-size
    speculative-skip-dp-mlp-sync stat-loggers torchao-config
"""
FLAGS = frozenset(
    {*SWITCHES, *(flag for group in SYNONYMS for flag in group), *(f"--{name}" for name in _GONE.split())}
)

# By the end of an option's name, what to write for a value that the release lacks. None is its default.
VALUES: dict[str, dict[str, str | None]] = {
    "a2a-backend": {"flashinfer_nvlink_one_sided": "flashinfer"},
    "attention-backend": {"cutlass_mla": None, "dual_chunk_flash_attn": None},
    "moe-runner-backend": {"triton_kernel": None},
    "fp4-gemm-backend": {"cutlass": "flashinfer_cutlass"},
    "bf16-gemm-backend": {"flashinfer_pr4266": None},
    "cuda-graph-backend-prefill": {"tc_piecewise": "breakable"},
    "cp-strategy": {"in-seq-split": "zigzag", "round-robin-split": "interleave"},
    "load-balance-method": {
        "shortest_queue": "total_requests",
        "minimum_tokens": "total_tokens",
        "decode_round_robin": "round_robin",
    },
    "schedule-policy": {"priority": None},
}
