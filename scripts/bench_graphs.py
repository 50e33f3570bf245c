"""Times decode steps on a real GPU with full graphs, piecewise graphs and none. The weights are random.

An engine for each mode is up at once, and they take turns. With Llama each needs about 21 GiB.
"""

import argparse
import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench_models import LLAMA_8B
from sglang_guards.common.imports import after_import
from sglang_guards.launch.hooks import loopback

# Here, so that the engine's processes, which import this file, get it too.
loopback.install()

# By mode: SGLang's name for it, or else the setting that leads to it.
MODES = {
    "full": ("full", "auto"),
    "piecewise": ("breakable", "auto"),
    "captured-side": (None, "piecewise-above:{switch}"),
    "no-graph": ("disabled", "auto"),
}
BATCHES = (1, 32)
LEAST_ROUNDS = 6
ANSWER = "answer:"
# In a scheduler, for each decode step: its batch size, when it began, and the host's time in the graph.
steps = []


def watch_scheduler(module):
    run_batch, get_state = module.Scheduler.run_batch, module.Scheduler.get_internal_state

    def run_and_note(scheduler, batch, *args, **kwargs):
        steps.append([len(batch.reqs) * batch.forward_mode.is_decode(), time.perf_counter(), 0.0])
        return run_batch(scheduler, batch, *args, **kwargs)

    def hand_over(*args, **kwargs):
        reply = get_state(*args, **kwargs)
        reply.internal_state["steps"], steps[:] = steps[:], []
        return reply

    module.Scheduler.run_batch, module.Scheduler.get_internal_state = run_and_note, hand_over


def watch_graphs(module):
    replay = module.FullCudaGraphBackend.replay

    def timed(*args, **kwargs):
        started = time.perf_counter()
        output = replay(*args, **kwargs)
        if steps:
            steps[-1][2] = time.perf_counter() - started
        return output

    module.FullCudaGraphBackend.replay = timed


if __name__ == "__mp_main__":
    after_import("sglang.srt.managers.scheduler", watch_scheduler)
    after_import("sglang.srt.model_executor.runner_backend.full_cuda_graph_backend", watch_graphs)
    if "v4" in sys.argv or "--model=v4" in sys.argv:
        from sglang_guards.launch.hooks import random_weights

        random_weights.install()  # SGLang's dummy weights leave V4's table of experts unset.


def model_config(options):
    from sglang_guards.launch.model.presets import PRESETS

    config = LLAMA_8B if options.model == "llama" else PRESETS["v4-flash"] | {"n_routed_experts": 8}
    return config | {"num_hidden_layers": options.layers or config["num_hidden_layers"]}


def work(folder, mode, options):
    """Answers each line, a batch size and a context length, with a step's seconds and the host's share."""
    import sglang

    # A turn of as many steps with no graph would take most of the run's time.
    settling, timed = (3, 10) if mode == "no-graph" else (8, 48)
    own = {"attention_backend": options.attention_backend}
    if options.model == "v4":
        own = {"moe_runner_backend": "triton", "swa_full_tokens_ratio": 1.0}
    engine = sglang.Engine(
        model_path=folder,
        load_format="dummy",
        skip_tokenizer_init=True,
        sampling_backend="pytorch",
        grammar_backend="none",
        cuda_graph_backend_decode=MODES[mode][0],
        cuda_graph_backend_prefill="disabled",
        cuda_graph_bs_decode=list(BATCHES),
        max_total_tokens=max(BATCHES) * (max(options.contexts) + (768 if options.model == "v4" else 128)),
        max_running_requests=max(BATCHES),
        mem_fraction_static=0.98,
        disable_flashinfer_autotune=True,
        sleep_on_idle=True,  # An engine that polls would slow the one whose turn it is.
        **own,
    )

    def decode(batch, context, tokens):
        prompts = [list(range(10 + row, 10 + row + context)) for row in range(batch)]
        sampling = {"max_new_tokens": tokens, "temperature": 0, "ignore_eos": True}
        engine.generate(input_ids=prompts, sampling_params=sampling)
        state = engine.get_server_info()["internal_states"][0]
        if mode == "captured-side" and state["sglang_guards"]["decode_graph_steps"]["piecewise"]:
            sys.exit(f"{context} tokens and {tokens} more do not stay on the captured side of --switch")
        return state

    try:
        for batch in BATCHES:  # This compiles, and puts the prompts in the prefix cache.
            guards = decode(batch, max(options.contexts), settling)["sglang_guards"]
        assert guards.get("decode_graph") == (None if mode in ("full", "no-graph") else "piecewise"), guards
        print(ANSWER, "[]", flush=True)
        for batch, context in (map(int, line.split()) for line in sys.stdin):
            found = decode(batch, context, settling + timed)["steps"]
            # The scheduler runs at most a step ahead of the GPU, so over many steps it keeps the GPU's pace.
            _, began, host = zip(*[step for step in found if step[0] == batch][settling:], strict=True)
            seconds = (began[-1] - began[0]) / (len(began) - 1)
            print(ANSWER, json.dumps([seconds, statistics.median(host)]), flush=True)
    finally:
        engine.shutdown()


