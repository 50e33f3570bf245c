"""Times decode on a real GPU with full graphs, piecewise graphs and none. The weights are random.

The three engines are up at once and take turns, so they need about 70 GiB together.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# This also keeps the engine's processes, which import this file, on loopback.
from bench_sdpa_sglang import LLAMA_8B

MODES = {"full": "full", "piecewise": "breakable", "no graph": "disabled"}
BATCHES = (1, 32)
FEW, MANY = 8, 108
ANSWER = "tokens/s:"


def work(folder, mode, backend, longest):
    """Answers each line, a batch size and a context length, with its throughput."""
    import sglang

    engine = sglang.Engine(
        model_path=folder,
        load_format="dummy",
        skip_tokenizer_init=True,
        attention_backend=backend,
        sampling_backend="pytorch",
        grammar_backend="none",
        cuda_graph_backend_decode=MODES[mode],
        cuda_graph_backend_prefill="disabled",
        cuda_graph_bs_decode=list(BATCHES),
        max_total_tokens=max(BATCHES) * (longest + 2 * MANY),
        max_running_requests=max(BATCHES),
        mem_fraction_static=0.98,
        disable_flashinfer_autotune=True,
    )

    def seconds(batch, context, tokens):
        prompts = [list(range(10 + row, 10 + row + context)) for row in range(batch)]
        sampling = {"max_new_tokens": tokens, "temperature": 0, "ignore_eos": True}
        start = time.perf_counter()
        engine.generate(input_ids=prompts, sampling_params=sampling)
        return time.perf_counter() - start

    try:
        resolved = engine.get_server_info()["internal_states"][0]["sglang_guards"].get("decode_graph")
        assert resolved == ("piecewise" if mode == "piecewise" else None), resolved
        for batch in BATCHES:
            seconds(batch, longest, FEW)  # Compiles, and puts the prompts in the prefix cache.
        print(ANSWER, 0, flush=True)
        for batch, context in (map(int, line.split()) for line in sys.stdin):
            # The difference leaves out all but the decode steps.
            decoding = seconds(batch, context, MANY) - seconds(batch, context, FEW)
            print(ANSWER, batch * (MANY - FEW) / decoding, flush=True)
    finally:
        engine.shutdown()


def answer(worker):
    for line in worker.stdout:
        if line.startswith(ANSWER):
            return float(line.removeprefix(ANSWER))
    sys.exit("an engine has died")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attention-backend", default="flashinfer")
    parser.add_argument("--contexts", type=int, nargs="+", default=[1024], help="4096 needs 105 GiB")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(*options.worker, options.attention_backend, max(options.contexts))
    import torch

    if not torch.cuda.is_available():
        sys.exit("this benchmark needs an NVIDIA GPU")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        Path(folder, "config.json").write_text(json.dumps(LLAMA_8B))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        env = os.environ | {"SGLANG_HOST_IP": "127.0.0.1"}
        workers = {
            mode: stack.enter_context(
                subprocess.Popen([sys.executable, *sys.argv, "--worker", folder, mode], env=env, **pipes)
            )
            for mode in MODES
        }
        for worker in workers.values():
            answer(worker)
        print(
            f"{torch.cuda.get_device_name()}, {options.attention_backend}; median tokens/s (lowest, highest)"
        )
        for batch, context in [(1, options.contexts[0]), *((32, context) for context in options.contexts)]:
            rates = {mode: [] for mode in MODES}
            for _ in range(options.rounds):
                for mode, worker in workers.items():
                    print(batch, context, file=worker.stdin, flush=True)
                    rates[mode].append(answer(worker))
            for mode, found in rates.items():
                median = statistics.median(found)
                share = median / statistics.median(rates["full"])
                spread = f"({min(found):.0f}, {max(found):.0f})"
                print(
                    f"{batch:2} x {context:5} {mode:10}{median:7.0f} {spread:14}{share:.2f} of full",
                    flush=True,
                )


if __name__ == "__main__":
    main()
