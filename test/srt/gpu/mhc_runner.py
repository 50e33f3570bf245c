"""mhc_runner.py ROOT SHARD SHARDS OUT: calls some of the mHC wrappers on the GPU, stock and then patched."""

import contextlib
import hashlib
import json
import sys
from pathlib import Path

import torch
from sglang_guards import plugin
from sglang_guards.patches.shared import mhc_probe


def fingerprint(value):
    if isinstance(value, torch.Tensor):
        data = value.contiguous().flatten().view(torch.uint8).cpu().numpy()
        return [list(value.shape), str(value.dtype), hashlib.sha256(data).hexdigest()]
    return [fingerprint(item) for item in value] if isinstance(value, tuple) else repr(value)


def attempt(function, *args):
    try:
        result = function(*args)
        torch.cuda.synchronize()
        return {"result": fingerprint(result)}
    except Exception as error:
        # CUDA keeps a refused launch's error for whoever asks next.
        with contextlib.suppress(RuntimeError):
            torch.ones(1, device="cuda")
        return {"error": f"{type(error).__name__}: {error}"}


def outcomes(target, sample):
    major, minor = torch.cuda.get_device_capability()
    counts = sample.counts if 10 * major + minor >= sample.min_sm else ()
    return {count: attempt(mhc_probe.call, target, sample, count) for count in (*counts, 0)}


def main(root, shard, shards, out):
    sys.path[:0] = [root, str(Path(__file__).parents[1] / "patches")]
    import mhc_wrappers

    samples = list(mhc_wrappers.present_in(root).items())[int(shard) :: int(shards)]
    results = {target: {"stock": outcomes(target, sample)} for target, sample in samples}
    plugin.load()
    for target, sample in samples:
        results[target]["patched"] = outcomes(target, sample)
        results[target]["probe"] = attempt(mhc_probe.check_no_tokens, target, sample)
    Path(out).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
