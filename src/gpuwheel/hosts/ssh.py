"""Runs commands on another machine through OpenSSH."""

from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.host import Command, Result
from gpuwheel.hosts.local import LocalHost
from gpuwheel.hosts.remote import RemoteHost, unpack_script

_DEFAULTS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=20")


class SshHost(RemoteHost):
    """A machine to which each command makes its own ssh connection."""

    def __init__(self, destination: str, options: Sequence[str]) -> None:
        super().__init__()
        # The user's options come first, since of two values ssh takes the first.
        self._ssh = ["ssh", *options, *_DEFAULTS, "--", destination]
        self._local = LocalHost()

    def _shell(self, script: bytes, log: Path | None) -> Result:
        return self._local.run(Command([*self._ssh, "sh"], stdin=script, log=log))

    def _unpack(self, archive: Path, target: str) -> Result:
        return self._local.run(Command([*self._ssh, unpack_script(target)], stdin=archive))

    def cancel(self) -> None:
        self._local.cancel()
        LocalHost().run(self.stop_command())

    def stop_command(self) -> Command:
        """Return a command that finds the processes by their marker, since they outlive ssh."""
        script = f"""
            for signal in TERM KILL KILL; do
                found=$(grep -lz '^{self.marker}$' /proc/[0-9]*/environ 2>/dev/null | cut -d/ -f3)
                [ -n "$found" ] || exit 0
                kill -$signal $found; sleep 1
            done
        """
        return Command([*self._ssh, "sh"], stdin=script.encode())
