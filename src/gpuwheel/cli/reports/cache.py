"""Shows the result of `cache info`, as text and as JSON."""

from gpuwheel.cli import output
from gpuwheel.core import units
from gpuwheel.pipeline.cache import CacheReport


def cache_json(report: CacheReport) -> dict[str, object]:
    """Return the object that `cache info --json` prints."""
    return {
        "steps": {
            "path": str(report.steps.path),
            "bytes": report.steps.size,
            "entries": report.step_count,
            "limit": report.step_limit,
        },
        "work": {"path": str(report.work.path), "bytes": report.work.size},
        "tools": {"path": str(report.tools.path), "bytes": report.tools.size},
    }


def show_cache_report(report: CacheReport) -> None:
    """Print a table of the folders and their sizes."""
    steps_size = f"{units.size(report.steps.size)} of {units.size(report.step_limit)}"
    output.show_table(
        [
            ("what", "size", "folder"),
            ("compile results", steps_size, str(report.steps.path)),
            ("trees of exec and --keep", units.size(report.work.size), str(report.work.path)),
            ("tools", units.size(report.tools.size), str(report.tools.path)),
        ]
    )
