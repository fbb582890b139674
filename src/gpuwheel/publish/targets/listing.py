"""The names of the files that a target has in one place."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.wheels.archive import WheelName


class Listing:
    """File names, grouped once by project and version, since every cell asks about them."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = frozenset(names)

    def wheels_of(self, project: str, version: Version) -> Sequence[WheelName]:
        """Return the wheels of this version, with any label. An empty `project` means any."""
        return self._wheels.get((canonicalize_name(project), Version(version.public)), ())

    @cached_property
    def _wheels(self) -> dict[tuple[str, Version], list[WheelName]]:
        wheels = defaultdict(list)
        for file in self.names:
            with suppress(GpuwheelError, ValueError):
                name = WheelName.parse(file)
                for project in (canonicalize_name(name.distribution), ""):
                    wheels[project, Version(name.version.public)].append(name)
        return wheels
