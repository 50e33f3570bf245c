"""The plugin's decisions and the status command, on copies of real SGLang files. Nothing imports SGLang."""

import json
import os
import subprocess
import sys

import pytest
from sglang_guards.common.errors import BadInput
from sglang_guards.patches import PATCHES
from sglang_guards.status import command as status

MHC = "kernels/ops/layernorm/mhc.py"
V4 = "srt/models/deepseek_v4.py"
BACKEND = "srt/layers/attention/deepseek_v4_backend.py"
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
    monkeypatch.delenv("SGLANG_PLUGINS", raising=False)


@pytest.fixture
def root(tmp_path, copy_judged_files):
    copy_judged_files("0.5.21", tmp_path / "sglang", "__init__.py")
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


def test_loading_writes_no_file(root):
    assert applied(load(root, cache=str(root / "cache"))) and not (root / "cache").exists()


def test_a_name_that_has_moved_takes_its_patches_out_and_no_others(root, capsys):
    usual = applied(load(root))
    change(root, "srt/arg_groups/overrides.py", "declare_resolution", "record_resolution")
    change(root, "srt/arg_groups/serving_hook.py", "ssl_verify_of", "ssl_verify_of_server")
    done = load(root)
    assert applied(done) == [name for name in usual if name not in ("idle-warmup", "decode-graph")]
    assert "decode-graph has drifted, and is left out: this SGLang no longer has declare_res" in done.stderr
    assert load(root, strict="1").returncode == 1
    assert load(root, strict="1", disable="warmup,graphs").returncode == 0

    assert status.run(root, as_json=False) == 1
    moved = " ".join(capsys.readouterr().out.partition("Names that have moved")[2].split())
    assert "declare_resolution in sglang.srt.arg_groups.overrides, used by decode-graph" in moved
    assert "ssl_verify_of in sglang.srt.arg_groups.serving_hook, used by idle-warmup" in moved


def test_a_hook_of_the_check_that_has_moved_is_named_and_fails_no_server(root, capsys):
    change(root, "srt/managers/schedule_batch.py", "check_decode_mem", "has_room")
    assert status.run(root, as_json=True) == 0
    (moved,) = [each for each in json.loads(capsys.readouterr().out)["names"] if each["moved"]]
    assert moved["places"] == ["sglang.srt.managers.schedule_batch:ScheduleBatch.check_decode_mem"]
    assert moved["used_by"] == ["launch/hooks/overridden_steps"]


@pytest.mark.parametrize(
    ("path", "old", "new", "words"),
    [
        ("_version.py", "'0.5.21'", "'0.4.9'", "SGLang 0.4.9 is not supported"),
        ("srt/plugins/__init__.py", '"sglang.srt.plugins"', '"sglang.addons"', "would run unpatched"),
        ("srt/ray/scheduler_actor.py", "SchedulerActor", "Actor", "Ray actors will run unpatched"),
    ],
)
def test_status_fails_where_a_server_would_run_unpatched(root, capsys, path, old, new, words):
    change(root, path, old, new)
    assert status.run(root, as_json=False) == 1 and words in capsys.readouterr().out
    assert status.run(root, as_json=True) == 1
    (problem,) = json.loads(capsys.readouterr().out)["problems"]
    assert words in problem


@pytest.mark.parametrize(
    ("value", "is_left_out"),
    [("", False), ("other, sglang_guards ", False), ("other", True), ("sglang-guards", True), (",", True)],
)
def test_status_fails_where_sglang_plugins_leaves_us_out(root, capsys, monkeypatch, value, is_left_out):
    monkeypatch.setenv("SGLANG_PLUGINS", value)
    assert status.run(root, as_json=False) == is_left_out
    assert ("SGLANG_PLUGINS is set, and does not list" in capsys.readouterr().out) == is_left_out


def test_an_old_sglang_gets_one_line_and_no_patches(root):
    change(root, "_version.py", "'0.5.21'", "'0.4.9'")
    done = load(root)
    assert applied(done) == []
    assert done.stderr.count("\n") == 1 and "SGLang 0.4.9 is not supported" in done.stderr
    assert load(root, strict="1").returncode == 1


@pytest.mark.parametrize("version", ["0.0.0.dev1+gabc", "our-fork", "1.2.0"])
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
