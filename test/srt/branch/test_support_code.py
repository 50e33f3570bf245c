"""What a feature takes with it into SGLang, and how it reads its settings there."""

import os
import subprocess
import sys
import textwrap

import pytest
from sglang_guards.branch import reach, support_code
from sglang_guards.patches import PATCHES

PACKAGE = {
    "tool/__init__.py": """
        from .entry import run
        from .status import show
    """,
    "tool/status.py": "def show(): ...",
    "tool/entry.py": """
        import functools
        import importlib
        import subprocess
        import sys
        from pathlib import Path

        from . import plugs  # noqa: F401
        from . import lazy, sizes
        from .status import show

        # This comment goes with what it is about.
        UNUSED = 1
        "So does this docstring."


        @functools.cache
        def run():
            from .lazy import late as later

            try:
                import no_such_library
            except ImportError:
                pass
            script = Path(__file__).with_name("helper.py")
            helper = subprocess.check_output([sys.executable, script], text=True)
            table = (Path(__file__).parent / "table.json").read_text()
            named = importlib.import_module(".by_name", __package__).VALUE
            return sizes.area(3), later(), helper.strip(), table.strip(), named, getattr(lazy, "SIDES")


        def describe():
            return show(), UNUSED
    """,
    "tool/sizes.py": """
        _POWER = 2
        def area(side): return side**_POWER
        def volume(side): return side**3
    """,
    "tool/plugs.py": """
        import atexit
        @atexit.register
        def last(): print("registered")
    """,
    "tool/lazy.py": "def late(): return 'late'\nSIDES = 4",
    "tool/by_name.py": "VALUE = 5",
    "tool/helper.py": "def main(): print('helped')\nif __name__ == '__main__': main()",
    "tool/table.json": "[1]",
}


def test_a_package_runs_at_its_new_home_with_only_what_it_uses(tmp_path):
    for path, text in PACKAGE.items():
        (tmp_path / "old" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "old" / path).write_text(textwrap.dedent(text) + "\n")
    used, caller = reach.Reach(tmp_path / "old", str), f"from {reach.OURS}.tool import run\nprint(*run())"
    used.follow(caller)
    files = used.files()
    assert PACKAGE.keys() - files.keys() == {"tool/__init__.py", "tool/status.py"}
    for gone in ("volume", "describe", "UNUSED", "This comment", "So does", "show"):
        assert gone not in "".join(files.values())

    (tmp_path / "new/tool").mkdir(parents=True)
    for path, text in files.items():
        (tmp_path / "new" / path).write_text(reach.moved(text, "new.{}".format))
    command = [sys.executable, "-c", reach.moved(used.spelled(caller), "new.{}".format)]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "9 late helped [1] 5 4\nregistered\n"


def test_a_feature_takes_nothing_that_only_the_plugin_or_the_check_uses():
    files = {patch.name: support_code.files(patch.edits) for patch in PATCHES}
    assert "srt/entrypoints/idle_warmup.py" in files["idle-warmup"]
    assert all(path.startswith("srt/layers/attention/sdpa/") for path in files["sdpa-policy"])
    assert "srt/layers/attention/sdpa/status.py" not in files["sdpa-policy"]
    assert {path.rpartition("/")[0] for path in files["decode-graph"]} == {"srt/model_executor/decode_graph"}
    grid = files["eager-idle-step"]["srt/utils/tilelang_grid.py"]
    assert "def launch_grids(" in grid and "def launch_grid(" not in grid


READ = """
from sglang.srt.layers.attention.sdpa import setting as sdpa
from sglang.srt.model_executor.decode_graph import setting as graphs
print(sdpa.preference().name, sdpa.deterministic(), graphs.read().value)
"""


@pytest.mark.parametrize("version", ["0.5.20", "1.0.1"])
def test_settings_are_sglangs_own(version, checkout_of, branch):
    checkout = checkout_of(version)
    branch(checkout.path, "--name", "features", "--only", "sdpa,graphs")
    checkout.git("switch", "--quiet", "features")
    assert "os.environ" not in checkout.git("diff", "main", "--", "python/*/setting.py")

    def read(**settings):
        env = {name: value for name, value in os.environ.items() if not name.startswith("SGLANG_")}
        env |= {f"SGLANG_{name}": value for name, value in settings.items()}
        done = subprocess.run(
            [sys.executable, "-c", READ],
            cwd=checkout.path / "python",
            env=env,
            capture_output=True,
            text=True,
        )
        return done.stdout.strip() or done.stderr

    assert read() == read(GUARDS_SDPA="cudnn", GUARDS_DECODE_GRAPH="piecewise") == "NOTHING False auto"
    assert read(SDPA_POLICY="cudnn", ENABLE_DETERMINISTIC_INFERENCE="1") == "ONLY True auto"
    assert read(SDPA_POLICY="no-cudnn", DECODE_GRAPH_POLICY="piecewise") == "NEVER False piecewise"
    assert "GUARDS" not in checkout.module("srt/environ.py").read_text()
    assert "SGLANG_SDPA_POLICY is 'flsh'; use auto" in read(SDPA_POLICY="flsh")
