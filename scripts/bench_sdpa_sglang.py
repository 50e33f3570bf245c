"""Times SGLang's own V4.1 tower and Whisper encoder on a real GPU, and compares their outputs."""

import argparse
import logging
import multiprocessing
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from threading import BrokenBarrierError
from types import SimpleNamespace

import torch
from sglang_guards import plugin

STOCK, OFF, PATCHED, NO_ATTENTION = CONTENDERS = "stock", "cuDNN off", "patched", "no attention"
V41_TOWER = SimpleNamespace(
    vision_n_layers=32,
    vision_dim=1024,
    vision_inter_dim=2816,
    vision_n_heads=16,
    vision_patch_size=14,
    vision_rope_theta=10000,
)
MOST_SECONDS = 6  # For each contender. Stock would take minutes over images of mixed sizes.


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


def start_sglang(contender, folder):
    os.environ["SGLANG_GUARDS_DISABLE"] = "" if contender == PATCHED else "all"
    os.environ["CUDA_CACHE_PATH"] = folder
    from sglang.srt.configs.load_config import LoadConfig
    from sglang.srt.distributed import init_distributed_environment, initialize_model_parallel
    from sglang.srt.model_loader import loader
    from sglang.srt.plugins import load_plugins
    from sglang.srt.runtime_context import get_context, get_parallel

    load_plugins()
    if ("sdpa-policy" in plugin.applied()) != (contender == PATCHED):
        raise RuntimeError("the patch was not applied: is sglang-guards installed?")
    get_context().override_server_args(mm_attention_backend="sdpa").install()
    init_distributed_environment(1, 0, f"file://{folder}/store", 0, backend="gloo")
    initialize_model_parallel()
    get_parallel().override_permanently(tp_rank=0)
    loader.get_model_loader(LoadConfig(load_format="dummy"))
    torch.backends.cuda.enable_cudnn_sdp(contender != OFF)
    if contender == NO_ATTENTION:
        torch.nn.functional.scaled_dot_product_attention = lambda query, *args, **kwargs: query


@torch.no_grad()
def run(work, contender, options, all_loaded, turn):
    """The seconds of each step, and the outputs for three more inputs."""
    logging.getLogger("sglang_guards.sdpa").setLevel(logging.INFO)
    logging.getLogger("sglang_guards.sdpa").addHandler(logging.StreamHandler())
    with tempfile.TemporaryDirectory() as folder:
        try:
            start_sglang(contender, folder)
            torch.manual_seed(0)
            model, draw = work(options)
            model(*draw(random.Random(-1)))  # As a server's warmup does.
        except BaseException:
            all_loaded.abort()
            raise
        all_loaded.wait()
        with turn:
            chance, times = random.Random(options.seed), []
            while len(times) < WORK[work] * options.share and sum(times) < MOST_SECONDS:
                inputs = draw(chance)
                torch.cuda.synchronize()
                start = time.perf_counter()
                model(*inputs)
                torch.cuda.synchronize()
                times.append(time.perf_counter() - start)
            print(f"{work.__name__}, {contender}: {len(times)} steps in {sum(times):.2f} s", file=sys.stderr)
            torch.manual_seed(1)
            outputs = [model(*draw(random.Random(seed))).flatten()[::7] for seed in (0, 5, 6)]
            return times, torch.cat(outputs).float().cpu().numpy()


def report(work, results):
    (_, stock), (off, _) = results[STOCK], results[OFF]
    rest = results[NO_ATTENTION][0]
    print(f"{work.__name__:14}   ms a step   of off  attention  stall, ms  from stock")
    for contender in (STOCK, OFF, PATCHED):
        times, output = results[contender]
        steps = min(len(times), len(off), len(rest))
        ours, theirs, other = (sum(each[:steps]) for each in (times, off, rest))
        stall = max(a - b for a, b in zip(times, off, strict=False))
        distance = torch.dist(torch.tensor(output), torch.tensor(stock)) / torch.tensor(stock).norm()
        print(
            f"{contender:14}{ours / steps * 1e3:12.2f}{ours / theirs:9.2f}"
            f"{(ours - other) / (theirs - other):11.2f}{stall * 1e3:11.1f}{distance:12.5f}"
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
    os.environ |= {"SGLANG_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    spawn, works = multiprocessing.get_context("spawn"), [*WORK] if options.whisper else [tower]
    cells = [(work, name) for work in works for name in CONTENDERS]
    # They load side by side, and are then timed one after another.
    with spawn.Manager() as shared, ProcessPoolExecutor(len(cells), spawn) as processes:
        order = shared.Barrier(len(cells)), shared.Lock()
        results = {cell: processes.submit(run, *cell, options, *order) for cell in cells}
        failures = [error for result in results.values() if (error := result.exception())]
    if failures:
        raise min(failures, key=lambda error: isinstance(error, BrokenBarrierError))
    print(torch.cuda.get_device_name())
    for work in works:
        report(work, {name: results[work, name].result() for name in CONTENDERS})


if __name__ == "__main__":
    main()
