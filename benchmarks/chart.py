"""Draws docs/benchmark.svg from results.json."""

import json
from pathlib import Path

import matplotlib.pyplot as plt

HERE = Path(__file__).parent
BLUE, GREY = "#2a6fdb", "#9aa3ad"


def main() -> None:
    results = json.loads((HERE / "results.json").read_text())
    peers = [(name, results[f"matrix-{name}"]) for name in ("ccache", "sccache")]
    peers.sort(key=lambda peer: peer[1]["cpu"], reverse=True)
    rows = dict(peers, gpuwheel=results["matrix-gpuwheel"])
    names = [f"{name} {row.get('version', '')}".strip() for name, row in rows.items()]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gpuwheel", "font.size": 11})
    figure, axes = plt.subplots(figsize=(7, 2.0), layout="constrained")
    bars = axes.barh(
        names, [row["cpu"] for row in rows.values()], color=[GREY, GREY, BLUE], height=0.62
    )
    axes.bar_label(bars, fmt="{:,.0f} s", padding=4)
    axes.set_title(
        "CPU time to build torch-spline-conv for 5 Pythons, from a cold cache",
        loc="left",
        fontsize=11,
    )
    axes.set_frame_on(False)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.margins(x=0.12)
    axes.invert_yaxis()
    figure.savefig(HERE.parent / "docs" / "benchmark.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
