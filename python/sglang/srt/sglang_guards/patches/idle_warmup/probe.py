"""Before a DP-attention server is marked as up, warmup has sent a lone request to each of two DP ranks."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock


class Request(NamedTuple):
    route: str
    body: dict[str, Any]
    authorization: str | None
    server_was_up: bool


def probe(*targets: str) -> None:
    ready, requests = warm_up(dp_ranks=4, api_key="secret")
    lone = [request for request in requests if "routed_dp_rank" in request.body]
    assert len({request.body["routed_dp_rank"] for request in lone}) > 1, "some DP rank may never have idled"
    for request in lone:
        sampling = request.body["sampling_params"]
        assert sampling["max_new_tokens"] > 1 and sampling["ignore_eos"], "the request may never decode"
        assert request.authorization == "Bearer secret" and not request.server_was_up
    assert ready and len(requests) == len(lone) + 1, "SGLang's own warmup request must still follow"


def warm_up(
    dp_ranks: int, *, generates: bool = True, routed_status: int = 200, tls: Any = None, **fields: Any
) -> tuple[bool, list[Request]]:
    """Runs SGLang's warmup against a listener on loopback. Returns whether it passed, and what it sent."""
    from sglang.srt.entrypoints import http_server
    from sglang.srt.runtime_context import get_context
    from sglang.srt.server_args import ServerArgs

    config = SimpleNamespace(hf_config=SimpleNamespace(architectures=["LlamaForCausalLM"]))
    manager = SimpleNamespace(server_status=http_server.ServerStatus.Starting, model_config=config)
    requests: list[Request] = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.reply(200, {"is_generation": generates})

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            up = manager.server_status == http_server.ServerStatus.Up
            requests.append(Request(self.path, body, self.headers["Authorization"], up))
            rank = body.get("routed_dp_rank")
            self.reply(200 if rank is None else routed_status, {"meta_info": {"dp_rank": rank}})

        def reply(self, status: int, content: dict[str, Any]) -> None:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    if "attn_dp_size" in ServerArgs.__struct_fields__:
        fields |= {"attn_dp_size": dp_ranks}
    else:
        fields |= {"dp_size": dp_ranks, "enable_dp_attention": dp_ranks > 1}
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        if tls is not None:
            listener.socket = tls.wrap_socket(listener.socket, server_side=True)
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        fields |= {"host": "127.0.0.1", "port": listener.server_port, "tp_size": dp_ranks}
        try:
            # The URL comes from the arguments as given, and the rest from the published configuration.
            server_args = ServerArgs(model_path="dummy", **fields)
            assert server_args.url().endswith(f"//127.0.0.1:{listener.server_port}")
            with (
                get_context().override_server_args(**fields),
                mock.patch.object(http_server, "_global_state", SimpleNamespace(tokenizer_manager=manager)),
            ):
                return bool(http_server._execute_server_warmup(server_args)), requests
        finally:
            listener.shutdown()
