"""Every patch. Each file sits at the path of the SGLang code that it edits, and imports no torch."""

from .batch_overlap import two_batch_overlap
from .entrypoints import http_server
from .kernels import boundary, combine, gated_residual, pre_post, sinkhorn, stats
from .layers import engram
from .layers.attention import deepseek_v4_backend, dsa_backend, flashinfer_backends
from .layers.moe import flashinfer_cutlass, fused_moe_triton
from .model_executor import forward_batch_info
from .model_executor.runner import eager_runner
from .model_executor.runner_backend import utils as graph_backends
from .model_loader import loader
from .models import nemotron_h
from .models import utils as model_utils

PATCHES = (
    sinkhorn.PATCH,
    pre_post.PATCH,
    combine.PATCH,
    stats.PATCH,
    boundary.PATCH,
    gated_residual.PATCH,
    deepseek_v4_backend.PATCH,
    engram.PATCH,
    eager_runner.PATCH,
    http_server.PATCH,
    loader.PATCH,
    graph_backends.PATCH,
    model_utils.PATCH,
    flashinfer_cutlass.PATCH,
    fused_moe_triton.PATCH,
    nemotron_h.PATCH,
    forward_batch_info.PATCH,
    forward_batch_info.EMPTY_VERIFY_PATCH,
    dsa_backend.PATCH,
    two_batch_overlap.PATCH,
    flashinfer_backends.PATCH,
    flashinfer_backends.MLA_PATCH,
)
