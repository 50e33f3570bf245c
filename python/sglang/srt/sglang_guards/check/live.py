"""The check on a server that is already running. It sees only what that server answers."""

import os
import shlex
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from ..common.errors import BadInput, CouldNotTell
from ..common.settings import API_KEY
from ..launch.options import Options
from ..launch.step_override import StepOverride
from .analysis import coverage
from .progress import Progress
from .report.record import Finding, Report
from .traffic import reproducer
from .traffic.answers import ServerInfo
from .traffic.client import Client
from .traffic.driver import REPLAY, Driver
from .traffic.transport import RequestFailed

# After a rank has died, SGLang takes about five seconds to close its port.
_DYING_SECONDS = 10


class _Blind:
    """There is no trace to watch. The client's own time-out ends a wait."""

    gives_orders = False

    def begin(self, scenario: str) -> None: ...

    def until(self, done: Callable[[], bool]) -> None:
        while not done():
            time.sleep(0.02)

    def until_at_rest(self) -> None: ...

    def until_held(self, names: dict[str, int], or_else: Callable[[], bool]) -> None: ...

    def changes_steps(self, override: StepOverride) -> bool:
        return False


def check(options: Options, report: Report, progress: Progress) -> None:
    key = (options.api_key or os.environ.get(API_KEY, "")).strip()
    if not (key.isascii() and key.isprintable()):
        raise BadInput("the API key holds characters that HTTP cannot carry")
    replayed = reproducer.read(options.replay) if options.replay else None
    client = Client(_url(options.on), key, options.timeout)
    info = _introduce(client)
    layout = info.layout
    report.sglang, report.model, report.layout = info.version or "", info.model_path or "", str(layout)
    report.patches, report.graphs = info.patches, info.graph_modes
    report.command = shlex.join(["sglang-guards", "check", "--on", client.url, *options.traffic_words])
    report.notes.append("A live server shows no trace: its ranks were idle only if it had no other traffic.")
    report.coverage = coverage.states(info.abilities, None)
    report.warnings += coverage.limits(info.abilities, is_replay=bool(replayed))
    driver = Driver(client, _Blind(), report, progress, options)
    try:
        driver.connect()
        if replayed:
            driver.play(REPLAY, replayed)
        else:
            driver.run()
    except RequestFailed as error:
        _explain(error, client, driver.scenario, report)
    finally:
        for rank in range(layout.ranks):
            served = [name for name in report.requests if (name, layout.dp_rank_of(rank)) in driver.served]
            report.ranks[rank] = {name: ["served"] for name in served}


def _url(text: str) -> str:
    try:
        parts = urlsplit(text)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            # The address that OpenAI clients are given ends so.
            return text.rstrip("/").removesuffix("/v1")
    except ValueError:
        pass
    raise BadInput(f"--on takes sim, gpu or a URL that starts with http:// or https://, not {text!r}")


def _introduce(client: Client) -> ServerInfo:
    try:
        info = client.server_info()
    except RequestFailed as error:
        if error.status in (401, 403):
            raise BadInput(f"{client.url} wants its API key: pass --api-key or set {API_KEY}") from error
        if error.status and error.status < 500:
            raise BadInput(f"{client.url} is no SGLang server: {error}") from error
        raise CouldNotTell(str(error)) from error
    if info.tp_size is None:
        raise BadInput(f"{client.url} gives no layout; point --on at an SGLang server, not at a router")
    return info


def _explain(error: RequestFailed, client: Client, scenario: str, report: Report) -> None:
    if error.timed_out:
        message = f"{error} (see --timeout); the server is overloaded, or its ranks are stuck"
        report.unknowns.append(Finding("timeout", [], scenario, "", message))
    elif (error.status is None or error.status >= 500) and _goes_down(client):
        message = f"the server went down during these requests, and its log says why: {error}"
        report.faults.append(Finding("exit", [], scenario, "", message))
    else:
        report.unknowns.append(Finding("request", [], scenario, "", str(error)))


def _goes_down(client: Client) -> bool:
    deadline = time.monotonic() + _DYING_SECONDS
    while client.is_listening():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True
