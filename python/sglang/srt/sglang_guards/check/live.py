"""The check on a server that is already running. It sees only what that server answers."""

import contextlib
import os
import shlex
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from ..common.errors import BadInput, CouldNotTell
from ..common.settings import API_KEY, REFERENCE_API_KEY
from ..launch.options import NO_REFERENCE, Options
from ..launch.step_override import StepOverride
from .analysis import coverage, likeness, values
from .progress import Progress
from .reference import failed, record
from .report.record import Finding, Report
from .traffic import reproducer
from .traffic.answers import ServerInfo
from .traffic.client import Client
from .traffic.driver import REPLAY, Driver
from .traffic.transport import RequestFailed

# After a rank has died, SGLang takes about five seconds to close its port.
_DYING_SECONDS = 10
_A_URL = "a URL that starts with http:// or https://"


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
    if not (url := _url(options.on)):
        raise BadInput(f"--on takes sim, gpu or {_A_URL}, not {options.on!r}")
    replayed = reproducer.read(options.replay) if options.replay else None
    client = Client(url, _key(options.api_key or os.environ.get(API_KEY, "")), options.timeout)
    # Both are met before either gets a request.
    reference = _reference(options, client) if options.reference not in (None, NO_REFERENCE) else None
    info = _introduce(client, "--on", f"pass --api-key or set {API_KEY}")
    layout = info.layout
    report.sglang, report.model, report.layout = info.version or "", info.model_path or "", str(layout)
    report.patches, report.graphs = info.patches, info.graph_modes
    against = ["--reference", reference.url] if reference else []
    report.command = shlex.join(
        ["sglang-guards", "check", "--on", client.url, *against, *options.traffic_words]
    )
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
    if reference and driver.outputs and report.tolerance:
        _compare(driver.outputs, info, reference, options, report, progress)


def _reference(options: Options, checked: Client) -> Client:
    """It has a key of its own, as the checked server's must not go to another."""
    if not (url := _url(options.reference or "")):
        raise BadInput(f"--reference takes {_A_URL}, not {options.reference!r}")
    client = Client(url, _key(os.environ.get(REFERENCE_API_KEY, "")), options.timeout)
    if client.url == checked.url:
        raise BadInput("--reference names the server that is being checked, which would agree with itself")
    _introduce(client, "--reference", f"set {REFERENCE_API_KEY}")
    return client


def _compare(
    outputs: list[values.Output],
    info: ServerInfo,
    reference: Client,
    options: Options,
    report: Report,
    progress: Progress,
) -> None:
    driver = Driver(reference, _Blind(), Report(report.on), progress, options)
    try:
        theirs = driver.connect()
        driver.sample()
    except RequestFailed as error:
        return failed(report, str(error))
    judged = likeness.judge(outputs, driver.outputs, info.layout, options.tolerance)
    record(report, judged, theirs.layout, reference.url)
    if theirs.layout.attention_dp > 1:
        report.notes.append("The reference has DP attention too, so a fault that both have goes unseen.")
    if theirs.model_path != info.model_path:
        report.notes.append(
            f"The reference serves {theirs.model_path}, which was taken for the same weights."
        )


def _key(text: str) -> str:
    if not ((key := text.strip()).isascii() and key.isprintable()):
        raise BadInput("the API key holds characters that HTTP cannot carry")
    return key


def _url(text: str) -> str | None:
    with contextlib.suppress(ValueError):
        parts = urlsplit(text)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            # The address that OpenAI clients are given ends so.
            return text.rstrip("/").removesuffix("/v1")
    return None


def _introduce(client: Client, option: str, how_to_give_key: str) -> ServerInfo:
    try:
        info = client.server_info()
    except RequestFailed as error:
        if error.status in (401, 403):
            raise BadInput(f"{client.url} wants its API key: {how_to_give_key}") from error
        if error.status and error.status < 500:
            raise BadInput(f"{client.url} is no SGLang server: {error}") from error
        raise CouldNotTell(str(error)) from error
    if info.tp_size is None:
        raise BadInput(f"{client.url} gives no layout; point {option} at an SGLang server, not at a router")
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
