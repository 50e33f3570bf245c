"""sdpa_rank.py flash3|cudnn RANK: prints a digest of the attention over each of 400 mixed images."""

import hashlib
import json
import logging.handlers
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from sglang_guards import sdpa
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attention

LAYERS = 32


def tower(patches, masked, seed):
    """Each layer's query is the result of the one before, so that a bit of any call shows in the last."""
    numbers = torch.Generator("cuda").manual_seed(seed)
    inputs = torch.randn(3, 1, patches, 16, 64, generator=numbers, device="cuda", dtype=torch.bfloat16)
    query, key, value = inputs.transpose(2, 3)
    block = torch.arange(patches, device="cuda") // 700
    mask = block[:, None] == block if masked else None
    for _ in range(LAYERS):
        query = query + attention(query, key, value, mask)
    return hashlib.sha256(query.contiguous().view(torch.uint8).cpu().numpy()).hexdigest()


def capture(patches):
    query = torch.zeros(1, patches, 16, 64, device="cuda", dtype=torch.bfloat16).transpose(1, 2)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        attention(query, query, query)  # cuDNN cannot start in a thread during a capture.
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        for _ in range(10 * LAYERS):
            attention(query, query, query)


def main(faster, rank):
    if faster != "flash3":
        sys.modules.update(sgl_fa3=None, sgl_kernel=None)
    logger = logging.getLogger("sglang_guards.sdpa")
    logger.setLevel(logging.INFO)
    logger.addHandler(log := logging.handlers.BufferingHandler(100))
    sdpa.install()
    chance, images, threads = random.Random(0), [], [ThreadPoolExecutor(1) for _ in range(1 + rank)]
    for seed in range(400):
        # A third of them have one of a few common sizes, and so recur.
        patches = (
            chance.choice((4096, 6400)) if seed % 3 == 0 else chance.randint(24, 90) * chance.randint(24, 90)
        )
        if rank and seed % 10 == 1:
            time.sleep(0.05)
            capture(6400)
        images.append(threads[seed % len(threads)].submit(tower, patches, seed % 5 == 4, seed).result())
    print(json.dumps({"images": images, "kernels": [record.args[0] for record in log.buffer]}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
