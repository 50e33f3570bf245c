import contextlib
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from sglang_guards.common import releases
from sglang_guards.launch.server import network
from sglang_guards.patching.patch import PatchState
from sglang_guards.status import command as status

HERE = Path(__file__).parent
TINY_LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "vocab_size": 256,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 256,
}


def pytest_generate_tests(metafunc):
    """Importing SGLang is slow, so each file takes one release. TEST_RELEASES="0.5.20 1.0.1" names others."""
    if "root" in metafunc.fixturenames:
        versions = os.environ.get("TEST_RELEASES", metafunc.module.RELEASE).split()
        metafunc.parametrize("root", versions, indirect=True, scope="module")


@pytest.fixture(scope="module")
def root(request):
    return releases.locate(request.param)


@pytest.fixture(scope="module")
def settings():
    """A setting whose effect shows in what a rank carries."""
    return {"SGLANG_GUARDS_DISABLE": "mhc-combine"}


@pytest.fixture
def expected(root):
    """What a rank that got `settings` reports."""
    patches = [each.name for each in status.survey(root) if each.state is PatchState.APPLIED]
    patches.remove("mhc-combine")
    return {"version": importlib.metadata.version("sglang-guards"), "patches": patches}


def end(process):
    """Also removes its shared memory, which a killed SGLang process leaves behind."""
    try:
        mapped = Path(f"/proc/{process.pid}/maps").read_text().split()
    finally:
        process.kill()
    for word in mapped:
        if word.startswith("/dev/shm/sgl"):
            Path(word).unlink(missing_ok=True)


@pytest.fixture(scope="session")
def simulated():
    """Starts Python on a simulated GPU with the SGLang in `root`, and ends all that it started."""

    @contextlib.contextmanager
    def start(root, log, *arguments, **settings):
        env = {name: value for name, value in os.environ.items() if "SGLANG_" not in name}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        with tempfile.TemporaryDirectory(prefix="sg-", ignore_cleanup_errors=True) as scratch:
            env |= {
                "PYTHONPATH": os.pathsep.join([str(HERE / "site"), str(root)]),
                "TMPDIR": scratch,
                "SGLANG_HOST_IP": "127.0.0.1",
                "GLOO_SOCKET_IFNAME": "lo",
                "no_proxy": "127.0.0.1",
                "HF_HUB_OFFLINE": "1",
                "CUDA_VISIBLE_DEVICES": "",
                "OMP_NUM_THREADS": "1",
                "TORCHDYNAMO_DISABLE": "1",
                "PYTORCH_JIT": "0",
                "SGLANG_JIT_DEEPGEMM_PRECOMPILE": "0",
                "SGLANG_SKIP_SGL_KERNEL_VERSION_CHECK": "1",
                **settings,
            }
            with log.open("w") as file:
                process = subprocess.Popen(
                    [sys.executable, *arguments], env=env, stdout=file, stderr=file, start_new_session=True
                )
            try:
                yield process
            finally:
                # By session, which also finds orphans and Ray's process groups.
                for pid in psutil.pids():
                    with contextlib.suppress(OSError, psutil.Error):
                        if os.getsid(pid) == process.pid:
                            end(psutil.Process(pid))
                process.wait()

    return start


@pytest.fixture(scope="session")
def drive(simulated, tmp_path_factory):
    """Runs a script of `drivers/`. Returns the JSON that it wrote to its first argument, and its log."""

    def run(root, script, *arguments, **settings):
        folder = tmp_path_factory.mktemp(script)
        out, log = folder / "out.json", folder / "log"
        with simulated(root, log, HERE / "drivers" / f"{script}.py", out, *arguments, **settings) as process:
            for _ in range(6000):
                if process.poll() is not None or (out.exists() and out.stat().st_size):
                    break
                time.sleep(0.1)
            assert out.exists(), log.read_text()
        return json.loads(out.read_text()), log.read_text()

    return run


@pytest.fixture(scope="module")
def tiny_server(tmp_path_factory):
    """The arguments of a server that starts as fast as one can."""
    model = tmp_path_factory.mktemp("model")
    (model / "config.json").write_text(json.dumps(TINY_LLAMA))
    port = network.free_block(16)
    return {
        "model_path": str(model),
        "load_format": "dummy",
        "skip_tokenizer_init": True,
        "skip_server_warmup": True,
        "attention_backend": "triton",
        "grammar_backend": "none",
        "cuda_graph_backend_decode": "disabled",
        "cuda_graph_backend_prefill": "disabled",
        "disable_flashinfer_autotune": True,
        "max_total_tokens": 256,
        "host": "127.0.0.1",
        "port": port,
        "nccl_port": port + 1,
    }
