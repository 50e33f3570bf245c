"""The kinds of work in bench_sdpa.py. Each function draws one step, as a list of calls."""

from functools import partial

import torch

LAYERS = 32


def tensor(batch, tokens, heads, width, dtype=torch.bfloat16):
    return torch.randn(batch, tokens, heads, width, dtype=dtype, device="cuda").transpose(1, 2)


def layers(*inputs, **options):
    return [(inputs, options)] * LAYERS


def patches(chance):
    return chance.randint(24, 90) * chance.randint(24, 90)


def image(batch, tokens):
    return [tensor(batch, tokens, 16, 64) for _ in "qkv"]


def audio(chance, index):
    batch = chance.randint(1, 16)
    return layers(*(tensor(batch, 1500, 20, 64, torch.float16) for _ in "qkv"))


def views(width, chance, index):
    return layers(*tensor(1, patches(chance), 3 * 16, width).chunk(3, dim=1))


def batches(chance, index):
    return layers(*image(chance.randint(2, 4), patches(chance)))


def prefill(chance, index, laid_out=lambda tensor: tensor):
    tokens = chance.randint(256, 8192)
    inputs = (laid_out(tensor(1, tokens, heads, 128)) for heads in (32, 8, 8))
    return layers(*inputs, is_causal=True, enable_gqa=True)


def block_mask(chance, index):
    tokens = patches(chance)
    block = torch.arange(tokens, device="cuda") // chance.randint(64, tokens)
    return layers(*image(1, tokens), block[:, None] == block)


def decode(chance, index):
    """Every call has a new key length."""
    query, first = tensor(1, 1, 32, 128, torch.float16), 512 + 50 * index
    caches = ([tensor(1, keys, 8, 128, torch.float16) for _ in "kv"] for keys in range(first, first + 50))
    return [((query, *cache), {"enable_gqa": True}) for cache in caches]


def mixed(chance, index):
    return layers(*image(1, patches(chance)))


# With the number of steps. Most kinds take about eight seconds on a Hopper GPU with cuDNN off.
WORK = {
    "audio": (audio, 700),
    "views": (partial(views, 64), 1100),
    "views-72": (partial(views, 72), 750),
    "batches": (batches, 400),
    "prefill": (prefill, 400),
    "block-mask": (block_mask, 320),
    "head-major": (partial(prefill, laid_out=torch.Tensor.contiguous), 300),
    "decode": (decode, 200),
    "one-size": (lambda chance, index: layers(*image(1, 8192)), 250),
    "60-mixed": (mixed, 60),
    "2000-mixed": (mixed, 2000),
}
MASKED = {"block-mask"}
