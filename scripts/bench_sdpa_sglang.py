"""Times SGLang's own V4.1 tower and Whisper encoder on a real GPU, and compares their outputs.

The CPU bounds these models, and two processes differ by more than the kernels do. So the contenders take
turns at each input in one process, and cuDNN off runs twice to show the noise.
"""

import argparse
import contextlib
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from sglang_guards import plugin
from sglang_guards.sdpa import entry

CONTENDERS = "stock", "cuDNN off", "cuDNN off again", "patched", "no attention"
STOCK, OFF, OFF_AGAIN, PATCHED, NO_ATTENTION = CONTENDERS
V41_TOWER = SimpleNamespace(
    vision_n_layers=32,
    vision_dim=1024,
    vision_inter_dim=2816,
    vision_n_heads=16,
    vision_patch_size=14,
    vision_rope_theta=10000,
)


def tower(options):
    """With random weights. Returns the model, and what draws its input."""
    from sglang.srt.models.deepseek_v41_vit import ViT

    torch.set_default_dtype(torch.bfloat16)
    with torch.device("cuda"):
        model = ViT(V41_TOWER)
    for weight in model.parameters():
        weight.normal_(std=0.02) if weight.dim() > 1 else weight.fill_(1)

    def draw(chance):
        rows, columns = chance.randint(24, 90), chance.randint(24, 90)
        return torch.randn(rows * columns, 3, 14, 14, device="cuda"), rows, columns

    return model, draw


def whisper(options):
    from safetensors.torch import load_file
    from sglang.srt.models.whisper import WhisperForConditionalGeneration
    from transformers import WhisperConfig

    config = WhisperConfig.from_pretrained(options.whisper)
    torch.set_default_dtype(torch.float16)
    with torch.device("cuda"):
        model = WhisperForConditionalGeneration(config)
    model.load_weights(load_file(options.whisper / "model.safetensors").items())
    positions = torch.arange(config.max_source_positions, device="cuda")

    def draw(chance):
        spectra = torch.randn(chance.randint(1, 16), config.num_mel_bins, 2 * len(positions), device="cuda")
        return spectra * 0.3, positions, None

    return model.encoder, draw


WORK = {tower: 120, whisper: 600}


def start_sglang(folder):
    os.environ |= {"SGLANG_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    from sglang.srt.configs.load_config import LoadConfig
    from sglang.srt.distributed import init_distributed_environment, initialize_model_parallel
    from sglang.srt.model_loader import loader
    from sglang.srt.plugins import load_plugins
    from sglang.srt.runtime_context import get_context, get_parallel

    load_plugins()
    if "sdpa-policy" not in plugin.applied():
        sys.exit("the patch was not applied: is sglang-guards installed?")
    get_context().override_server_args(mm_attention_backend="sdpa").install()
    init_distributed_environment(1, 0, f"file://{folder}/store", 0, backend="gloo")
    initialize_model_parallel()
    get_parallel().override_permanently(tp_rank=0)
    loader.get_model_loader(LoadConfig(load_format="dummy"))


def switch_to(contender):
    """The policy has no public way out, so this takes its kernel off torch's operator."""
    registration = entry._register()
    if contender != PATCHED:
        registration._destroy()
        entry._register.cache_clear()
    torch.backends.cuda.enable_cudnn_sdp(contender in (STOCK, PATCHED))
    if contender == NO_ATTENTION:
        return mock.patch("torch.nn.functional.scaled_dot_product_attention", lambda query, *_, **__: query)
    return contextlib.nullcontext()


def step(contender, model, inputs):
    """Its seconds, and its output."""
    with switch_to(contender):
        torch.cuda.synchronize()
        start = time.perf_counter()
        output = model(*inputs)
        torch.cuda.synchronize()
        return time.perf_counter() - start, output.float()


@torch.no_grad()
def run(work, options):
    torch.manual_seed(0)
    model, draw = work(options)
    inputs = draw(random.Random(-1))
    for contender in CONTENDERS:  # As a server's warmup does.
        step(contender, model, inputs)
    sizes, order = random.Random(options.seed), random.Random(0)
    times, distances = ({contender: [] for contender in CONTENDERS} for _ in range(2))
    for _ in range(max(2, round(WORK[work] * options.share))):
        inputs = draw(sizes)
        step(OFF, model, inputs)  # The first to meet a size pays for its memory and its matrix kernels.
        results = {name: step(name, model, inputs) for name in order.sample(CONTENDERS, len(CONTENDERS))}
        stock = results[STOCK][1]
        for name, (seconds, output) in results.items():
            times[name].append(seconds)
            distances[name].append((torch.dist(output, stock) / stock.norm()).item())
    print(f"{work.__name__:16} ms a step   of off  median step  stall, ms  from stock")
    for name, steps in times.items():
        pairs = list(zip(steps, times[OFF], strict=True))
        print(
            f"{name:16}{statistics.mean(steps) * 1e3:10.2f}{sum(steps) / sum(times[OFF]):9.3f}"
            f"{statistics.median(a / b for a, b in pairs):13.3f}{max(a - b for a, b in pairs) * 1e3:11.1f}"
            f"{max(distances[name]):12.5f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "whisper", type=Path, nargs="?", help="a folder with config.json and model.safetensors"
    )
    parser.add_argument("--seed", type=int, default=0, help="draws the sizes")
    parser.add_argument("--share", type=float, default=1.0, help="of each model's steps")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs an NVIDIA GPU")
    with tempfile.TemporaryDirectory() as folder:
        start_sglang(folder)
        print(torch.cuda.get_device_name())
        for work in WORK if options.whisper else [tower]:
            run(work, options)


if __name__ == "__main__":
    main()
