"""Refuses a command whose sizes could exhaust the machine before there is a verdict."""

import re
from pathlib import Path

from ...common.errors import BadInput
from ..model import config as configs
from ..model.config_fields import MOST_EXPERTS, MOST_TOKENS
from .layout import MOST_RANKS
from .serve_args import ServeArgs

# SGLang makes a process, a backend, a list entry or a table row for each unit of these.
_LIMITS = {
    r"tokenizer-worker-num|detokenizer-worker-num": MOST_RANKS,
    r"mm-\w+-worker-num|speculative-(num-steps|eagle-topk|num-draft-tokens|\w+-block-size)": 1024,
    r"ep-num-redundant-experts|max-ep-size|max-lora-rank|max-\w+-loras|max-loras-per-batch": MOST_EXPERTS,
    r"triton-attention-num-kv-splits": 4096,
    r"(c128-)?page-size|cuda-graph-(max-)?bs-decode|torch-compile-max-bs": 1 << 16,
    r"max-running-requests(-cap)?|max-mamba-cache-size|cuda-graph-(max-)?bs-prefill": 1 << 20,
    r"disaggregation-decode-extra-slots|expert-distribution-recorder-buffer-size": 1 << 20,
    r"eplb-rebalance-num-iterations": 1 << 20,
    r"context-length|chunked-prefill-size|num-reserved-decode-tokens": MOST_TOKENS,
    r"cuda-graph-(max-seq-len-prefill|prefill-max-context)": MOST_TOKENS,
    r"max-total-tokens|speculative-ngram-capacity": 1 << 27,
}
_SUFFIXES = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_SUFFIXES |= {"Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40}
_NUMBER = re.compile(rf"\s*\+?(\d+(?:\.\d+)?(?:e\+?\d+)?)({'|'.join(_SUFFIXES)})\s*")
_GRAPHS = "--cuda-graph-config"


def enforce(args: ServeArgs) -> None:
    for flag, values in args.options.items():
        _refuse_above_limit(flag, values)
    # These two bring a model's sizes in by another way than its config.json.
    for flag in args.matching("model-override-args$"):
        configs.parse(args.get(flag) or "", flag)
    for flag in args.matching("^--decrypted-.*config-file$"):
        configs.read_partial(Path(args.get(flag) or ""))
    for phase, settings in configs.parse(args.get(_GRAPHS) or "{}", _GRAPHS).items():
        for key in ("max_bs", "bs") if isinstance(settings, dict) else ():
            sizes = str(settings.get(key)).strip("[]").split(",")
            _refuse_above_limit(f"--cuda-graph-bs-{phase}", sizes, _GRAPHS)


def _refuse_above_limit(flag: str, values: list[str], given_in: str = "") -> None:
    most = next((most for names, most in _LIMITS.items() if re.fullmatch(names, flag[2:])), None)
    for value in values:
        # SGLang says what is wrong with a value that is no number.
        number = _NUMBER.fullmatch(value.replace("_", ""))
        if most and number and float(number[1]) * _SUFFIXES[number[2]] > most:
            raise BadInput(
                f"{given_in or flag} has the size {value.strip():.60}, and the check takes at most {most}"
            )
