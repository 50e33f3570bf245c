"""What test_probes.py has run beside SGLang on a simulated GPU, other than the probes."""

import os
import shutil
import ssl
import subprocess
import traceback
from pathlib import Path

from sglang_guards import plugin, sim
from sglang_guards.common import releases


def load_plugin():
    os.environ["SGLANG_GUARDS_STRICT"] = "1"
    plugin.load()


def wrappers():
    import mhc_wrappers

    return mhc_wrappers.present_in(releases.installed())


def failure(function, *args):
    try:
        function(*args)
    except Exception:
        return traceback.format_exc()
    return None


def launches(target, sample, tokens):
    from sglang_guards.patches.shared.mhc_probe import call

    with sim.recording() as recorded:
        call(target, sample, tokens)
    return [(launch.source, launch.name, launch.grid) for launch in recorded]


def busy_launches(*targets):
    samples = wrappers()
    return {name: [launches(name, samples[name], n) for n in samples[name].counts] for name in targets}


def idle_launches():
    return {name: launches(name, each, 0) for name, each in wrappers().items()}


def wrapper_failures():
    from sglang_guards.patches.shared.mhc_probe import check_no_tokens

    return {name: failure(check_no_tokens, name, each) for name, each in wrappers().items()}


def line_of_failure():
    """Where a traceback places a failed assert in the patched mhc_pre."""
    import torch
    from sglang.kernels.ops.layernorm.mhc import mhc_pre

    try:
        mhc_pre(torch.zeros(1, 4, 8), *[None] * 8)
    except AssertionError as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return [frame.filename, frame.lineno, frame.name]


def rows_under_a_split_head():
    from sglang_guards.patches.verify_padding.probe import model_runner, padded_rows

    return padded_rows(model_runner(verifies_whole_requests=True), lm_head_vp_size=4)


def copied_inputs():
    """A step's lengths and sampled tokens, after SGLang has copied both into a runner's buffers."""
    import torch
    from sglang.srt.model_executor.cuda_graph_buffer_registry import _grouped_foreach_copy_
    from sglang_guards.sim.tensors import storage

    lengths = torch.tensor([10, 11], dtype=torch.int32, device="cuda")
    buffers = [torch.full((2,), 99, device="cuda") for _ in range(2)]
    _grouped_foreach_copy_(buffers, [lengths, storage.made_up(buffers[1])])
    return [[storage.contents(buffer).name, buffer.tolist()] for buffer in buffers]


def tls_settings(folder):
    cert, key = str(folder / "cert.pem"), str(folder / "key.pem")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    return {"tls": context, "ssl_certfile": cert, "ssl_keyfile": key, "ssl_ca_certs": cert}


def warmups(folder):
    from sglang_guards.patches.idle_warmup.probe import warm_up

    cases = {
        "no DP attention": {"dp_ranks": 1},
        "no tokenizer": {"dp_ranks": 2, "skip_tokenizer_init": True},
        "embedding": {"dp_ranks": 2, "generates": False},
        "prefill server": {"dp_ranks": 2, "disaggregation_mode": "prefill"},
        "decode server": {"dp_ranks": 2, "disaggregation_mode": "decode"},
        "tokenizer workers": {"dp_ranks": 2, "tokenizer_worker_num": 2},
        "DP3": {"dp_ranks": 3},
        "DP4 decode server": {"dp_ranks": 4, "disaggregation_mode": "decode"},
        "DP4 prefill server": {"dp_ranks": 4, "disaggregation_mode": "prefill"},
        "DP4 embedding": {"dp_ranks": 4, "generates": False},
        "DP4 that streams rarely": {"dp_ranks": 4, "tokens_per_event": 64},
        "HTTP 400": {"dp_ranks": 2, "routed_status": 400},
        "HTTP 500": {"dp_ranks": 2, "routed_status": 500},
    }
    if shutil.which("openssl"):
        cases["TLS"] = {"dp_ranks": 2, **tls_settings(Path(folder))}
    return {name: warm_up(**case) for name, case in cases.items()}
