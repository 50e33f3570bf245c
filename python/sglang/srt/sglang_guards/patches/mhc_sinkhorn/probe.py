"""hc_split_sinkhorn given no tokens returns its usual layout, and neither compiles nor launches."""

from ..shared.mhc_probe import MIX, Sample, check_no_tokens, fp32, under_ops

SAMPLES = under_ops(
    {
        "layernorm.mhc:hc_split_sinkhorn": Sample(lambda n: (fp32(n, 1, MIX), fp32(3), fp32(MIX))),
    }
)


def probe(*targets: str) -> None:
    for target in targets:
        check_no_tokens(target, SAMPLES[target])
