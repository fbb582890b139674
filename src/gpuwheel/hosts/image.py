"""The Host of a gpuwheel that itself runs in a container of the user's image."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.core.host import Command, Host, Result

# In these search paths, the image's folders are appended to the command's own.
_SEARCH_PATHS = {
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "LD_LIBRARY_PATH",
    "CMAKE_PREFIX_PATH",
    "PKG_CONFIG_PATH",
}


@dataclass(frozen=True)
class ImageHost:
    """A host that gives each command the image's variables, unless the command sets them."""

    host: Host
    image: str
    variables: Mapping[str, str]

    def run(self, command: Command) -> Result:
        if command.env is None:
            return self.host.run(command)
        env = {**self.variables, **command.env}
        for name in _SEARCH_PATHS & self.variables.keys() & command.env.keys():
            folders = f"{command.env[name]}:{self.variables[name]}".split(":")
            env[name] = ":".join(dict.fromkeys(folders))
        return self.host.run(replace(command, env=env))

    def put(self, folder: Path, target: str) -> None:
        self.host.put(folder, target)

    def cancel(self) -> None:
        self.host.cancel()
