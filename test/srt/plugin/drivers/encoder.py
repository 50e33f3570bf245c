"""Spawns an encoder worker as `--encoder-only` does, and looks at it before it builds its model."""

import importlib
import json
import multiprocessing
import os
import sys
from pathlib import Path


def report_and_exit(*args, **kwargs):
    from sglang_guards import plugin

    # The probe raises on an unpatched V4.1 release.
    if importlib.util.find_spec("sglang.srt.layers.engram"):
        importlib.import_module("sglang_guards.patches.dsv4_engram_idle.probe").probe()
    Path(sys.argv[1]).write_text(json.dumps(plugin.applied()))
    os._exit(0)


if __name__ == "__mp_main__":
    from sglang_guards.common.imports import after_import

    after_import(
        "sglang.srt.disaggregation.encoder.server",
        lambda server: setattr(server, "init_distributed_environment", report_and_exit),
    )

if __name__ == "__main__":
    from sglang.srt.disaggregation.encoder.server import launch_encoder
    from sglang.srt.plugins import load_plugins
    from sglang.srt.server_args import ServerArgs

    load_plugins()
    server_args = ServerArgs(**json.loads(sys.argv[2]))
    server_args.resolve_once()
    worker = multiprocessing.get_context("spawn").Process(
        target=launch_encoder, args=(server_args, None, None, 0)
    )
    worker.start()
    worker.join()
