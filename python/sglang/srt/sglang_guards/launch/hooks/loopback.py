"""Keeps the server off the network: whatever the arguments say, SGLang and torch bind every address."""

import socket
import sys
from typing import Any

from ...common.imports import after_import
from ...inventory import hooked
from ...trace import hooking

_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}


def install() -> None:
    bind = socket.socket.bind

    def bind_loopback(self: socket.socket, address: Any) -> None:
        if self.family in _LOOPBACK and address[0] in ("", "0.0.0.0", "::"):
            address = (_LOOPBACK[self.family], *address[1:])
        bind(self, address)

    socket.socket.bind = bind_loopback  # type: ignore[method-assign,assignment]
    after_import("zmq.sugar.socket", _confine_zmq)
    after_import("torch.distributed", _confine_store)
    if "--node-rank" in sys.argv:
        # Every node insists that node 0's ports be free on its own machine, which here is node 0's.
        hooking.wrap(hooked.WAIT_FOR_PORT, lambda *_, **__: True)


def _confine_zmq(module: Any) -> None:
    bind = module.Socket.bind

    def bind_loopback(self: Any, addr: str) -> Any:
        for wildcard in ("*", "0.0.0.0", "[::]"):
            addr = addr.replace(f"tcp://{wildcard}", "tcp://127.0.0.1")
        return bind(self, addr)

    module.Socket.bind = bind_loopback


def _confine_store(module: Any) -> None:
    """Torch's store listens on every interface unless it is handed a socket."""
    start = module.TCPStore.__init__
    names = ("host_name", "port", "world_size", "is_master", "timeout", "wait_for_workers", "multi_tenant")

    def start_on_loopback(self: Any, *args: Any, **kwargs: Any) -> None:
        options = dict(zip(names, args, strict=False)) | kwargs
        if options.get("is_master") and options.get("master_listen_fd") is None:
            listener = socket.create_server(("127.0.0.1", options["port"]))
            options |= {"port": listener.getsockname()[1], "master_listen_fd": listener.detach()}
        start(self, **options)

    module.TCPStore.__init__ = start_on_loopback
