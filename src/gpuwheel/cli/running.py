"""From the shared flags to an open Run."""

import re
from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from gpuwheel.build.run import Resources, Run, Source, open_run
from gpuwheel.cli.request import Request, cache_dir, tools_dir
from gpuwheel.compiler.machine import usable_cores, usable_memory
from gpuwheel.core.errors import UsageError
from gpuwheel.core.events import Emit
from gpuwheel.hosts.local import LocalHost


def parse_size(text: str, flag: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt])(?:i?b)?", text.strip().lower())):
        raise UsageError(f"{flag} takes a size such as 7G or 512M, not {text!r}")
    return int(float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1))


def start_run(
    request: Request, options: dict[str, Any], emit: Emit, without: Collection[Path] = ()
) -> AbstractContextManager[Run]:
    memory = usable_memory()
    resources = Resources(
        tools=tools_dir(),
        cache=cache_dir(options["cache_dir"]),
        jobs=options["jobs"] or usable_cores(),
        memory=min(memory, parse_size(options["memory"], "--memory")) if options["memory"] else memory,
        reuse=not options["no_cache"],
    )
    source = Source(request.location, request.subdirectory, request.patches, without)
    return open_run(source, request.settings, resources, LocalHost(), emit)
