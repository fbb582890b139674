"""Runs the README's first build with an empty cache, and draws its output as docs/build.svg."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from html import escape
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_COLUMN, _ROW, _MARGIN = 7.8, 18, 16


def _colour(line: str) -> str:
    return "#7ee787" if line.startswith("$") else "#8b949e" if ": " in line else "#e6edf3"


def draw(lines: list[str]) -> str:
    width, height = (
        round(max(map(len, lines)) * _COLUMN) + 2 * _MARGIN,
        len(lines) * _ROW + 2 * _MARGIN,
    )
    rows = (
        f'<text x="{_MARGIN}" y="{_MARGIN + 13 + number * _ROW}" fill="{_colour(line)}" '
        f'textLength="{len(line) * _COLUMN:.0f}">{escape(line).replace(" ", "&#160;")}</text>\n'
        for number, line in enumerate(lines)
        if line
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        'font-family="monospace" font-size="13">\n'
        f'<rect width="100%" height="100%" rx="8" fill="#0d1117"/>\n{"".join(rows)}</svg>\n'
    )


def main() -> None:
    command = re.findall(
        r"(?m)^    (gpuwheel build .*)", (ROOT / "README.md").read_text(encoding="utf-8")
    )[0]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "examples").symlink_to(ROOT / "examples")
        printed = subprocess.check_output(
            [sys.executable, "-m", *shlex.split(command)],
            cwd=folder,
            env=os.environ | {"GPUWHEEL_CACHE_DIR": f"{folder}/cache"},
            stderr=subprocess.STDOUT,
            text=True,
        )
    # On a terminal, each stage's line gives way to the next.
    lasting = [
        line
        for line in printed.splitlines()
        if not re.search(r": (fetching .*|preparing|compiling|finishing)$", line)
    ]
    (ROOT / "docs" / "build.svg").write_text(draw([f"$ {command}", *lasting]), encoding="utf-8")


if __name__ == "__main__":
    main()
