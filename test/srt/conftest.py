import contextlib
import dataclasses
import functools
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from sglang_guards.check.traffic.client import Client
from sglang_guards.common import releases, versions
from sglang_guards.launch import planner
from sglang_guards.launch.model.presets import PRESETS
from sglang_guards.launch.options import Options
from sglang_guards.launch.server.processes import RunningServer
from sglang_guards.patches import PATCHES
from sglang_guards.patching import source
from sglang_guards.patching.assessment import assess_texts
from sglang_guards.plugin.features import FEATURES
from sglang_guards.status import inventory


@dataclass(frozen=True)
class Release:
    version: str
    root: Path


@pytest.fixture(scope="session", params=versions.RELEASES)
def release(request):
    """Each supported SGLang release, as published."""
    return Release(request.param, releases.locate(request.param))


@pytest.fixture(scope="session")
def copy_judged_files():
    """Copies what `status` and the plugin read of a release. That takes a moment, and all of it seconds."""

    @functools.cache
    def judged(version):
        root, texts = releases.locate(version), {}

        def read(path):
            return texts.setdefault(path, source.read(root, path))

        inventory.take(read, assess_texts(read, [*PATCHES, *FEATURES]))
        return {"_version.py", *versions.LANDMARKS, *(path for path in texts if texts[path] is not None)}

    def copy(version, package, *more):
        for path in {*judged(version), *more}:
            (package / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(releases.locate(version) / "sglang" / path, package / path)

    return copy


@dataclass
class Outcome:
    status: int
    out: str
    err: str
    report: dict | None

    def __repr__(self):
        # pytest shortens this in an assertion's message, but not `str(self)`.
        return f"exit {self.status}\n{self.out}\n{self.err}"

    @property
    def passed(self):
        """The report of a pass."""
        assert self.status == 0, str(self)
        assert (self.report["format"], self.report["verdict"], self.report["faults"]) == (1, "pass", [])
        assert self.report["requests"].items() >= {"mixed": 1, "edges": 2, "burst": 16}.items()
        return self.report

    @property
    def fault(self):
        assert self.status == 1, str(self)
        (fault,) = self.report["faults"]
        return fault


@pytest.fixture
def check(tmp_path):
    """Runs `sglang-guards check` as a user would. Text is split into words.

    The forecast of memory takes a second server, so it is made only with `fit`.
    """

    def run(*arguments, fit=False, **environment):
        words = [word for part in arguments for word in (part.split() if isinstance(part, str) else [part])]
        if not fit and "--on" not in words and {"--model-path", "--model", "--from"} & {*words}:
            words.insert(0, "--skip-fit")
        report = tmp_path / "report.json"
        report.unlink(missing_ok=True)
        command = [sys.executable, "-m", "sglang_guards", "check", "--report", report, *words]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        written = json.loads(report.read_text()) if report.exists() else None
        return Outcome(done.returncode, done.stdout, done.stderr, written)

    return run


@pytest.fixture
def serving(tmp_path_factory):
    """Runs a server that, unlike the check's own, dies when a rank does. Gives it and its URL."""
    tmp_path_factory.getbasetemp()  # Threads that each made it would empty one another's.

    @contextlib.contextmanager
    def run(**options):
        folder = tmp_path_factory.mktemp("serve")
        made = planner.make(Options(**options), folder)
        made.environment |= dataclasses.replace(made.setup, hold_failed_ranks=False).to_environment()
        with RunningServer(made, folder / "server.log") as server:
            deadline = time.monotonic() + 1800
            while not Client(made.url, None, 5).is_ready():
                assert server.exit_status() is None and time.monotonic() < deadline, server.log.read_text()
                time.sleep(0.5)
            yield server, made.url

    return run


@pytest.fixture
def serve(serving):
    """Starts such a server for the rest of the test."""
    with contextlib.ExitStack() as servers:
        yield lambda **options: servers.enter_context(serving(**options))


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


@pytest.fixture
def plant(tmp_path):
    """Copies a release and puts `lines` above the only line of `path` that holds `anchor`."""

    def copy(version, path, anchor, *lines):
        root = tmp_path / "planted"
        if not root.exists():
            for part in releases.locate(version).glob("sglang*"):
                shutil.copytree(part, root / part.name, copy_function=link_or_copy)
        file = root / "sglang" / path
        text = file.read_text().splitlines()
        (number,) = [number for number, line in enumerate(text) if anchor in line]
        indent = text[number].removesuffix(text[number].lstrip())
        text[number:number] = [indent + line for line in lines]
        file.unlink()  # It may be a link to the release's own.
        file.write_text("\n".join(text) + "\n")
        return root, f"{path}:{number + len(lines)}"

    yield copy
    shutil.rmtree(tmp_path / "planted", ignore_errors=True)


@pytest.fixture
def small_llama(tmp_path):
    """The config of a model that starts quickly, with a context of over 131072 tokens."""
    sizes = {
        "hidden_size": 1024,
        "intermediate_size": 2048,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
    }
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        **sizes,
    }
    config |= {"vocab_size": 1024, "num_hidden_layers": 2, "max_position_embeddings": 1 << 18}
    (path := tmp_path / "small-llama.json").write_text(json.dumps(config))
    return path


@pytest.fixture
def dense_mla(tmp_path):
    """The config of a DeepSeek-V3: V3.2 without its indexer."""
    config = {key: value for key, value in PRESETS["v3.2"].items() if not key.startswith("index_")}
    config |= {"architectures": ["DeepseekV3ForCausalLM"], "model_type": "deepseek_v3"}
    (path := tmp_path / "v3.json").write_text(json.dumps(config))
    return path


@pytest.fixture
def switching_backend():
    """Serve arguments for an attention backend that changes its kernel at 64 tokens."""
    path = os.pathsep.join(
        filter(None, [str(Path(__file__).with_name("switching")), os.getenv("PYTHONPATH")])
    )
    return [f"PYTHONPATH={path}", "--attention-backend", "switching"]


@pytest.fixture
def switching(switching_backend, small_llama):
    """Serve arguments for the small Llama on that backend."""
    return [*switching_backend, "--model-path", str(small_llama)]
