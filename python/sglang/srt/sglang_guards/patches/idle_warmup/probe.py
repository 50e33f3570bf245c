"""Before a DP-attention server is marked as up, each rank has idled beside a lone request and beside half."""

import json
import threading
import time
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
    routed = [request for request in requests if "routed_dp_rank" in request.body]
    assert len({request.body["routed_dp_rank"] for request in routed[:2]}) > 1, (
        "some DP rank may never have idled"
    )
    for request in routed:
        sampling = request.body["sampling_params"]
        assert sampling["max_new_tokens"] > 1 and sampling["ignore_eos"], "the request may never decode"
        assert request.authorization == "Bearer secret" and not request.server_was_up
    turns = [
        {request.body["routed_dp_rank"] for request in routed[start : start + 2]}
        for start in (2, -2 + len(routed))
    ]
    assert turns == [{2, 3}, {0, 1}], "some idle rank may never have been padded"
    assert ready and len(requests) == len(routed) + 1, "SGLang's own warmup request must still follow"


def warm_up(
    dp_ranks: int,
    *,
    generates: bool = True,
    routed_status: int = 200,
    tokens_per_event: int = 1,
    tls: Any = None,
    **fields: Any,
) -> tuple[bool, list[Request]]:
    """Runs SGLang's warmup against a listener on loopback. Returns whether it passed, and what it sent."""
    from sglang.srt.entrypoints import http_server
    from sglang.srt.runtime_context import get_context
    from sglang.srt.server_args import ServerArgs

    config = SimpleNamespace(hf_config=SimpleNamespace(architectures=["LlamaForCausalLM"]))
    manager = SimpleNamespace(server_status=http_server.ServerStatus.Starting, model_config=config)
    requests: list[Request] = []
    half = threading.Barrier((dp_ranks + 1) // 2, timeout=30)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.reply(200, {"is_generation": generates})

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            up = manager.server_status == http_server.ServerStatus.Up
            requests.append(Request(self.path, body, self.headers["Authorization"], up))
            rank = body.get("routed_dp_rank")
            if body.get("stream"):
                self.stream(body["sampling_params"]["max_new_tokens"] // tokens_per_event)
            else:
                self.reply(200 if rank is None else routed_status, {"meta_info": {"dp_rank": rank}})

        def stream(self, events: int) -> None:
            """Starts once half of the ranks have a request, as their steps run together."""
            half.wait()
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            for event in [b"data: {}\n\n"] * events + [b""]:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
                time.sleep(0.03)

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
