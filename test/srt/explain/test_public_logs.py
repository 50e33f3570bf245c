"""Crashes that no patch mends, as people reported them in SGLang's issues.

Each keeps its report's prefixes, its error and some of its frames, with shorter paths and no source lines.
"""

import pytest
from sglang_guards import cli

SOURCE, SITE = "/sgl-workspace/sglang/python/sglang/srt", "/venv/lib/python3.10/site-packages"
BEGUN = "Scheduler hit an exception: Traceback (most recent call last):"

# By the number of the issue at https://github.com/sgl-project/sglang/issues: the log, and what it comes to.
LOGS = {
    # From yiminghub2024. It is cut at both ends.
    36081: (
        f"""\
  File "{SOURCE}/managers/scheduler_components/invariant_checker.py", line 423, in _report_leak
  File "{SOURCE}/utils/common.py", line 4691, in raise_error_or_warn
ValueError: pool memory leak detected! [full] total=9116160, available=768, evictable=9115392
[swa] total=911616, available=235264, evictable=676096
[2026-08-23 09:11:04 TP6 EP6] {BEGUN}
  File "{SOURCE}/managers/scheduler.py", line 5064, in run_scheduler_process
  File "{SOURCE}/managers/scheduler.py", line 1815, in event_loop_overlap
""",
        "ValueError: pool memory leak detected!",
    ),
    # From shiHongxing. A hang, under Compose.
    12076: (
        """\
sglang-1  | Thread 12816 (idle): "Thread-10 (watchdog_thread)"
sglang-1  |     watchdog_thread (scheduler.py:2257)
sglang-1  | [2025-10-29 11:25:58 TP3] Watchdog timeout (self.watchdog_timeout=300)
sglang-1  | [2025-10-29 11:25:58 TP6] Pyspy dump for PID 309:
sglang-1  | Thread 309 (active): "MainThread"
sglang-1  |     verify (eagle_worker.py:674)
""",
        "Watchdog timeout (self.watchdog_timeout=300)",
    ),
    # From rangehow.
    4547: (
        f"""\
Traceback (most recent call last):
  File "{SITE}/sglang/srt/managers/tp_worker_overlap_thread.py", line 111, in forward_thread_func
  File "{SITE}/torch/cuda/__init__.py", line 618, in _set_stream_by_id
RuntimeError: CUDA error: out of memory
CUDA kernel errors might be asynchronously reported at some other API call
""",
        "CUDA error: out of memory At srt/managers/tp_worker_overlap_thread.py:111",
    ),
    # From yangzhipeng1108. Only the launcher's side.
    23602: (
        f"""\
Traceback (most recent call last):
  File "<frozen runpy>", line 198, in _run_module_as_main
  File "{SOURCE}/entrypoints/engine.py", line 656, in wait_for_ready
  File "{SOURCE}/entrypoints/engine.py", line 1342, in _wait_for_scheduler_ready
RuntimeError: Rank 0 scheduler died during initialization (exit code: 255).
""",
        "another process died",
    ),
    # From ziyuhuang123. It begins behind a progress bar, and its error is in the title.
    15598: (
        f"""\
DeepGEMM warmup:   2%|█▌    | 11/512 [01:09<57:05,  6.84s/it][2025-12-22 11:36:30 TP1 EP1] {BEGUN}
  File "{SOURCE}/managers/scheduler.py", line 1105, in event_loop_overlap
  File "{SOURCE}/managers/scheduler.py", line 2147, in run_batch
RuntimeError: DeepEP error: CPU recv timeout
""",
        "line 1, TP1 EP1",
    ),
    # From fate08301017. Its title has the error of `dsa-fa3-padding`, but in a pipeline stage's capture.
    # The excerpt ends before the last frame here, which is on the way to that error.
    29014: (
        f"""\
  File "{SITE}/sglang/srt/model_executor/cuda_graph_runner.py", line 786, in capture
  File "{SITE}/sglang/srt/model_executor/cuda_graph_runner.py", line 1021, in run_once
  File "{SITE}/sglang/srt/models/deepseek_v2.py", line 2696, in forward
  File "{SITE}/sglang/srt/layers/attention/dsa_backend.py", line 1, in forward_decode
RuntimeError: batch_size must be equal to batch_size_k
""",
        "batch_size must be equal to batch_size_k",
    ),
}


@pytest.mark.parametrize("issue", LOGS)
def test_its_error_is_found_and_no_patch_is_named(issue, tmp_path, capsys):
    log, told = LOGS[issue]
    (file := tmp_path / "server.log").write_text(log, "utf-8")
    assert cli.main(["explain", str(file)]) == 3
    said = " ".join(capsys.readouterr().out.split())
    assert said.startswith("This fault is not known") and told in said
