"""A machine that OpenSSH reaches, as a Host."""

from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.host import Command, Result
from gpuwheel.hosts.local import LocalHost
from gpuwheel.hosts.remote import RemoteHost, unpacking

_DEFAULTS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=20")


class SshHost(RemoteHost):
    def __init__(self, destination: str, options: Sequence[str]) -> None:
        super().__init__()
        self._ssh = [
            "ssh",
            *options,
            *_DEFAULTS,
            "--",
            destination,
        ]  # of two values, ssh takes the first
        self._local = LocalHost()

    def _shell(self, script: bytes, log: Path | None) -> Result:
        return self._local.run(Command([*self._ssh, "sh"], stdin=script, log=log))

    def _unpack(self, archive: Path, target: str) -> Result:
        return self._local.run(Command([*self._ssh, unpacking(target)], stdin=archive))

    def cancel(self) -> None:
        self._local.cancel()
        LocalHost().run(self.ending())

    def ending(self) -> Command:
        """A remote command outlives its client, so it is found by its mark and ended."""
        script = f"""
            for signal in TERM KILL KILL; do
                found=$(grep -lz '^{self.mark}$' /proc/[0-9]*/environ 2>/dev/null | cut -d/ -f3)
                [ -n "$found" ] || exit 0
                kill -$signal $found; sleep 1
            done
        """
        return Command([*self._ssh, "sh"], stdin=script.encode())
