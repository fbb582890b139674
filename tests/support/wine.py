"""Runs gpuwheel for Windows under Wine, in a sandbox whose only way out is a proxy to the package registries."""

import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from urllib.parse import urlsplit

import pytest

from gpuwheel.core.cell import Platform
from gpuwheel.core.versions import Python
from gpuwheel.toolchain.python.interpreter import python_spec
from support.cli import Ran
from support.foreign import PYTHON, install_conda, install_gpuwheel, install_wheels

needs_wine = pytest.mark.skipif(not all(map(shutil.which, ("wine", "bwrap"))), reason="needs wine and bubblewrap")

_PROXY_PORT = 3128
# No downloads of Mono or Gecko; and no WMI, which Python asks for things that crash Wine 8.
_SWITCHED_OFF = "mscoree,mshtml,_wmi.pyd,winemenubuilder.exe="
# Runs in the sandbox: listens on its loopback, and hands that socket out.
_LISTEN = f"""
import os, socket, sys
with socket.socket(fileno=int(sys.argv[1])) as out, socket.create_server(("127.0.0.1", {_PROXY_PORT})) as server:
    socket.send_fds(out, [b"."], [server.fileno()])
os.execvp(sys.argv[2], sys.argv[2:])
"""


def windows_path(path):
    return str(PureWindowsPath("Z:", path))


install_for_windows = partial(install_wheels, Platform.WIN_AMD64)


@dataclass(frozen=True)
class Wine:
    root: Path

    @classmethod
    def set_up(cls, root):
        wine = cls(root)
        install_conda(Platform.WIN_AMD64, root / "python", python_spec(Python.parse(PYTHON)))
        install_gpuwheel(Platform.WIN_AMD64, root / "python/Lib/site-packages", root)
        wine.run("sh", "-ec", "wine winecfg /v win10; wineserver --wait", cwd=root)
        install_for_windows(root / "zig", "ziglang==0.13.*")
        wine._add_process_prng()
        return wine

    def _add_process_prng(self):
        """Programs in Rust, such as uv and rattler, need this function, which Wine 8 has only under an older name."""
        if not (dll := self.root / "prefix/drive_c/windows/system32/bcryptprimitives.dll").exists():
            (self.root / "prng.def").write_text("EXPORTS\nProcessPrng=advapi32.SystemFunction036\n")
            (self.root / "empty.c").touch()
            zig = partial(self.run, "wine", self.root / "zig/ziglang/zig.exe", cwd=self.root)
            zig("clang", "-c", "empty.c", "-o", "empty.obj")
            flags = ["/DLL", "/NOENTRY", "/MACHINE:X64", "/DEF:prng.def", f"/OUT:{windows_path(dll)}"]
            zig("lld-link", *flags, "empty.obj")

    def run(self, *argv, cwd, env=None, status=0):
        certificates = {k: windows_path(v) for k, v in os.environ.items() if k == "SSL_CERT_FILE"}
        variables = {
            "PATH": os.defpath,
            "HOME": str(self.root),
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(self.root / "prefix"),
            "WINEDLLOVERRIDES": _SWITCHED_OFF,
            "WINEDEBUG": "-all",
            "WINEPATH": windows_path(self.root / "python"),
            **dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), f"http://127.0.0.1:{_PROXY_PORT}"),
            "GPUWHEEL_TOOLS_DIR": windows_path(self.root / "tools"),
            "GPUWHEEL_CACHE_DIR": windows_path(self.root / "cache"),
        }
        sandbox = "bwrap --dev-bind / / --tmpfs /run --proc /proc --unshare-net --unshare-pid --die-with-parent"
        with _proxy() as channel:
            done = subprocess.run(
                [*sandbox.split(), sys.executable, "-c", _LISTEN, str(channel), *map(str, argv)],
                cwd=cwd,
                env=variables | certificates | (env or {}),
                input=b"",
                capture_output=True,
                pass_fds=[channel],
                check=False,
            )
        ran = Ran(
            done.returncode,
            *(text.decode(errors="replace").replace("\r\n", "\n") for text in (done.stdout, done.stderr)),
        )
        assert status in (None, ran.status), ran.stdout + ran.stderr
        return ran

    def install_studio(self, *toolsets):
        script = Path(__file__).with_name("studio.py")
        self.python(windows_path(script), windows_path(self.root / "zig/ziglang"), *toolsets, cwd=self.root)

    def python(self, *arguments, **options):
        return self.run("wine", self.root / "python/python.exe", *arguments, **options)

    def gpuwheel(self, *arguments, **options):
        return self.python("-m", "gpuwheel", *arguments, **options)


def _registries():
    import rattler
    from pip._internal.models.index import PyPI

    hosts = (PyPI.netloc, PyPI.file_storage_domain, urlsplit(rattler.Channel("conda-forge").base_url).hostname)
    return {f"{host}:443".encode(): (host, 443) for host in hosts}


@contextmanager
def _proxy():
    """Yields the descriptor over which the sandbox sends its listening socket."""
    ours, theirs = socket.socketpair()
    servers = []

    def serve():
        with suppress(OSError, ValueError):
            (descriptor,) = socket.recv_fds(ours, 1, 1)[1]
            servers.append(socket.socket(fileno=descriptor))
            while True:
                threading.Thread(target=_tunnel, args=servers[0].accept()[:1], daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    with ours, theirs:
        yield theirs.fileno()
    for server in servers:
        server.shutdown(socket.SHUT_RDWR)
        server.close()


def _tunnel(client):
    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    with suppress(OSError, IndexError), client:
        if (address := _registries().get(client.recv(1 << 16).split()[1])) is None:
            client.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            return
        with socket.create_connection(address) as registry:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=pump, args=(client, registry), daemon=True).start()
            pump(registry, client)
