"""Times SGLang's `torch_native` backend on a real GPU, without and with the SDPA policy."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from bench_models import LLAMA_8B
from sglang_guards import plugin
from sglang_guards.launch.hooks import loopback

# Here, so that the scheduler process, which imports this file, gets it too.
loopback.install()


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


def spawn(disabled):
    with tempfile.TemporaryDirectory() as folder:
        env = {"SGLANG_GUARDS_DISABLE": disabled, "SGLANG_HOST_IP": "127.0.0.1", "CUDA_CACHE_PATH": folder}
        command = [sys.executable, __file__, "--worker", folder]
        subprocess.run(command, env=os.environ | env, stdout=sys.stderr, check=True)
        return json.loads(Path(folder, "results.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs an NVIDIA GPU")
    if options.worker:
        results = torch_native(options.worker)
        if ("sdpa-policy" in plugin.applied()) == bool(os.environ.get("SGLANG_GUARDS_DISABLE")):
            sys.exit("the patch was not applied: is sglang-guards installed?")
        (options.worker / "results.json").write_text(json.dumps(results))
        return
    patched, stock = spawn(""), spawn("all")
    print(f"{torch.cuda.get_device_name():36}{'stock':>10}{'patched':>10}")
    for title in stock:
        print(f"{title:36}{stock[title]:10.1f}{patched[title]:10.1f}")


if __name__ == "__main__":
    main()
