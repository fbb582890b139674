"""Prints, as a Markdown table, how the CPU times in results.json compare with their targets."""

import json
from collections.abc import Callable
from pathlib import Path

# These are gpuwheel's CPU seconds, and those that they are compared with.
Pair = tuple[float, float]


def plain_cell(results: dict) -> float:
    return results["one-cell-plain"]["cpu"]


def one_cell(results: dict) -> Pair:
    return results["one-more-python"]["3.12"]["cpu"], plain_cell(results)


def four_archs(results: dict) -> Pair:
    return results["four-archs-gpuwheel"]["3.12"]["cpu"], results["four-archs-plain"]["cpu"]


def no_torch(results: dict) -> Pair:
    ours = results["no-torch-gpuwheel"]
    return ours["cpu"] - ours["finishing_cpu"], results["no-torch-plain"]["cpu"]


def one_more_python(results: dict) -> Pair:
    return results["one-more-python"]["3.13"]["cpu"], plain_cell(results)


def five_pythons(results: dict) -> Pair:
    peers = [results[f"matrix-{name}"]["cpu"] for name in ("ccache", "sccache")]
    return results["matrix-gpuwheel"]["cpu"], min(peers)


def twenty_cells(results: dict) -> Pair:
    return results["twenty-cells"]["cpu"], plain_cell(results)


def dearest_part(results: dict) -> Pair:
    row = results["in-parts"]
    return max(part["cpu"] for part in row["parts"]), row["whole"]["cpu"]


def all_parts(results: dict) -> Pair:
    row = results["in-parts"]
    return sum(part["cpu"] for part in row["parts"]) + row["last"]["cpu"], row["whole"]["cpu"]


# Each has the work, what it is compared with, the highest ratio that is aimed for, and the figures.
TARGETS: list[tuple[str, str, float, Callable[[dict], Pair]]] = [
    ("torch-spline-conv, one cold cell", "A plain build", 0.5, one_cell),
    ("torchsort, 4 architectures, cold", "A plain build", 0.6, four_archs),
    ("No torch headers, cold, finishing aside", "A plain build", 1.05, no_torch),
    ("torch-spline-conv, one more Python", "One plain cell", 0.05, one_more_python),
    ("torch-spline-conv, 5 Pythons", "The best peer", 0.125, five_pythons),
    ("torch-spline-conv, 5 Pythons and 4 torches", "One plain cell", 2.5, twenty_cells),
    ("flash-attn, one head size: the dearest of 4 parts", "The whole", 0.35, dearest_part),
    ("flash-attn, one head size: 4 parts and the last build", "The whole", 1.2, all_parts),
]


def main() -> None:
    results = json.loads(Path(__file__).with_name("results.json").read_text())
    print("| Work | CPU seconds | Compared with | Ratio | Target |")
    print("| --- | --- | --- | --- | --- |")
    for work, baseline, target, figures in TARGETS:
        try:
            ours, theirs = figures(results)
        except KeyError:
            print(f"| {work} | Not measured | {baseline} | | {target} |")
            continue
        ratio = ours / theirs
        print(f"| {work} | {ours:,.0f} | {baseline}: {theirs:,.0f} | {ratio:.3f} | {target} |")


if __name__ == "__main__":
    main()
