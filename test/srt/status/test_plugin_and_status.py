"""The plugin's decisions and the status command, on copies of real SGLang files. Nothing imports SGLang."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sglang_guards import patches
from sglang_guards.common import releases
from sglang_guards.common.errors import BadInput
from sglang_guards.patches import PATCHES
from sglang_guards.patching.patch import files_of
from sglang_guards.status import command as status

MHC = "kernels/ops/layernorm/mhc.py"
V4 = "srt/models/deepseek_v4.py"
BACKEND = "srt/layers/attention/deepseek_v4_backend.py"
NO_BYTECODE = shutil.ignore_patterns("__pycache__")
LOAD = """
import json, sys
from sglang_guards import plugin
try:
    plugin.load()
    plugin.load()
except Exception:  # As SGLang does.
    pass
heavy = [m for m in sys.modules if m.split(".")[0] in ("torch", "sglang") or ".check" in m or ".sim" in m]
print(json.dumps({"applied": plugin.applied(), "heavy": heavy}))
"""


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    monkeypatch.delenv("SGLANG_GUARDS_DISABLE", raising=False)
    monkeypatch.delenv("SGLANG_GUARDS_STRICT", raising=False)


@pytest.fixture
def root(tmp_path):
    """The files of 0.5.21 that the patches read."""
    release = releases.locate("0.5.21") / "sglang"
    landmarks = [
        "__init__.py",
        "_version.py",
        "srt/runtime_context.py",
        "srt/environ.py",
        "srt/plugins/__init__.py",
    ]
    for path in {*landmarks, *files_of(PATCHES)}:
        if (release / path).exists():
            (tmp_path / "sglang" / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(release / path, tmp_path / "sglang" / path)
    return tmp_path


def change(root, path, old, new):
    file = root / "sglang" / path
    text = file.read_text(encoding="utf-8")
    assert old in text
    file.write_text(text.replace(old, new), encoding="utf-8")


def drift(root):
    change(root, MHC, "def mhc_post(\n", "def mhc_post(\n    extra,\n")


def load(root, script=LOAD, **settings):
    env = (
        os.environ
        | {"PYTHONPATH": str(root)}
        | {f"SGLANG_GUARDS_{k.upper()}": v for k, v in settings.items()}
    )
    (root / "main.py").write_text(script)
    return subprocess.run([sys.executable, root / "main.py"], env=env, capture_output=True, text=True)


def applied(done):
    return json.loads(done.stdout)["applied"]


def test_loading_says_one_line_and_imports_nothing_heavy(root):
    done = load(root)
    assert json.loads(done.stdout)["heavy"] == []
    assert "dsv4-engram-idle" in applied(done) and "mhc-sinkhorn" not in applied(done)
    assert done.stderr == f"sglang-guards: SGLang 0.5.21: applied {', '.join(applied(done))}\n"


@pytest.mark.parametrize("launcher_loads", [True, False])
def test_a_server_says_the_line_once(root, launcher_loads):
    script = f"""
import multiprocessing
from sglang_guards import plugin

def worker(depth):
    plugin.load()
    assert plugin.applied()
    if depth:
        start(depth - 1)

def start(depth):
    process = multiprocessing.get_context("spawn").Process(target=worker, args=(depth,))
    process.start()
    process.join()
    assert process.exitcode == 0

if __name__ == "__main__":
    worker(2) if {launcher_loads} else start(2)
