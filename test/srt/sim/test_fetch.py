"""Fetching libraries, from a folder of small wheels that stands for the package index."""

import os
import socket
import subprocess
import sys
import zipfile
from importlib.metadata import version as version_of

import pytest
from sglang_guards.common import releases, wheels
from sglang_guards.common.errors import CouldNotTell
from sglang_guards.sim.fetch import libraries

COMPILED = b"\x7fELF\0norm(Tensor! x,   float eps) -> ()\0__tvm_ffi_gemm\0not(a schema)\0"


@pytest.fixture
def publish(tmp_path, monkeypatch):
    (index := tmp_path / "index").mkdir()
    monkeypatch.setenv("SGLANG_GUARDS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))

    def add(name, version, files=(), needs=""):
        stem = f"{name.replace('-', '_')}-{version}"
        with zipfile.ZipFile(path := index / f"{stem}-py3-none-any.whl", "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
            wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
            for file, content in dict(files).items():
                wheel.writestr(file, content)
            wheel.writestr(f"{stem}.dist-info/RECORD", "".join(f"{file},,\n" for file in wheel.namelist()))
        return path

    add("torchvision", f"0.{int(version_of('torch').split('.')[1]) + 15}.0")
    return add


def test_pins_come_from_a_release_or_a_checkout(tmp_path):
    assert libraries.pins(releases.locate("0.5.21"))["flashinfer-python"] == "0.6.18"
    (tmp_path / "pyproject.toml").write_text('a = ["flashinfer_python[cu13]==0.7.1", "torch>=2"]')
    assert libraries.pins(tmp_path) == {"flashinfer-python": "0.7.1"}


def test_only_the_python_is_kept_and_then_no_index_is_needed(publish):
    files = {
        "sgl_kernel/a.py": "x = 1",
        "sgl_kernel/ops.abi3.so": COMPILED,
        "sgl_kernel/k.cu": "",
        "../b.py": "",
    }
    wheel = publish("sglang-kernel", "0.4.7", files)
    fetched = libraries.kernel_libraries({"sglang-kernel": "0.4.7"})[0]
    kept = {path.name: path.read_text() for path in (fetched.folder / "sgl_kernel").iterdir()}
    assert kept == {"a.py": "x = 1", "ops.abi3.so": "gemm\nnorm"}
    assert not list(releases.cache_dir().glob("**/b.py")) and not list(releases.cache_dir().glob("**/*.whl"))
    wheel.unlink()
    assert libraries.kernel_libraries({"sglang-kernel": "0.4.7"})[0] == fetched


def test_a_pin_that_the_index_lacks_gives_the_newest_version_below_it(publish):
    for version in ("0.2.5", "0.2.10", "0.4.0"):
        publish("sgl-deep-gemm", version)
    fetched = libraries.kernel_libraries({"sgl-deep-gemm": "0.3.0"})[0]
    assert (fetched.pinned, fetched.version) == ("0.3.0", "0.2.10")


def test_transformers_brings_what_is_not_installed(publish):
    needs = "Requires-Dist: packaging\nRequires-Dist: tokenizers<0.2\nRequires-Dist: absent; extra == 'x'\n"
    publish("transformers", "1.0", needs=needs)
    publish("tokenizers", "0.1")
    folders = libraries.transformers({"transformers": "1.0"})
    assert [folder.name.partition("-")[0] for folder in folders] == ["transformers", "tokenizers"]


def test_all_that_is_missing_is_named(publish):
    with pytest.raises(CouldNotTell, match=r"needs flashinfer-python==0\.7\.7 sgl-deep-ep==0\.1 torchvision"):
        libraries.kernel_libraries({"flashinfer-python": "0.7.7", "sgl-deep-ep": "0.1"})


def test_without_them_the_verdict_is_unknown(check, tmp_path):
    offline = {"SGLANG_GUARDS_CACHE": str(tmp_path / "cache"), "PIP_NO_INDEX": "1"}
    outcome = check("--sglang", releases.locate("1.0.1"), **offline)
    assert (outcome.status, outcome.report["verdict"]) == (3, "unknown")
    assert "flashinfer-python==0.7.7 sglang-kernel==0.4.12" in outcome.err.splitlines()[-1]


def test_a_library_that_has_lost_a_file_gets_it_back(publish):
    publish("sglang-kernel", "0.4.7", {"sgl_kernel/a.py": "x = 1"})
    publish("transformers", "1.0", {"transformers/a.py": "x = 1"})

    def fetch():
        kernels = libraries.kernel_libraries({"sglang-kernel": "0.4.8"})[0].folder
        return kernels / "sgl_kernel/a.py", libraries.transformers({"transformers": "1.0"})[
            0
        ] / "transformers/a.py"

    for file in fetch():
        file.unlink()
    assert [file.read_text() for file in fetch()] == ["x = 1"] * 2


def test_a_release_that_has_lost_a_file_gets_it_back_or_names_it(publish):
    wheel = publish("sglang", "0.5.21", {"sglang/srt/server_args.py": "", "sglang/a.py": "x = 1"})
    root = releases.cache_dir() / "releases/0.5.21"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(root, set(archive.namelist()) - {"sglang/a.py"})
    hidden = wheel.rename(wheel.with_suffix(".hidden"))
    with pytest.raises(CouldNotTell, match=r"releases/0\.5\.21 lacks sglang/a\.py or a part of it, and pip"):
        releases.locate("0.5.21")
    hidden.rename(wheel)
    assert (releases.locate("0.5.21") / "sglang/a.py").read_text() == "x = 1"


def test_a_file_that_was_cut_short_is_fetched_again(publish):
    publish("sglang-kernel", "0.4.7", {"sgl_kernel/a.py": "x = 1"})
    file = libraries.kernel_libraries({"sglang-kernel": "0.4.7"})[0].folder / "sgl_kernel/a.py"
    file.write_text("x")
    libraries.kernel_libraries({"sglang-kernel": "0.4.7"})
    assert file.read_text() == "x = 1"


def test_a_killed_download_takes_pip_along_and_the_next_run_clears_up(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as index:
        settings = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
        settings |= {"PIP_INDEX_URL": f"http://127.0.0.1:{index.getsockname()[1]}", "NO_PROXY": "127.0.0.1"}
        settings |= {"PIP_CONFIG_FILE": os.devnull, "SGLANG_GUARDS_CACHE": str(tmp_path)}
        command = [sys.executable, "-m", "sglang_guards", "status", "--sglang", "0.5.21"]
        index.settimeout(120)
        with subprocess.Popen(command, env=settings) as status, index.accept()[0] as pip:
            wheels.clear_abandoned(tmp_path)
            assert len(os.listdir(tmp_path / "releases")) == 2
            status.kill()
            pip.settimeout(10)
            while pip.recv(4096):  # Until pip's end is closed.
                pass
    wheels.clear_abandoned(tmp_path)
    assert os.listdir(tmp_path / "releases") == []
