"""Readies a process of the server's for the check, before it imports SGLang.

This is the one place that orders the check's hooks: of two on one function, the later is the outer. The
patches edit the functions themselves, so they are inside all of them.
"""

import functools
import gc
import sys

from ...common import releases
from . import loopback, quick_imports
from .setup import DAY_SECONDS, Setup


@functools.cache
def prepare() -> None:
    setup = Setup.from_environment()
    # Importing makes millions of objects that live for good. Looking them over takes a quarter of the time.
    gc.set_threshold(100_000, 100, 100)
    if str(releases.installed()) != setup.sglang_root:
        sys.path.insert(0, setup.sglang_root)
    if setup.simulated_gpu:
        quick_imports.install()
    from ...inventory import hooked
    from ...trace import (
        collectives,
        graphs,
        handovers,
        hooking,
        host_calls,
        launches,
        libraries,
        ranks,
        refusals,
        speculation,
        startup,
        towers,
    )
    from .. import regress
    from . import (
        arrivals,
        dummy_load,
        dummy_update,
        failures,
        fewer_graphs,
        fewer_models,
        hostile_padding,
        lone_rank,
        made_up_adapters,
        made_up_tokenizer,
        other_rounding,
        overridden_steps,
        random_weights,
        rebalancing,
        recorder,
        shared_cards,
        silence,
        sizing,
        speedups,
        stalls,
    )

    # First what stands in for the machine and the weights. It takes the place of anything inside it.
    recorder.install(setup.trace_dir)
    failures.install(simulated=bool(setup.simulated_gpu), hold_ranks=setup.hold_failed_ranks)
    hooking.replace(hooked.LOADING_TIME_LIMIT, lambda seconds: DAY_SECONDS)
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

        sim.install(setup.simulated_gpu, setup.simulated_cards, setup.counts_memory)
        speedups.install()
        dummy_update.install()
        silence.install()
    else:
        libraries.install()
        hostile_padding.install()
        other_rounding.install()
    if setup.pair_key:
        from . import transfers

        transfers.install(setup)
    made_up_adapters.install()
    fewer_models.install(setup.architectures)
    # Then what watches launches, collectives and graphs. It sees SGLang's answers, not those forced below.
    launches.install()
    launches.only_empty_ones = not setup.trace_every_launch
    collectives.install()
    host_calls.install()
    graphs.install()
    refusals.install()
    towers.install()
    speculation.install()
    if setup.role:
        handovers.install()
        failures.watch_threads(simulated=bool(setup.simulated_gpu))
    # Then what steers a step. The pad rows were marked or filled above, so that is done to the steered batch.
    arrivals.install(after_transfer=setup.role == "decode")
    overridden_steps.install()
    rebalancing.install()
    if setup.fewer_graphs:
        fewer_graphs.install()
    if setup.plain_chat:
        made_up_tokenizer.use_chat_template()
    if setup.engram_tokens:
        made_up_tokenizer.give_engram_its_tokens(*setup.engram_tokens)
    if setup.counts_memory:
        sizing.install()
    elif setup.simulated_gpu:
        from ...sim.accounts import integers

        integers.install()  # It sees a batch as SGLang made it, before the check stretches its lengths.
    # Outermost what reports ranks and steps, so that all other events fall within the step that they are of.
    if not setup.counts_memory:  # It holds on to the frames that it looks at, and so to their tensors.
        stalls.install()
    startup.install()
    ranks.install()
    if setup.counts_memory:
        lone_rank.install(setup.ranks_a_stage, setup.trace_dir)
    if setup.regress:
        regress.install(setup.regress)
