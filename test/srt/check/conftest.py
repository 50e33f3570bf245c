import contextlib
import http.server
import json
import threading
import time

import pytest
from sglang_guards import cli


class Handler(http.server.BaseHTTPRequestHandler):
    """Answers as a sound server with two DP ranks would, except where a test says otherwise."""

    def do_GET(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        route = "stream" if self.body.get("stream") else self.path.strip("/")
        with contextlib.suppress(ConnectionError):
            answer = self.server.routes.get(route, getattr(Handler, route))(self)
            if answer is not None:
                self.reply(200, json.dumps(answer))

    do_POST = do_GET

    def reply(self, status, text=""):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def event(self, content):
        self.wfile.write(f"data: {json.dumps(content)}\n\n".encode())

    def server_info(self):
        return {"tp_size": 2, "attn_dp_size": 2, "version": "1.0.1", "model_path": "/srv/models/tiny"}

    def model_info(self):
        return {}

    def generate(self):
        count = self.body["sampling_params"]["max_new_tokens"]
        chosen = [[-1.0, sum(self.body["input_ids"]), None]] * count
        facts = {"completion_tokens": count, "dp_rank": self.body["routed_dp_rank"]}
        logprobs = {"output_token_logprobs": chosen, "output_top_logprobs": [[entry] for entry in chosen]}
        return {"meta_info": facts | logprobs}

    def stream(self):
        self.reply(200)
        while not self.server.aborted.is_set():
            self.event({"meta_info": {}})
            time.sleep(0.01)
        self.event({"meta_info": {"finish_reason": {"type": "abort"}}})

    def abort_request(self):
        self.server.aborted.set()
        self.reply(200)

    def log_message(self, *_):
        pass


class StandIn(http.server.ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture
def live_server():
    """Starts one on loopback, with some of its routes replaced, and returns its URL."""
    with contextlib.ExitStack() as servers:

        def start(**routes):
            server = servers.enter_context(StandIn(("127.0.0.1", 0), Handler))
            server.routes, server.aborted = routes, threading.Event()
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            servers.callback(server.shutdown)
            servers.callback(server.aborted.set)
            return f"http://127.0.0.1:{server.server_port}"

        yield start


@pytest.fixture
def run(capsys):
    """Runs the check in this process. Returns its exit status, its output and its errors."""

    def check(*words):
        return cli.main(["check", *map(str, words)]), *capsys.readouterr()

    return check
