"""Times real SGLang on a real GPU, without and with the SDPA policy. The weights are random."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import torch
from sglang_guards import plugin
from sglang_guards.launch.hooks import loopback

# Here, so that the scheduler process, which imports this file, gets it too.
loopback.install()

LLAMA_8B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}
V41_TOWER = SimpleNamespace(
    vision_n_layers=32,
    vision_dim=1024,
    vision_inter_dim=2816,
    vision_n_heads=16,
    vision_patch_size=14,
    vision_rope_theta=10000,
)


def torch_native(folder):
    import sglang

    (folder / "config.json").write_text(json.dumps(LLAMA_8B))
    engine = sglang.Engine(
        model_path=str(folder),
        load_format="dummy",
        skip_tokenizer_init=True,
        attention_backend="torch_native",
        sampling_backend="pytorch",
        grammar_backend="none",
        max_total_tokens=8192,
        disable_radix_cache=True,
    )

    def tokens_per_second(prompt, tokens):
        sampling = {"max_new_tokens": tokens, "temperature": 0, "ignore_eos": True}
        start = time.perf_counter()
        reply = engine.generate(input_ids=list(range(10, 10 + prompt)), sampling_params=sampling)
        return reply["meta_info"]["completion_tokens"] / (time.perf_counter() - start)

    try:
        tokens_per_second(64, 8)
        return {
            "tokens/s, new lengths": tokens_per_second(512, 96),
            "tokens/s, the same lengths again": tokens_per_second(512, 96),
        }
    finally:
        engine.shutdown()


def tower(folder):
    from sglang.srt.configs.load_config import LoadConfig
    from sglang.srt.distributed import init_distributed_environment, initialize_model_parallel
    from sglang.srt.model_loader import loader
    from sglang.srt.models.deepseek_v41_vit import ViT
    from sglang.srt.plugins import load_plugins
    from sglang.srt.runtime_context import get_context

    load_plugins()
    get_context().override_server_args(mm_attention_backend="sdpa").install()
    init_distributed_environment(1, 0, f"file://{folder}/store", 0, backend="gloo")
    initialize_model_parallel()
    loader.get_model_loader(LoadConfig(load_format="dummy"))
    torch.set_default_dtype(torch.bfloat16)
    with torch.device("cuda"):
        model = ViT(V41_TOWER).requires_grad_(False)
    for weight in model.parameters():
        weight.normal_(std=0.02) if weight.dim() > 1 else weight.fill_(1)

    @torch.inference_mode()
    def milliseconds(rows, columns):
        patches = torch.randn(rows * columns, 3, 14, 14, device="cuda")
        torch.cuda.synchronize()
        start = time.perf_counter()
        model(patches, rows, columns)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e3

    milliseconds(24, 24)
    results = {}
    for rows, columns in ((73, 73), (64, 128)):
        times = [milliseconds(rows, columns) for _ in range(50)]
        results[f"ms, {rows * columns} patches, first image"] = times[0]
        results[f"ms, {rows * columns} patches, steady"] = statistics.median(times[25:])
    return results


WORK = {"torch-native": torch_native, "tower": tower}


def spawn(work, disabled):
    with tempfile.TemporaryDirectory() as folder:
        env = {"SGLANG_GUARDS_DISABLE": disabled, "SGLANG_HOST_IP": "127.0.0.1", "CUDA_CACHE_PATH": folder}
        command = [sys.executable, __file__, work, "--worker", folder]
        subprocess.run(command, env=os.environ | env, stdout=sys.stderr, check=True)
        return json.loads(Path(folder, "results.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=WORK)
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs an NVIDIA GPU")
    if options.worker:
        results = WORK[options.work](options.worker)
        if ("sdpa-policy" in plugin.applied()) == bool(os.environ.get("SGLANG_GUARDS_DISABLE")):
            sys.exit("the patch was not applied: is sglang-guards installed?")
        (options.worker / "results.json").write_text(json.dumps(results))
        return
    patched, stock = spawn(options.work, ""), spawn(options.work, "all")
    print(f"{torch.cuda.get_device_name():36}{'stock':>10}{'patched':>10}")
    for title in stock:
        print(f"{title:36}{stock[title]:10.1f}{patched[title]:10.1f}")


if __name__ == "__main__":
    main()
