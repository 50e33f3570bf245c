"""The calls that SGLang makes of Mooncake's `TransferEngine` and of NIXL's agent."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .. import gaps
from . import link, pages


def install(settings: link.Settings) -> None:
    _Engine.settings = _Agent.settings = settings
    pages.install()
    options = {"nixl_agent_config": dict, "nixl_thread_sync_t": gaps.Facts(NIXL_THREAD_SYNC_STRICT=1)}
    contents: dict[str, dict[str, Any]] = {
        "mooncake": {},
        "mooncake.engine": {"TransferEngine": _Engine},
        "nixl": {},
        "nixl._api": {"nixl_agent": _Agent, **options},
    }
    for name, names in contents.items():
        module = sys.modules[name] = ModuleType(name)
        vars(module).update(names, __spec__=ModuleSpec(name, None), __path__=[])


class _Engine:
    """Each call gives 0, or a negative number if it failed."""

    settings: link.Settings

    def __init__(self) -> None:
        self._link = link.Link(self.settings)

    def initialize(self, *addresses_and_devices: Any) -> int:
        return 0

    send_probe = initialize

    def get_rpc_port(self) -> int:
        return self._link.port

    def register_memory(self, address: int, size: int) -> int:
        return self.batch_register_memory([address], [size])

    def batch_register_memory(self, addresses: list[int], sizes: list[int]) -> int:
        self._link.regions = self._link.regions | dict(zip(addresses, sizes, strict=True))
        return 0

    def unregister_memory(self, address: int) -> int:
        return self.batch_unregister_memory([address])

    def batch_unregister_memory(self, addresses: list[int]) -> int:
        self._link.regions = {at: size for at, size in self._link.regions.items() if at not in addresses}
        return 0

    def transfer_sync_write(self, session: str, source: int, target: int, size: int) -> int:
        return self.batch_transfer_sync_write(session, [source], [target], [size])

    def batch_transfer_sync_write(self, session: str, sources: Any, targets: Any, sizes: Any) -> int:
        return self._link.write(int(session.rpartition(":")[2]), sources, targets, sizes) - 1


class _Prepared(NamedTuple):
    peer: str
    runs: Any  # Rows of an address, a size, a device, a stride and a count.

    def blocks(self, indices: Any) -> Any:
        indices, ends = np.asarray(indices, dtype=np.int64), np.cumsum(self.runs[:, 4])
        if len(indices) and not 0 <= indices.min() <= indices.max() < ends[-1]:
            pages.report(f"a transfer names block {indices.max()} of a list that has {ends[-1]}")
            raise gaps.DeviceError("NIXL_ERR_INVALID_PARAM")
        place = np.searchsorted(ends, indices, "right")
        address, size, _, stride, count = self.runs[place].T
        return np.array([address + stride * (indices - ends[place] + count), size]).T


class _Transfer(NamedTuple):
    sources: Any
    targets: Any
    peer: str
    note: bytes
    states: list[str]


class _Agent:
    settings: link.Settings

    def __init__(self, name: str, config: Any = None) -> None:
        self.name, self._link = name, link.Link(self.settings)
        self._ports: dict[str, int] = {}
        self._backends: list[str] = []

    def create_backend(self, backend: str, settings: Any = None) -> None:
        self._backends.append(backend)

    def get_plugin_list(self) -> list[str]:
        return self._backends

    def get_agent_metadata(self) -> bytes:
        return f"{self._link.port} {self.name}".encode()

    def add_remote_agent(self, metadata: bytes) -> str:
        port, _, name = metadata.decode().partition(" ")
        self._ports[name] = int(port)
        return name

    def check_remote_metadata(self, name: str) -> bool:
        return name in self._ports

    def remove_remote_agent(self, name: str) -> None:
        del self._ports[name]

    def get_reg_descs(self, regions: Any, kind: str) -> Any:
        return regions

    def register_memory(self, regions: Any, kind: str) -> Any:
        self._link.regions = self._link.regions | {int(address): int(size) for address, size, *_ in regions}
        return regions

    def deregister_memory(self, regions: Any) -> None:
        gone = {address for address, *_ in regions}
        self._link.regions = {at: size for at, size in self._link.regions.items() if at not in gone}

    def get_xfer_descs(self, blocks: Any, kind: str) -> Any:
        return np.asarray(blocks).astype(np.int64).reshape(-1, 3)

    def prep_xfer_dlist(self, peer: str, blocks: Any, kind: str) -> _Prepared:
        runs = np.asarray(blocks).astype(np.int64)
        runs = runs if runs.shape[1] == 5 else np.pad(runs, [(0, 0), (0, 2)], constant_values=1)
        address, size, _, stride, count = runs.T
        # NIXL looks up every block now, whether or not it is ever sent. A peer's are checked as they arrive.
        is_ours = peer in ("", "NIXL_INIT_AGENT", self.name)
        if is_ours and (stray := self._link.outside(address + stride * (count - 1), size)):
            pages.report(f"a list of blocks to send has {stray}")
            raise gaps.DeviceError("NIXL_ERR_NOT_FOUND")
        return _Prepared(peer, runs)

    def initialize_xfer(
        self, operation: str, sources: Any, targets: Any, peer: str, note: bytes = b""
    ) -> _Transfer:
        if operation != "WRITE":
            gaps.gap(f"NIXL's {operation}")
        if len(sources) != len(targets) or (sources[:, 1] != targets[:, 1]).any():
            pages.report(
                "a transfer's blocks have other sizes on the decode server than on the prefill server"
            )
            raise gaps.DeviceError("NIXL_ERR_INVALID_PARAM")
        return _Transfer(sources, targets, peer, note, [])

    def make_prepped_xfer(
        self,
        operation: str,
        ours: _Prepared,
        sources: Any,
        theirs: _Prepared,
        targets: Any,
        note: bytes = b"",
    ) -> _Transfer:
        return self.initialize_xfer(
            operation, ours.blocks(sources), theirs.blocks(targets), theirs.peer, note
        )

    def transfer(self, handle: _Transfer) -> str:
        sources, targets, peer, note, states = handle
        pieces = sources[:, 0], targets[:, 0], sources[:, 1]
        states.append(
            "DONE"
            if self._link.write(self._ports[peer], *pieces, (self.name, note) if note else None)
            else "ERR"
        )
        return states[-1]

    def check_xfer_state(self, handle: _Transfer) -> str:
        return handle.states[-1]

    def send_notif(self, peer: str, note: bytes) -> None:
        self._link.write(self._ports[peer], [], [], [], (self.name, note))

    def get_new_notifs(self) -> dict[str, list[bytes]]:
        return self._link.take_notes()
