import json
import random
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
from sglang_guards.check.analysis import values
from sglang_guards.check.traffic.client import Client
from sglang_guards.check.traffic.rounds import Prompt
from sglang_guards.check.traffic.transport import Transport
from sglang_guards.launch.server import fitting


@pytest.fixture(scope="session", autouse=True)
def real_gpu():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a real NVIDIA GPU")


@pytest.fixture(scope="session")
def hopper(real_gpu):
    import torch

    if torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("the faults that this expects are Hopper's")


@pytest.fixture
def small_server():
    """Serve arguments that keep a start short, and leave room for other servers on the card."""
    words = (
        "--max-total-tokens 8192 --max-running-requests 8 --cuda-graph-max-bs-decode 4 --grammar-backend none"
    )
    words += " --cuda-graph-backend-prefill disabled --sampling-backend pytorch --disable-flashinfer-autotune"
    return words.split()


class Answers(NamedTuple):
    alone: list  # An output for each prompt.
    batched: list
    guards: dict  # What /server_info says of the plugin.


@pytest.fixture
def answering(serving, small_server):
    """Starts a server, gives it the same three prompts as any other, and stops it."""
    prompts = [
        Prompt(tuple(random.Random(n).choices(range(10, 1000), k=n)), None, 24, True) for n in (9, 56, 300)
    ]

    def run(serve_args, sglang="0.5.21", in_a_batch=True, overriding=(), **options):
        def ask(prompt):
            facts = Client(url, None, 600).generate(prompt)
            return values.Output.read(
                prompt.tokens, "", 0, facts.output_token_logprobs, facts.output_top_logprobs
            )

        serve_args = [*serve_args, *small_server, *overriding]
        with (
            serving(sglang=sglang, on="gpu", serve_args=serve_args, **options) as (_, url),
            ThreadPoolExecutor() as threads,
        ):
            # Three at once are padded to a graph of four.
            alone, batched = [*map(ask, prompts)], [*threads.map(ask, prompts if in_a_batch else [])]
            (state, *_) = json.loads(Transport(url, None, 60).call("/server_info"))["internal_states"]
        return Answers(alone, batched, state.get("sglang_guards", {}))

    return run


class Decoded(NamedTuple):
    tokens: list  # For each prompt, sent alone.
    distance: float  # The most that a logprob differs from eager's, alone or in a padded batch.
    steps: dict | None  # How many replayed each kind of graph, where there is piecewise decode.


@pytest.fixture
def graphs_on_a_shared_card(monkeypatch):
    """The check runs ranks that share a card eagerly. NCCL can be captured there too, so this lets it be."""
    fit = fitting.to_shared_cards

    def keep_graphs(args, *rest):
        chosen = {flag: args.options[flag] for flag in args.matching("cuda-graph")}
        fit(args, *rest)
        del args.options["--cuda-graph-backend-decode"]
        args.options |= chosen

    monkeypatch.setattr(fitting, "to_shared_cards", keep_graphs)


@pytest.fixture
def decoding(answering, graphs_on_a_shared_card):
    """Decodes the same prompts with no graph, as `eager`, and under each named list of settings."""

    def run(serve_args, preset=None, **modes):
        commands = {"eager": [*serve_args, "--cuda-graph-backend-decode", "disabled"]}
        commands |= {name: [*settings, *serve_args] for name, settings in modes.items()}
        # Large models take turns, so that the later ones find their kernels compiled.
        with ThreadPoolExecutor(1 if preset else None) as threads:
            started = {
                name: threads.submit(answering, words, preset=preset) for name, words in commands.items()
            }
        found, eager = {}, started["eager"].result().alone
        for name, server in started.items():
            alone, batched, guards = server.result()
            steps = guards.get("decode_graph_steps")
            distances = [*map(values.distance, eager * 2, alone + batched)]
            equal = [sum(map(int.__eq__, a.tokens, b.tokens)) for a, b in zip(eager, alone, strict=True)]
            print(
                f"{name}: tokens equal to eager's: {equal}; alone, then batched: {distances}; steps: {steps}"
            )
            found[name] = Decoded([each.tokens for each in alone], max(distances), steps)
        return found

    return run