def start(mode, folder, options):
    setting = MODES[mode][1].format(switch=options.switch)
    env = os.environ | {"SGLANG_HOST_IP": "127.0.0.1", "SGLANG_GUARDS_DECODE_GRAPH": setting}
    if options.model == "v4":  # FlashInfer's FP4 experts take far too long to compile.
        env |= {"SGLANG_DSV4_FP4_EXPERTS": "0", "SGLANG_JIT_DEEPGEMM_PRECOMPILE": "0"}
    command = [sys.executable, *sys.argv, "--worker", folder, mode]
    return subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def answer(worker):
    for line in worker.stdout:
        if line.startswith(ANSWER):
            return json.loads(line.removeprefix(ANSWER))
    sys.exit("an engine has died")


def speed_against_first(rounds, mode):
    """The geometric mean over the rounds, and the half-width of its 95% interval as a share of it."""
    logs = [math.log(next(iter(each.values()))[0] / each[mode][0]) for each in rounds]
    students_t = 1.96 + 3.06 / (len(logs) - 1)  # From six rounds on, at most 2% above the true value.
    return math.exp(statistics.mean(logs)), math.expm1(students_t * statistics.stdev(logs) / len(logs) ** 0.5)


def take_turns(workers, batch, context, options):
    rounds, deadline = [], time.monotonic() + options.seconds
    while len(rounds) < LEAST_ROUNDS or (
        time.monotonic() < deadline
        and max(speed_against_first(rounds, mode)[1] for mode in workers) > options.within / 100
    ):
        rounds.append({})
        for mode, worker in workers.items():
            print(batch, context, file=worker.stdin, flush=True)
            rounds[-1][mode] = answer(worker)
    return rounds


def report(rounds, batch, context, layers):
    print(f"\n{batch} x {context}, {len(rounds)} rounds")
    print(f"mode           tokens/s  of {next(iter(rounds[0]))} (95% interval)  host us a layer")
    for mode in rounds[0]:
        seconds, host = map(statistics.median, zip(*(each[mode] for each in rounds), strict=True))
        share, width = speed_against_first(rounds, mode)
        interval = f"{share:.3f} ({share / (1 + width):.3f} to {share * (1 + width):.3f})"
        in_graph = f"{host / layers * 1e6:15.1f}" if host else ""
        print(f"{mode:14}{batch / seconds:9.0f}  {interval:24}{in_graph}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", choices=("llama", "v4"), default="llama", help="Llama-8B, or V4-Flash with 8 experts")
    add("--layers", type=int, help="fewer than the model has")
    add("--attention-backend", default="flashinfer", help="for Llama; V4 runs on dsv4")
    add("--modes", nargs="+", choices=MODES, default=["full", "piecewise", "no-graph"])
    add("--switch", type=int, default=1000000, help="the length above which captured-side would go piecewise")
    add("--contexts", type=int, nargs="+", default=[1024], help="4096 needs 35 GiB an engine")
    add("--within", type=float, default=2, help="go on until each 95%% interval is within this percentage")
    add("--seconds", type=float, default=120, help="or until one batch and context has taken this long")
    add("--worker", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(*options.worker, options)
    import torch

    if not torch.cuda.is_available():
        sys.exit("this benchmark needs an NVIDIA GPU")
    config = model_config(options)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        Path(folder, "config.json").write_text(json.dumps(config))
        workers = {mode: stack.enter_context(start(mode, folder, options)) for mode in options.modes}
        for worker in workers.values():
            answer(worker)
        backend = options.attention_backend if options.model == "llama" else "dsv4"
        print(f"{torch.cuda.get_device_name()}, {options.model}, {backend}")
        for batch, context in [(1, options.contexts[0]), *((32, context) for context in options.contexts)]:
            report(take_turns(workers, batch, context, options), batch, context, config["num_hidden_layers"])


if __name__ == "__main__":
    main()
