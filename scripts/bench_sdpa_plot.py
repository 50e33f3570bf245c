"""bench_sdpa_plot.py TIMINGS.json OUT.png: draws what `bench_sdpa.py --json` kept. It needs matplotlib."""

import itertools
import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

COLOURS = {"policy": "#009e73", "no FA3": "#0072b2"}
PANELS = {"views": "Mixed images", "prefill": "Causal prefill", "block-mask": "Block mask"}


def seconds_so_far(result):
    return list(itertools.accumulate(step / 1e3 for step, _ in result["steps"]))


def main(source, target):
    timings = json.loads(Path(source).read_text())
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    for axes, (work, title) in zip(figure.subplots(1, len(PANELS), sharey=True), PANELS.items(), strict=True):
        results = timings["results"][work]
        off = seconds_so_far(results["cuDNN off"])
        axes.axhline(1, color="grey", label="cuDNN off")
        for name, colour in COLOURS.items():
            ours = seconds_so_far(results[name])
            axes.plot(ours, [a / b for a, b in zip(ours, off, strict=True)], color=colour, label=name)
        axes.set(title=title, xlabel="seconds of work", ylim=(0.4, 1.3))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("time so far, as a share of cuDNN off")
    figure.axes[0].legend()
    figure.suptitle(timings["machine"], fontsize=10)
    figure.savefig(target, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
