"""Opens the target that a [[publish]] table describes, importing only the module of its kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from gpuwheel.core.errors import UsageError
from gpuwheel.net.uv import Uv
from gpuwheel.publish.storage.location import locate
from gpuwheel.publish.targets.base import Target, TargetContext
from gpuwheel.settings.model import Settings
from gpuwheel.settings.targets import TargetSettings, address_problem
from gpuwheel.settings.template import Template


@dataclass(frozen=True)
class Destination:
    """An open target, together with its [[publish]] table."""

    settings: TargetSettings
    target: Target


def open_destination(table: TargetSettings, settings: Settings, base: Path, uv: Uv) -> Destination:
    """Call `open_target` in the module that is named after the table's `to`."""
    module = import_module(f"gpuwheel.publish.targets.{table.to}")
    return Destination(table, module.open_target(table, TargetContext(settings, base, uv)))


def tables_for_index(
    index: str, tables: Sequence[TargetSettings], base: Path
) -> tuple[TargetSettings, ...]:
    """Return the tables that --index stands for. An index that `tables` names keeps its keys."""
    problem = address_problem(index, web=False)
    if problem:
        raise UsageError(f"{problem} (--index)")
    url = locate(index, Path.cwd())
    plain = TargetSettings(to="index", url=Template(url))
    configured = []
    for table in tables:
        if table.to == plain.to and table.url and locate(table.url.text, base) == url:
            configured.append(table)
    return tuple(configured) or (plain,)
