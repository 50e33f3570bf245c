"""Every patch. Each file sits at the path of the SGLang code that it edits, and imports no torch."""

from .entrypoints import http_server
from .kernels import boundary, combine, gated_residual, pre_post, sinkhorn, stats
from .layers import engram
from .layers.attention import deepseek_v4_backend
from .model_executor.runner import eager_runner
from .model_executor.runner_backend import utils
from .model_loader import loader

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
    utils.PATCH,
)
