"""Starts an Engine and writes down what its schedulers say of themselves."""

import json
import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    from sglang.srt.entrypoints.engine import Engine

    engine = Engine(**json.loads(sys.argv[2]))
    states = engine.get_server_info()["internal_states"]
    Path(sys.argv[1]).write_text(json.dumps([state.get("sglang_guards") for state in states]))
    signal.pause()  # The test ends the server.
