"""Draw the speed-ups that `run.py --json FILE` wrote: `python benchmarks/chart.py FILE docs/speed.svg`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

PEERS = {"drjit": ("Dr.Jit", "#2a6fb0"), "jax": ("JAX", "#e08a2e"), "torch": ("torch.compile", "#5a9e5a")}


def main(source, image_path):
    results = json.loads(Path(source).read_text())["results"]
    ours = results.pop("jitarrays")
    names, bar_height = list(ours), 0.8 / len(results)
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "speed"}
    figure, axes = plt.subplots(figsize=(7, 5), layout="constrained")
    for index, peer in enumerate(results):
        (title, colour), shift = PEERS[peer], (index + 0.5) * bar_height - 0.4
        rows = [row for row, name in enumerate(names) if name in results[peer]]
        ratios = [results[peer][names[row]]["warm"] / ours[names[row]]["warm"] for row in rows]
        bars = axes.barh(
            [row + shift for row in rows], [r - 1 for r in ratios], bar_height, 1, color=colour, label=title
        )
        axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=2, fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set_xlabel("The peer's time over that of jitarrays")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(image_path, metadata={"Date": None} if image_path.endswith(".svg") else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