"""
    done = load(root, script)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("sglang-guards:") == 1


def test_patches_are_switched_off_by_name_or_group(root):
    done = load(root, disable=" MHC, idle-warmup,")
    usual = applied(load(root))
    assert {"mhc-pre-post", "mhc-combine", "idle-warmup", "eager-idle-step"} < set(usual)
    assert applied(done) == [name for name in usual if not name.startswith("mhc-") and name != "idle-warmup"]
    assert "switched off idle-warmup, mhc-boundary" in done.stderr


def test_all_patches_are_switched_off(root):
    drift(root)
    done = load(root, disable="all", strict="1")
    assert applied(done) == []
    assert done.stderr == "sglang-guards: all patches are switched off by SGLANG_GUARDS_DISABLE\n"


def test_an_unknown_name_is_pointed_out(root, monkeypatch):
    done = load(root, disable="warmpu")
    assert "'warmpu', which is no patch or group" in done.stderr and "idle-warmup" in applied(done)
    assert load(root, disable="warmpu", strict="1").returncode == 1
    monkeypatch.setenv("SGLANG_GUARDS_DISABLE", "warmpu")
    with pytest.raises(BadInput, match="warmpu"):
        status.run(root, as_json=False)


def test_drift_warns_and_the_other_patches_apply(root):
    drift(root)
    done = load(root)
    assert "WARNING: patch mhc-pre-post has drifted" in done.stderr and "gained extra" in done.stderr
    assert "mhc-pre-post" not in applied(done) and "mhc-combine" in applied(done)


def test_strict_drift_is_fatal_though_sglang_swallows_exceptions(root):
    drift(root)
    done = load(root, strict="true")
    assert (done.returncode, done.stdout) == (1, "")
    assert "mhc-pre-post has drifted" in done.stderr and "SGLANG_GUARDS_STRICT" in done.stderr
    assert load(root, strict="true", disable="mhc-pre-post").returncode == 0


def test_the_state_of_the_cache_changes_no_decision(root):
    cache, script = root / "cache", LOAD + "print('sglang_guards.patches' in sys.modules)"

    def loaded(folder=cache):
        done = load(root, script, cache=str(folder))
        decisions, was_judged = done.stdout.splitlines()
        return (decisions, done.stderr), was_judged == "True"

    usual, was_judged = loaded()
    assert was_judged and loaded() == (usual, False)
    for folder in ("choices", "decisions"):
        (entry,) = cache.glob(f"{folder}/*")
        whole = entry.read_bytes()
        for damaged in (b"", whole[:-9], whole.replace(b"mhc-stats", b"mhc-other"), b"\xff" * 99):
            entry.write_bytes(damaged)
            assert loaded() == (usual, True)
        assert entry.read_bytes() == whole
    # A whole entry under another's name, and one that can be neither read nor written.
    entry.write_bytes(next(cache.glob("choices/*")).read_bytes())
    assert loaded() == (usual, True)
    entry.unlink()
    entry.mkdir()
    assert loaded() == (usual, True)
    assert loaded(root / "main.py/cannot-be-made") == (usual, True)
    with ThreadPoolExecutor(4) as ranks:
        command, env = [sys.executable, root / "main.py"], os.environ | {"PYTHONPATH": str(root)}
        env["SGLANG_GUARDS_CACHE"] = str(root / "shared")
        outputs = ranks.map(lambda _: subprocess.check_output(command, env=env, text=True), range(4))
        assert {output.splitlines()[0] for output in outputs} == {usual[0]}
    drift(root)
    assert "mhc-pre-post has drifted" in loaded()[0][1]


def test_a_change_to_a_patch_is_seen_though_its_size_and_time_are_the_same(root):
    ours = shutil.copytree(Path(patches.__file__).parents[1], root / "sglang_guards", ignore=NO_BYTECODE)
    script, file = f"import sys; sys.dont_write_bytecode = True{LOAD}", ours / "patches/idle_warmup/edit.py"
    assert "idle-warmup" in applied(load(root, script, cache=str(root / "cache")))
    before = file.stat()
    file.write_text(file.read_text().replace('"server_args"', '"server_opts"'))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "idle-warmup has drifted" in load(root, script, cache=str(root / "cache")).stderr


def test_a_warm_load_imports_none_of_the_slow_modules(root):
    script = """
import sys
before = set(sys.modules)
from sglang_guards import plugin
plugin.load()
print(*(sys.modules.keys() - before) & {"ast", "json", "re", "typing", "sglang_guards.patches"})
"""
    cold, warm = (load(root, script, cache=str(root / "cache")).stdout.split() for _ in range(2))
    assert "sglang_guards.patches" in cold and warm == []


def test_an_old_sglang_gets_one_line_and_no_patches(root):
    change(root, "_version.py", "'0.5.21'", "'0.4.9'")
    done = load(root)
    assert applied(done) == []
    assert done.stderr.count("\n") == 1 and "SGLang 0.4.9 is not supported" in done.stderr
    assert load(root, strict="1").returncode == 1


@pytest.mark.parametrize("version", ["0.0.0.dev1+gabc", "1.2.0"])
def test_other_builds_are_judged_by_their_code(root, version):
    change(root, "_version.py", "'0.5.21'", repr(version))
    done = load(root)
    assert "dsv4-low-ratio-padding" in applied(done)
    assert ("the last one tested" in done.stderr) == (version == "1.2.0")


def test_status_lists_every_patch(root, capsys, monkeypatch):
    monkeypatch.setenv("SGLANG_GUARDS_DISABLE", "warmup")
    assert status.run(root, as_json=False) == 0
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= 100
    printed = " ".join(printed.split())
    assert all(patch.name in printed and patch.reason in printed for patch in PATCHES)
    assert "fixed upstream: hc_split_sinkhorn has its own fix" in printed and "switched off" in printed


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("SDPA", "auto, cudnn, no-cudnn"),
        ("SDPA_SHARE_PLANS", "1 or 0"),
        ("DECODE_GRAPH", "auto, long-context"),
    ],
)
def test_status_refuses_a_mistyped_setting(root, monkeypatch, name, values):
    monkeypatch.setenv(f"SGLANG_GUARDS_{name}", "flsh")
    with pytest.raises(BadInput, match=f"'flsh'; use {values}"):
        status.run(root, as_json=False)


def test_status_as_json_reports_drift(root, capsys):
    drift(root)
    assert status.run(root, as_json=True) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["sglang"]["version"] == "0.5.21"
    assert [patch["name"] for patch in report["patches"] if patch["state"] == "drifted"] == ["mhc-pre-post"]
