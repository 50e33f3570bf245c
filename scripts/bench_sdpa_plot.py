"""bench_sdpa_plot.py TIMINGS.json OUT.png: draws what `bench_sdpa.py --json` kept. It needs matplotlib."""

import itertools
import json
import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

COLOURS = {
    "torch default": "#d55e00",
    "avoid recompile": "#cc79a7",
    "flash only": "#0072b2",
    "policy": "#009e73",
}
PANELS = {
    "decode": ("Decode, growing KV", "runs of 50 steps"),
    "one size": ("One image size, 8192 patches", "images"),
    "2000 mixed": ("Mixed image sizes", "images"),
}


def main(source, target):
    timings = json.loads(Path(source).read_text())
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for axes, (work, (title, unit)) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
        for name, results in timings["results"].items():
            totals = itertools.accumulate(results[work])
            means = [total / count for count, total in enumerate(totals, 1)]
            axes.plot(range(1, len(means) + 1), means, color=COLOURS[name], label=name, linewidth=2)
        axes.set(title=title, xlabel=unit, yscale="log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1,) if work == "decode" else (1, 2, 3, 5, 7)))
        axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("ms a step or image, mean so far")
    figure.axes[0].legend()
    figure.suptitle(f"From a cold plan cache: {timings['machine']}", fontsize=10)
    figure.savefig(target, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
