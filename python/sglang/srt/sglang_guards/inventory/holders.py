"""Where SGLang defines the attributes that our code reads, by what we call the object that has them.

`forward_batch.positions` is looked for in the class that `forward_batch` stands for here, and in its bases.
When a release moves a class, add its new place.
"""


def _in(module: str, *classes: str) -> tuple[str, ...]:
    return tuple(f"sglang.srt.{module}:{name}" for name in classes)


def _options(*groups: str) -> tuple[str, ...]:
    return tuple(f"sglang.srt.arg_groups.fields.{group}:*" for group in groups)


def _requests(name: str) -> tuple[str, ...]:
    return (*_in("managers.schedule_batch", name), *_in("managers.req_types", name))


_BATCH = "model_executor.forward_batch_info"
_GRAPH_CONFIG = "model_executor.cuda_graph_config"
_ARGUMENTS = (*_options("exec_", "spec", "disagg", "memory"), *_in("server_args", "ServerArgs"))
_SPECULATION = _in("speculative.eagle_info", "EagleVerifyInput", "EagleDraftInput")

_PLACES = {
    # Settings
    "envs": _in("environ", "Envs"),
    "server_args resolved_args resolved_view resolving_view": _ARGUMENTS,
    "get_parallel": (*_options("parallel"), *_in("runtime_context", "ParallelContext")),
    "get_disagg": _options("disagg"),
    "get_observability": _options("observability"),
    "get_serving": _options("serving"),
    "graph_options deterministic": _options("exec_"),
    "get_context": _in("runtime_context", "RuntimeContext"),
    "cuda_graph_config": _in(_GRAPH_CONFIG, "CudaGraphConfig"),
    "decode prefill": _in(_GRAPH_CONFIG, "PhaseConfig"),
    "model_config": _in("configs.model_config", "ModelConfig"),
    # Batches
    "forward_batch batch": _in(_BATCH, "ForwardBatch"),
    "forward_mode original_forward_mode": _in(_BATCH, "ForwardMode"),
    "schedule_batch local_batch batch_to_gather": _in("managers.schedule_batch", "ScheduleBatch"),
    "req": _in("managers.schedule_batch", "Req"),
    "mm_item": _requests("MultimodalDataItem"),
    "mm_inputs": _requests("MultimodalInputs"),
    "mlp_sync_info": _in("managers.scheduler_components.dp_attn", "MLPSyncBatchInfo"),
    "spec_info draft_input tree": _SPECULATION,
    "spec_algorithm": _in("speculative.spec_info", "SpeculativeAlgorithm"),
    "logits_metadata": _in("layers.logits_processor", "LogitsMetadata"),
    # Processes and runners
    "scheduler": _in("managers.scheduler", "Scheduler"),
    "state_reply": _in("managers.io_struct", "GetInternalStateReqOutput"),
    "tokenizer_manager": _in("managers.tokenizer_manager", "TokenizerManager"),
    "tp_worker target_worker": _in("managers.tp_worker", "TpModelWorker"),
    "model_runner": _in("model_executor.model_runner", "ModelRunner"),
    "runner decode_cuda_graph_runner": _in(
        "model_executor.runner.decode_cuda_graph_runner", "DecodeCudaGraphRunner"
    ),
    "bucket_runner": _in("model_executor.runner.row_bucket_graph_runner", "RowBucketGraphRunner"),
    "kv_receiver": _in("disaggregation.common.conn", "CommonKVReceiver"),
    "prefill_info": _in("disaggregation.common.conn", "PrefillServerInfo"),
    "coordinator tp_group": _in("distributed.parallel_state", "GroupCoordinator"),
    "communicator": _in("distributed.device_communicators.pynccl", "PyNcclCommunicator"),
    "model_registry": _in("models.registry", "_ModelRegistry"),
    "eplb_manager": _in("eplb.eplb_manager", "EPLBManager"),
    "weight_updater": _in("model_executor.model_runner_components.weight_updater", "WeightUpdater"),
    "lora_manager": _in("lora.lora_manager", "LoRAManager"),
    "lora_adapter": _in("lora.lora", "LoRAAdapter"),
    "adapter_config": _in("lora.lora_config", "LoRAConfig"),
    # Layers
    "attention": _in("layers.attention.flashinfer_backend", "FlashInferAttnBackend"),
    "attn_backend": _in("layers.attention.base_attn_backend", "AttentionBackend"),
    "metadata": _in("layers.attention.dsa_backend", "DSAMetadata"),
    "hybrid": (
        *_in("layers.attention.hybrid_linear_attn_backend", "HybridLinearAttnBackend"),
        *_in("layers.attention.hybrid_attn_backend", "HybridAttnBackend"),
    ),
    "layer": _in("layers.radix_attention", "RadixAttention"),
    "linear": _in("layers.linear", "RowParallelLinear"),
    "column_linear": _in("layers.linear", "ColumnParallelLinear"),
    "qkv_linear": _in("layers.linear", "QKVParallelLinear"),
    "replicated_linear": _in("layers.linear", "ReplicatedLinear"),
    "embedding": _in("layers.vocab_parallel_embedding", "VocabParallelEmbedding"),
    "shard_indices": _in("layers.vocab_parallel_embedding", "VocabParallelEmbeddingShardIndices"),
    "fused_moe": _in("layers.moe.fused_moe_triton.layer", "FusedMoE"),
    "logits_processor": _in("layers.logits_processor", "LogitsProcessor"),
    "kv_pool": _in("mem_cache.memory_pool", "MHATokenToKVPool"),
    "token_to_kv_pool": _in("mem_cache.deepseek_v4_memory_pool", "*"),
    "boundary": _in("layers.layer_boundary.stage", "StageBoundary"),
    "scope": _in("layers.layer_boundary.exit", "*"),
    "dispatch_output": _in("layers.moe.token_dispatcher.standard", "StandardDispatchOutput"),
    "state": _in("models.deepseek_v4_mhc", "HcState"),
}
HOLDERS = {word: places for words, places in _PLACES.items() for word in words.split()}

# Our code does without these, so it cannot tell a release that lacks one from a release that renamed it.
NOT_IN_EVERY_RELEASE = {
    "enable_pdmux",
    "lm_head_vp_size",
    "request_window",
    "RowBucketGraphRunner.max_rows",
    "RowBucketGraphRunner.row_step",
    "RowParallelLinear.tp_group",
    "RowParallelLinear.tp_rank",
    "RowParallelLinear.tp_size",
}
