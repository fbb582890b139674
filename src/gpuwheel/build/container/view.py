"""What a container sees of this machine: gpuwheel, its folders, and the means to reach the package indexes."""

import getpass
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from uv import find_uv_bin

import gpuwheel
from gpuwheel.build import variables
from gpuwheel.build.container.places import HOME
from gpuwheel.build.run import Run
from gpuwheel.compiler.cache.remote_cache import FolderCache, S3Cache
from gpuwheel.core.compat import read_data
from gpuwheel.core.versions import Python
from gpuwheel.hosts.engine import Mount
from gpuwheel.settings.model import CellSettings
from gpuwheel.toolchain.provisioned import Provisioned

_OURS = PurePosixPath("/opt/gpuwheel")

# Of the variables that a local build inherits, these describe this machine, and the image has its own.
_LOCAL = (
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LC_*",
    "XDG_*",
    "SSH_*",
    "UV_PYTHON*",
    "*_HOME",
)
# Folders of packages. Any other folder that a variable names, such as a cache, stays behind with that variable.
_READ_FOLDERS = ("*_FIND_LINKS", "*_INDEX", "*_INDEX_URL", "*_MIRROR")


@dataclass
class ContainerView:
    folder: Path  # for what is made for the container
    mounts: dict[PurePosixPath, Mount] = field(default_factory=dict)
    passed: set[str] = field(default_factory=set)  # the variables that the engine copies, by name
    assigned: dict[str, str] = field(default_factory=dict)  # those that have another value inside

    @property
    def home(self) -> Path:
        return self.folder / "home"

    @property
    def options(self) -> list[str]:
        mounts = [mount.option for mount in self.mounts.values()]
        return [f"--workdir={HOME}", *mounts, *(f"--env={name}" for name in sorted(self.passed))]

    def mount(self, mount: Mount) -> None:
        """An engine would make the folders that lead to it as root, also where they lie in the home."""
        if mount.target.is_relative_to(HOME):
            point = self.home / mount.target.relative_to(HOME)
            (point if mount.source.is_dir() else point.parent).mkdir(parents=True, exist_ok=True)
            point.touch()
        self.mounts[mount.target] = mount

    def show(self, path: Path, target: PurePosixPath | None = None) -> None:
        """Mount it read-only, if it exists."""
        if path.exists():
            self.mount(Mount(path.resolve(), target or PurePosixPath(path), read_only=True))


def make_view(
    run: Run, folder: Path, cells: Sequence[CellSettings], mounts: Iterable[Mount]
) -> ContainerView:
    view, resources = ContainerView(folder), run.machine.resources
    view.home.mkdir()
    view.mount(Mount(view.home, HOME))
    _pass_variables(view, cells, needs_aws=isinstance(resources.shared, S3Cache))
    for objects in _borrowed_objects(run.project.snapshot.top / ".git" / "objects"):
        view.show(objects)
    for mirror in (Path(settings.cuda_mirror) for settings in cells if settings.cuda_mirror):
        if mirror.is_absolute():
            view.show(mirror)
    if isinstance(resources.shared, FolderCache) and resources.shared.folder.is_dir():
        view.mount(Mount.in_place(resources.shared.folder, read_only=not resources.write_shared))
    for mount in (
        *map(Mount.in_place, (resources.tools, resources.cache, run.machine.folder.parent)),
        *mounts,
    ):
        if not mount.source.exists():  # an engine would refuse it, or make it as root
            mount.source.mkdir(parents=True)
        view.mount(mount)
    user = "gpuwheel"
    with suppress(KeyError, OSError):
        user = getpass.getuser()
    # The image's passwd does not know the user, so programs have to find these here.
    view.assigned |= {
        "HOME": str(HOME),
        "USER": user,
        "LOGNAME": user,
        "GPUWHEEL_TOOLS_DIR": str(resources.tools),
    }
    return view


def bring_gpuwheel(view: ContainerView, provisioned: Provisioned) -> Path:
    """Return a Python that has this very gpuwheel. The running one may need libraries that the image lacks."""
    version = Python(sys.version_info.minor, bool(sysconfig.get_config_var("Py_GIL_DISABLED")))
    python, venv = provisioned.python(version), view.folder / "python"
    provisioned.store.uv.run(
        ["venv", "--quiet", "--python", python.executable, venv], "making an environment"
    )
    # Under names of their own, so that they hide nothing of the image's Python.
    view.show(Path(gpuwheel.__file__).parent, _OURS / "own" / "gpuwheel")
    sites = {
        _OURS / "packages" / str(number): site for number, site in enumerate(_package_folders())
    }
    for target, site in sites.items():
        view.show(site, target)
    (site_packages,) = venv.glob("lib/python3*/site-packages")
    (site_packages / "gpuwheel.pth").write_text(
        "".join(f"{path}\n" for path in (_OURS / "own", *sites))
    )
    uv = Path(find_uv_bin())
    for name in ("uv", "patchelf"):
        if program := shutil.which(
            name, path=f"{uv.parent}:{sysconfig.get_path('scripts')}"
        ) or shutil.which(name):
            view.show(Path(program), _OURS / name)
            (venv / "bin" / name).symlink_to(_OURS / name)
    return venv / "bin" / "python"


def _package_folders() -> list[Path]:
    """Not all of sys.path, which may start with the working folder."""
    folders = dict.fromkeys(Path(entry).absolute() for entry in sys.path)
    return [
        path for path in folders if path.name.endswith("-packages") or any(path.glob("*.dist-info"))
    ]


def _borrowed_objects(objects: Path) -> Iterator[Path]:
    """The copy of a git worktree or submodule reads its history from the user's repository."""
    alternates = objects / "info" / "alternates"
    for line in alternates.read_bytes().splitlines() if alternates.is_file() else ():
        if (other := Path(os.fsdecode(line))).is_absolute():
            yield other
            yield from _borrowed_objects(other)


def _pass_variables(view: ContainerView, cells: Sequence[CellSettings], *, needs_aws: bool) -> None:
    wanted = [*read_data("switches")["allowed"], "GPUWHEEL_*", "DASK_*", *["AWS_*"] * needs_aws]
    for name, value in os.environ.items():
        if not variables.matches(name, wanted) or variables.matches(name, _LOCAL):
            continue
        if name == "SSL_CERT_DIR":  # its files are usually links to somewhere else
            for certificates in filter(
                Path.is_dir, map(Path, filter(None, value.split(os.pathsep)))
            ):
                _copy_files(certificates, view.folder / name)
                view.assigned[name] = str(view.folder / name)
        elif not value.startswith("/"):
            view.passed.add(name)
        elif os.path.isfile(value):  # noqa: PTH113 (never raises)
            view.show(Path(value), target := _OURS / "files" / name / Path(value).name)
            view.assigned[name] = str(target)
        elif variables.matches(name, _READ_FOLDERS):
            view.show(Path(value))
            view.passed.add(name)
    view.passed |= {name for settings in cells for name in variables.passed(settings)} - {
        "PATH",
        "HOME",
    }

    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (never raises)
    configuration = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    for name in ("uv/uv.toml", "pip/pip.conf"):
        view.show(configuration / name, HOME / ".config" / name)
    for name in (".netrc", *[".aws"] * needs_aws):
        view.show(home / name, HOME / name)
    view.show(Path("/etc/uv/uv.toml"))


def _copy_files(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for path in source.iterdir():
        with suppress(OSError):  # a folder, a broken link, or a key that this user may not read
            shutil.copyfile(path, target / path.name)
