"""Starts RayEngine on a Ray instance of its own, and its actor class where our package is missing."""

import contextlib
import io
import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

# Ray reads these as it is imported. The first keeps it on loopback, and stops its search for a route outside.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


def start_without_the_package(settings):
    """Returns what the actor printed and raised. Given no arguments, SGLang's code raises TypeError."""
    import ray.cloudpickle
    from sglang.srt.plugins import load_plugins
    from sglang.srt.ray.scheduler_actor import SchedulerActor

    os.environ.update(settings)
    load_plugins()
    sent = ray.cloudpickle.dumps(SchedulerActor.__ray_metadata__.modified_class)
    sys.modules.update({name: None for name in sys.modules if name.startswith("sglang_guards")})
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        try:
            ray.cloudpickle.loads(sent)()
        except Exception as error:
            return {"printed": printed.getvalue(), "raised": repr(error)}


def start_ray():
    import ray
    from ray._private.node import Node

    # Even with the dashboard and usage statistics off, this process would ask cloud metadata addresses.
    assert Node.start_api_server
    Node.start_api_server = lambda *args, **kwargs: None
    # Ray leaves a token file in the home folder.
    os.environ |= {"CUDA_VISIBLE_DEVICES": "0", "HOME": os.environ["TMPDIR"]}
    ray.init("local", num_cpus=1, num_gpus=1, include_dashboard=False, object_store_memory=80 << 20)
    assert ray.util.get_node_ip_address() == "127.0.0.1"


if __name__ == "__main__":
    from sglang.srt.ray.engine import RayEngine

    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        lenient, strict = pool.map(start_without_the_package, [{}, {"SGLANG_GUARDS_STRICT": "1"}], 1)

    start_ray()
    # Only now, so that Ray's workers do not simply inherit them.
    os.environ.update(json.loads(sys.argv[3]))
    engine = RayEngine(**json.loads(sys.argv[2]))
    carried = [state.get("sglang_guards") for state in engine.get_server_info()["internal_states"]]
    Path(sys.argv[1]).write_text(json.dumps({"carried": carried, "lenient": lenient, "strict": strict}))
    signal.pause()  # The test ends the server and Ray.
