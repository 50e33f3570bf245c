"""Has ranks with different settings meet in SGLang's own init_distributed_environment."""

import json
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from sglang.srt.distributed import parallel_state
from sglang.srt.plugins import load_plugins


def join(rank, size, environment, folder, finished):
    os.environ.update(environment)
    with open(folder / f"{rank}.log", "w") as sys.stderr:
        load_plugins()
        try:
            parallel_state.init_distributed_environment(size, rank, f"file://{folder}/store", 0, "gloo", 120)
        except RuntimeError as error:
            print(f"raised {error}", file=sys.stderr)
        else:
            print("joined", file=sys.stderr)
    finished.wait(120)


def meet(environments):
    fork, folder = multiprocessing.get_context("fork"), Path(tempfile.mkdtemp())
    size, finished = len(environments), fork.Barrier(len(environments))
    ranks = [
        fork.Process(target=join, args=(rank, size, environment, folder, finished))
        for rank, environment in enumerate(environments)
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    return [(folder / f"{rank}.log").read_text() for rank in range(size)]


worlds = json.loads(sys.argv[2])
Path(sys.argv[1]).write_text(json.dumps({name: meet(ranks) for name, ranks in worlds.items()}))
