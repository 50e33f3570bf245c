"""`python -m sglang.launch_server` leaves its ranks patched, as `/server_info` shows."""

import contextlib
import time

import requests

RELEASE = "0.5.20"


def test_launch_server(root, simulated, tiny_server, settings, expected, tmp_path):
    log = tmp_path / "log"
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in tiny_server.items()
    ]
    command = ["-m", "sglang.launch_server", *flags]
    with simulated(root, log, *command, **settings) as server:
        info = server_info(server, tiny_server["port"])
    assert info, log.read_text()
    assert [state["sglang_guards"] for state in info["internal_states"]] == [expected]
    assert log.read_text().count("sglang-guards:") == 1


def server_info(server, port):
    with requests.Session() as session:
        session.trust_env = False
        for _ in range(3000):
            if server.poll() is not None:
                break
            with contextlib.suppress(requests.ConnectionError):
                return session.get(f"http://127.0.0.1:{port}/server_info", timeout=600).json()
            time.sleep(0.2)
    return None
