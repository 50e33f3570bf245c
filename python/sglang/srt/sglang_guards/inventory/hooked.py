"""Everything of SGLang's that the check wraps or replaces. `trace/hooking.py` takes only these."""

from .name import Name


def _srt(*places: str, is_optional: bool = False) -> Name:
    return Name(tuple(f"sglang.srt.{place}" for place in places), is_optional)


# Processes
RUN_SCHEDULER = _srt("managers.scheduler:run_scheduler_process")
LOAD_PLUGINS = _srt("managers.scheduler:load_plugins")
SCHEDULER_START = _srt("managers.scheduler:Scheduler.__init__")
EVENT_LOOP = _srt("managers.scheduler:Scheduler.run_event_loop")
OVERLAP_LOOP = _srt("managers.scheduler:Scheduler.event_loop_overlap")
TAKE_REQUESTS = _srt("managers.scheduler:Scheduler.process_input_requests")
RUN_BATCH = _srt("managers.scheduler:Scheduler.run_batch")
HAS_ROOM_TO_DECODE = _srt("managers.schedule_batch:ScheduleBatch.check_decode_mem")
ABORT_REQUEST = _srt("managers.tokenizer_manager:TokenizerManager.abort_request")
TELL_DP_RANKS = _srt("managers.data_parallel_controller:DataParallelController.send_control_message")
PARSE_ARGUMENTS = _srt("server_args:prepare_server_args")
WAIT_FOR_PORT = _srt("server_args:wait_port_available")

# Loading
MODEL_REGISTRY = _srt("models.registry:ModelRegistry")
DUMMY_WEIGHTS = _srt("model_loader.weight_utils:initialize_dummy_weights")
GET_TOKENIZER = _srt(
    "hf_transformers.tokenizer:get_tokenizer", "utils.hf_transformers.tokenizer:get_tokenizer"
)
CHAT_ENCODING = _srt("entrypoints.openai.chat_encoding:resolve_chat_encoding_spec")
LOAD_AUDIO = _srt("utils.common:load_audio", "multimodal.media_io:load_audio", is_optional=True)
ENGRAM_TOKENS = _srt("layers.engram:build_compressed_token_map", is_optional=True)

# Only to save time, or to be given more of it
LOADING_TIME_LIMIT = _srt(
    "model_executor.model_runner_components.load_model_utils:UNBALANCED_MODEL_LOADING_TIMEOUT_S",
    is_optional=True,
)
WARM_UP = _srt("entrypoints.http_server:_execute_server_warmup", is_optional=True)
ON_IDLE = _srt("managers.scheduler:Scheduler.on_idle", is_optional=True)

# The stages of a start
_RUNNER = "model_executor.model_runner:ModelRunner"
LOAD_MODEL = _srt(f"{_RUNNER}.load_model")
ALLOCATE_POOLS = _srt(f"{_RUNNER}.alloc_memory_pool")
START_ATTENTION = _srt(f"{_RUNNER}.init_attention_backends", is_optional=True)
CAPTURE_GRAPH = _srt(
    "model_executor.runner.base_cuda_graph_runner:BaseCudaGraphRunner.capture_one_shape", is_optional=True
)

LISTED_MEMORY = _srt(
    "utils.common:get_nvgpu_memory_capacity", "utils.device:get_nvgpu_memory_capacity", is_optional=True
)

# A step
FORWARD = _srt("model_executor.model_runner:ModelRunner.forward")
PAD_BATCH = _srt("model_executor.forward_batch_info:ForwardBatch.prepare_mlp_sync_batch")
EMBEDDING = _srt("layers.vocab_parallel_embedding:VocabParallelEmbedding.forward")
EMBED_ITEMS = _srt("managers.mm_schedule:get_embedding_and_mask")
ATTENTION_LAYER = _srt("layers.radix_attention:RadixAttention.forward")
ATTENTION_BACKEND = _srt("layers.attention.base_attn_backend:AttentionBackend.forward")
ROW_PARALLEL = _srt("layers.linear:RowParallelLinear.forward")
COLUMN_PARALLEL = _srt("layers.linear:ColumnParallelLinear.forward")
REPLICATED = _srt("layers.linear:ReplicatedLinear.forward")
EXPERTS = _srt("layers.moe.fused_moe_triton.layer:FusedMoE.forward_impl")
LOGITS = _srt("layers.logits_processor:LogitsProcessor._get_logits")
LM_HEAD = _srt("layers.logits_processor:LogitsProcessor._compute_lm_head")

