"""Lets `latest` and an open range of torch take in the releases that came after gpuwheel's data.

Every `plan` loads this module, so slow imports wait until the package index has to be asked.
"""

import json
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from gpuwheel.core import compat
from gpuwheel.core.compat import NewTorch
from gpuwheel.core.errors import GpuwheelError, SettingsError, UsageError
from gpuwheel.core.events import Emit, Notice
from gpuwheel.core.files import replacing
from gpuwheel.core.host import cancelling
from gpuwheel.core.versions import Release, Torch
from gpuwheel.net.network import is_offline
from gpuwheel.pipeline.folders import tools_dir
from gpuwheel.pipeline.options import CellOptions, parsed
from gpuwheel.settings.model import Settings
from gpuwheel.settings.versions import BEYOND_THE_DATA, NEWEST_TORCH, OpenTorches

_ANSWER_SECONDS = 3600
# A failure is remembered too, or each command on a machine without a network would wait for it.
_FAILURE_SECONDS = 300
_CHOOSES_INDEX = re.compile(r"UV_(\w*INDEX(_URL)?|FIND_LINKS|EXCLUDE_NEWER|CONFIG_FILE)")


@dataclass(frozen=True)
class _Answer:
    """What the package index last said, and when it was last asked."""

    torches: tuple[NewTorch, ...] = ()
    asked: float = 0
    failure: str = ""  # If that attempt failed, `torches` come from an earlier one.

    @property
    def is_fresh(self) -> bool:
        lifetime = _FAILURE_SECONDS if self.failure else _ANSWER_SECONDS
        return 0 <= time.time() - self.asked < lifetime


def with_new_torches(load: Callable[[], Settings], cells: CellOptions, emit: Emit) -> Settings:
    """Return what `load` gives, once every torch that the settings could mean is known."""
    try:
        settings = load()
    except SettingsError as error:
        if BEYOND_THE_DATA not in error.message:
            raise
    else:
        if not isinstance(settings.torch, OpenTorches) or cells.match is not None:
            return settings
    _learn(emit, offline=cells.offline or is_offline())
    return load()


def _learn(emit: Emit, *, offline: bool) -> None:
    """Add the package index's newer torches to the data."""
    limit = _limit()
    if limit and limit <= compat.newest_shipped_torch():
        return
    answer = _answer(limit, offline=offline)
    torches = [torch for torch in answer.torches if not limit or torch.series <= limit]
    compat.set_new_torches(torches)
    newest = compat.torch_releases()[-1].series
    if not answer.failure or newest == limit:
        return
    if limit:  # Another job has planned with that torch, and shards must agree on the cells.
        message = f"cannot look up torch {limit} ({NEWEST_TORCH}): {answer.failure}"
        raise GpuwheelError(message)
    text = f"cannot look for a torch newer than {newest}: {answer.failure}"
    emit(Notice(text, warning=True, fix=f"To stop looking, set {NEWEST_TORCH}={newest}."))


def _limit() -> Release | None:
    text = os.environ.get(NEWEST_TORCH, "").strip()
    if not text:
        return None
    torch = parsed(NEWEST_TORCH, Torch.parse, text)
    if torch.nightly:
        raise UsageError(f"expected a release such as 2.11, not {text!r} ({NEWEST_TORCH})")
    return torch.release.series


def _answer(limit: Release | None, *, offline: bool) -> _Answer:
    """Return the remembered answer if it will do, and otherwise ask again."""
    try:
        file = _answer_file()
    except UsageError as error:  # There is no home folder.
        return _Answer(failure=error.message)
    last = _read(file)
    has_limit = any(torch.series == limit for torch in last.torches)
    if has_limit or (last.is_fresh and not limit):
        return last
    if offline:
        return replace(last, failure="gpuwheel is offline")
    try:
        answer = _Answer(_ask(), time.time())
    except GpuwheelError as error:
        answer = _Answer(last.torches, time.time(), error.message)
    with suppress(OSError), replacing(file) as temporary:  # The folder may be read-only.
        temporary.write_text(json.dumps(asdict(answer)), encoding="utf-8")
    return answer


def _ask() -> tuple[NewTorch, ...]:
    from gpuwheel.hosts.local import LocalHost
    from gpuwheel.net.uv import Uv
    from gpuwheel.toolchain.torch.releases import find_new_torches

    with cancelling(LocalHost()) as host:
        return find_new_torches(Uv(host, tools_dir() / "uv"))


def _answer_file() -> Path:
    """Return the file for this data and this package index, whose address may hold a password."""
    import hashlib

    index = sorted(item for item in os.environ.items() if _CHOOSES_INDEX.fullmatch(item[0]))
    digest = hashlib.sha256(json.dumps(index).encode()).hexdigest()[:16]
    name = f"after-{compat.newest_shipped_torch()}-{digest}.json"
    return tools_dir() / "uv" / "gpuwheel-torches" / name


def _read(file: Path) -> _Answer:
    try:
        fields = json.loads(file.read_bytes())
        torches = tuple(NewTorch(**torch) for torch in fields["torches"])
        return _Answer(torches, float(fields["asked"]), str(fields["failure"]))
    except (OSError, ValueError, LookupError, TypeError):
        return _Answer()
