"""FlashInfer."""

import logging

from ...gpus import Gpu
from ..standins import kernel, provide
from .sgl_kernel import like_input


def install(gpu: Gpu) -> None:
    provide("flashinfer.logger", logging.getLogger("flashinfer"))
    kernel("flashinfer.rmsnorm flashinfer.gemma_rmsnorm")(like_input)
