"""Draw the manual's chart from the table that `run.py` prints.

python benchmarks/run.py workloads | python benchmarks/chart.py docs/images/speed.png
"""

import re
import sys

from matplotlib.figure import Figure
from writers import CODECS, WORKLOADS

ROW = r"\| (\w+), (\S+), (\d) levels? +\| ([\d.]+)×"
PANELS = {
    "1": ("1 level, against the faster peer", 2),
    "3": ("3 levels, against acquire-zarr", 3),
}
COLOURS = ("#999999", "#56b4e9", "#0072b2")


def main():
    times = {tuple(case): float(n) for *case, n in re.findall(ROW, sys.stdin.read())}
    figure = Figure((9, 3.2), layout="constrained")
    plots = figure.subplots(1, 2, sharey=True)
    for plot, (levels, (title, goal)) in zip(plots, PANELS.items(), strict=True):
        raced = [name for name in WORKLOADS if (name, CODECS[0], levels) in times]
        for i, (codec, colour) in enumerate(zip(CODECS, COLOURS, strict=True)):
            places = [n + 0.27 * (i - 1) for n in range(len(raced))]
            heights = [times[workload, codec, levels] for workload in raced]
            plot.bar_label(plot.bar(places, heights, 0.25, color=colour, label=codec), size=8)
        plot.axhline(goal, color="black", linestyle="--", linewidth=0.8, label="goal", zorder=0)
        plot.set_xticks(range(len(raced)), raced)
        plot.set_title(title, size=10)
        plot.spines[["top", "right"]].set_visible(False)
    plots[0].set_ylabel("times as fast")
    figure.legend(*plots[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(sys.argv[1], dpi=110)


if __name__ == "__main__":
    main()
