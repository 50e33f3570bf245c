"""Readies a process of the server's for the check, before it imports SGLang."""

import functools
import gc
import sys

from ...common import releases
from ...trace import hooking
from . import loopback
from .setup import Setup


@functools.cache
def prepare() -> None:
    setup = Setup.from_environment()
    # Importing makes millions of objects that live for good. Looking them over takes a quarter of the time.
    gc.set_threshold(100_000, 100, 100)
    if str(releases.installed()) != setup.sglang_root:
        sys.path.insert(0, setup.sglang_root)
    from ...trace import collectives, graphs, launches, libraries, ranks, refusals
    from .. import regress
    from . import (
        dummy_load,
        failures,
        fewer_graphs,
        overridden_steps,
        random_weights,
        recorder,
        shared_cards,
        speedups,
    )

    recorder.install(setup.trace_dir)
    failures.install(simulated=bool(setup.simulated_gpu), hold_ranks=setup.hold_failed_ranks)
    if setup.on_loopback:
        loopback.install()
    if setup.shared_cards:
        shared_cards.install(setup.shared_cards)
    if setup.random_weights:
        random_weights.install()
    if setup.random_weights or setup.simulated_gpu:
        dummy_load.install()
    if setup.simulated_gpu:
        from ... import sim

        sim.install(setup.simulated_gpu, setup.simulated_cards)
        speedups.share_imports()
        speedups.share_tokenizers()
        speedups.skip_reading_sources()
        speedups.nap_when_polling()
    else:
        libraries.install()
    speedups.import_only(setup.architectures)
    launches.install()
    collectives.install()
    graphs.install()
    refusals.install()
    overridden_steps.install(setup.trace_dir)
    ranks.install()
    if setup.fewer_graphs:
        fewer_graphs.install()
    if setup.regress:
        regress.install(setup.regress)
    if setup.plain_chat:
        hooking.hook(
            "sglang.srt.entrypoints.openai.chat_encoding", _use_chat_template, "resolve_chat_encoding_spec"
        )


def _use_chat_template(module: object) -> None:
    module.resolve_chat_encoding_spec = lambda **_: None  # type: ignore[attr-defined]