# Graphs
_RUNNERS = "model_executor.runner"
DECODE_SIZES = _srt(f"{_RUNNERS}.base_cuda_graph_runner:get_batch_sizes_to_capture")
DECODE_CAPTURE = _srt(f"{_RUNNERS}.decode_cuda_graph_runner:DecodeCudaGraphRunner.capture")
DECODE_FITS = _srt(f"{_RUNNERS}.decode_cuda_graph_runner:DecodeCudaGraphRunner.can_run_graph")
PREFILL_START = _srt(f"{_RUNNERS}.prefill_cuda_graph_runner:PrefillCudaGraphRunner.__init__")
PREFILL_FITS = _srt(f"{_RUNNERS}.prefill_cuda_graph_runner:PrefillCudaGraphRunner.can_replay_locally")
BUCKETS_START = _srt(f"{_RUNNERS}.row_bucket_graph_runner:RowBucketGraphRunner.__init__", is_optional=True)

# From prefill to decode
TRANSFER_START = _srt("disaggregation.common.conn:CommonKVManager.__init__")
OFFER_CACHE = _srt("disaggregation.common.conn:CommonKVSender.__init__")
CHOOSE_SENDER = _srt("disaggregation.common.conn:CommonKVReceiver.init")
SEND_PAGES = _srt("disaggregation.base.conn:BaseKVSender.send")
AWAIT_PAGES = _srt("disaggregation.base.conn:BaseKVReceiver.send_metadata")
TAKE_TRANSFER = _srt("disaggregation.decode:DecodeTransferQueue._commit_transfer_to_req")
START_DECODING = _srt("disaggregation.decode:SchedulerDisaggregationDecodeMixin.get_new_prebuilt_batch")

# Features that the traffic asks for. Without one of these, its feature is not seen to run.
_LORA, _EPLB = "lora.lora_manager:LoRAManager", "eplb.eplb_manager:EPLBManager"
_LOADER = "model_loader.loader:DefaultModelLoader"
ADAPTER_WEIGHTS = _srt("lora.lora:LoRAAdapter.initialize_weights", is_optional=True)
VALIDATE_ADAPTER = _srt(f"{_LORA}.validate_new_adapter", is_optional=True)
LOAD_ADAPTERS = _srt(f"{_LORA}.init_lora_adapters", is_optional=True)
COUNT_PASS = _srt(f"{_EPLB}.on_forward_pass_end", is_optional=True)
REBALANCE = _srt(f"{_EPLB}.rebalance", is_optional=True)
MOVE_EXPERTS = _srt("eplb.expert_location_updater:ExpertLocationUpdater.update", is_optional=True)
UPDATE_FROM_DISK = _srt(
    "model_executor.model_runner_components.weight_updater:WeightUpdater.update_weights_from_disk",
    is_optional=True,
)
READ_WEIGHTS = _srt(f"{_LOADER}._get_weights_iterator", is_optional=True)
LOAD_WEIGHTS = _srt(f"{_LOADER}.load_weights_only", is_optional=True)

# Kernels
LOAD_JIT = Name.at("sglang.kernels.jit.utils.compile.loader:load_jit")
REGISTER_JIT_CLASS = Name.at("sglang.kernels.jit.utils.common:lazy_register_class")

# Collectives
_LINKS = "distributed.device_communicators.custom_all_reduce_utils"
_NCCL = "distributed.device_communicators.pynccl:PyNcclCommunicator"
GROUP_START = _srt("distributed.parallel_state:GroupCoordinator.__init__")
GROUP_ALL_GATHER = _srt("distributed.parallel_state:GroupCoordinator.all_gather")
MULTIMEM_GATHER = _srt("distributed.device_communicators.triton_symm_mem_ag:MultimemAllGatherer.__call__")
SHARED_MEMORY_GATHER = _srt(
    "managers.scheduler_components.shm_tag_exchange:ShmTagExchange.allgather", is_optional=True
)
IS_ON_ONE_NODE = _srt("distributed.parallel_state:in_the_same_node_as")
IS_FULL_NVLINK = _srt(f"{_LINKS}:is_full_nvlink")
CAN_P2P = _srt(f"{_LINKS}:can_p2p")
IS_ONE_CLIQUE = _srt(f"{_LINKS}:is_one_nvlink_clique")
PHYSICAL_INDEX = _srt(f"{_LINKS}:resolve_physical_device_index", is_optional=True)
NCCL_START = _srt(f"{_NCCL}.__init__")
NCCL_GROUP_START = _srt(f"{_NCCL}.group_start")
NCCL_GROUP_END = _srt(f"{_NCCL}.group_end")
NCCL_STREAM = _srt(f"{_NCCL}._resolve_stream")
NCCL_ALL_REDUCE = _srt(f"{_NCCL}.all_reduce")
NCCL_OUTPLACE_ALL_REDUCE = _srt(f"{_NCCL}.outplace_all_reduce")
NCCL_ALL_GATHER = _srt(f"{_NCCL}.all_gather")
NCCL_REDUCE_SCATTER = _srt(f"{_NCCL}.reduce_scatter")
NCCL_ALL_TO_ALL = _srt(f"{_NCCL}.all_to_all_single")
NCCL_BROADCAST = _srt(f"{_NCCL}.broadcast")
