"""What a container sees of this machine: gpuwheel, its folders, and access to package indexes."""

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
from gpuwheel.build.container.local_index import folders_of_index
from gpuwheel.build.container.places import HOME
from gpuwheel.build.run import Run
from gpuwheel.compiler.cache.remote_cache import FolderCache, S3Cache
from gpuwheel.core.compat import read_data
from gpuwheel.core.versions import Python
from gpuwheel.hosts.engine import Mount
from gpuwheel.settings.model import CellSettings
from gpuwheel.toolchain.provisioned import Provisioned

_OURS = PurePosixPath("/opt/gpuwheel")

# A local build inherits these variables. They describe this machine, and the image has its own.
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
# These variables name folders of packages. Any other folder that a variable names, such as a
# cache, stays outside with that variable.
_READ_FOLDERS = ("*_FIND_LINKS", "*_INDEX", "*_INDEX_URL", "*_MIRROR")


@dataclass
class ContainerView:
    """The mounts and the variables that a container is started with."""

    folder: Path  # It holds the files that are made for the container.
    mounts: dict[PurePosixPath, Mount] = field(default_factory=dict)
    passed: set[str] = field(default_factory=set)  # The engine copies these variables by name.
    assigned: dict[str, str] = field(default_factory=dict)  # These have another value inside.

    @property
    def home(self) -> Path:
        """The folder that the container sees as the user's home."""
        return self.folder / "home"

    @property
    def options(self) -> list[str]:
        """The engine's options that give a container this view."""
        options = [f"--workdir={HOME}"]
        options += [mount.option for mount in self.mounts.values()]
        options += [f"--env={name}" for name in sorted(self.passed)]
        return options

    def mount(self, mount: Mount) -> None:
        """Add a mount. One in the home gets its mount point now, or root would come to own that."""
        if mount.target.is_relative_to(HOME):
            point = self.home / mount.target.relative_to(HOME)
            folder = point if mount.source.is_dir() else point.parent
            folder.mkdir(parents=True, exist_ok=True)
            point.touch()
        self.mounts[mount.target] = mount

    def show(self, path: Path, target: PurePosixPath | None = None) -> None:
        """Mount `path` read-only, if it exists."""
        if path.exists():
            self.mount(Mount(path.resolve(), target or PurePosixPath(path), read_only=True))


def make_view(
    run: Run, folder: Path, cells: Sequence[CellSettings], mounts: Iterable[Mount]
) -> ContainerView:
    """Return what a container needs to see for cells with these settings, besides `mounts`."""
    view, resources = ContainerView(folder), run.machine.resources
    view.home.mkdir()
    view.mount(Mount(view.home, HOME))
    needs_aws = isinstance(resources.shared, S3Cache)
    _pass_variables(view, cells, needs_aws=needs_aws)
    _show_configuration(view, needs_aws=needs_aws)
    for objects in _borrowed_objects(run.project.snapshot.top / ".git" / "objects"):
        view.show(objects)
    for settings in cells:
        if settings.cuda_mirror and Path(settings.cuda_mirror).is_absolute():
            view.show(Path(settings.cuda_mirror))
    if isinstance(resources.shared, FolderCache) and resources.shared.folder.is_dir():
        view.mount(Mount.in_place(resources.shared.folder, read_only=not resources.write_shared))
    own_folders = (resources.tools, resources.cache, run.machine.folder.parent)
    for mount in (*map(Mount.in_place, own_folders), *mounts):
        if not mount.source.exists():  # An engine would refuse it, or make it as root.
            mount.source.mkdir(parents=True)
        view.mount(mount)

    user = "gpuwheel"
    with suppress(KeyError, OSError):
        user = getpass.getuser()
    # The image's passwd does not know the user, so programs have to find these here.
    view.assigned |= {"HOME": str(HOME), "USER": user, "LOGNAME": user}
    view.assigned["GPUWHEEL_TOOLS_DIR"] = str(resources.tools)
    return view


def bring_gpuwheel(view: ContainerView, provisioned: Provisioned) -> Path:
    """Return a Python that runs this same gpuwheel in the container.

    The Python that is running may need libraries that the image lacks.
    """
    version = Python(sys.version_info.minor, bool(sysconfig.get_config_var("Py_GIL_DISABLED")))
    python, venv = provisioned.python(version), view.folder / "python"
    provisioned.store.uv.run(
        ["venv", "--quiet", "--python", python.executable, venv], "making an environment"
    )

    # The packages get paths of their own, so that they hide nothing of the image's Python.
    view.show(Path(gpuwheel.__file__).parent, _OURS / "own" / "gpuwheel")
    import_path = [_OURS / "own"]
    for number, packages in enumerate(_package_folders()):
        target = _OURS / "packages" / str(number)
        view.show(packages, target)
        import_path.append(target)
    (site_packages,) = venv.glob("lib/python3*/site-packages")
    (site_packages / "gpuwheel.pth").write_text("".join(f"{path}\n" for path in import_path))

    own_programs = f"{Path(find_uv_bin()).parent}:{sysconfig.get_path('scripts')}"
    for name in ("uv", "patchelf"):
        program = shutil.which(name, path=own_programs) or shutil.which(name)
        if program:
            view.show(Path(program), _OURS / name)
            (venv / "bin" / name).symlink_to(_OURS / name)
    return venv / "bin" / "python"


def _package_folders() -> list[Path]:
    """Return the folders of sys.path that hold packages. It may start with the working folder."""
    folders = []
    for path in dict.fromkeys(Path(entry).absolute() for entry in sys.path):
        if path.name.endswith("-packages") or any(path.glob("*.dist-info")):
            folders.append(path)
    return folders


def _borrowed_objects(objects: Path) -> Iterator[Path]:
    """Yield the other object folders that a repository reads.

    The copy of a git worktree or submodule reads its history from the user's repository.
    """
    alternates = objects / "info" / "alternates"
    if not alternates.is_file():
        return
    for line in alternates.read_bytes().splitlines():
        other = Path(os.fsdecode(line))
        if other.is_absolute():
            yield other
            yield from _borrowed_objects(other)


def _pass_variables(view: ContainerView, cells: Sequence[CellSettings], *, needs_aws: bool) -> None:
    """Pass the variables that any build may see, and those of `environment-pass`."""
    wanted = [*read_data("switches")["allowed"], "GPUWHEEL_*", "DASK_*"]
    if needs_aws:
        wanted.append("AWS_*")
    for name, value in os.environ.items():
        if variables.matches(name, wanted) and not variables.matches(name, _LOCAL):
            _pass_variable(view, name, value)
    for settings in cells:
        view.passed |= set(variables.passed(settings)) - {"PATH", "HOME"}


def _pass_variable(view: ContainerView, name: str, value: str) -> None:
    """Pass one variable, with the file or the folder of packages that it names."""
    if name == "SSL_CERT_DIR":  # Its files are usually links to somewhere else, so they are copied.
        for entry in value.split(os.pathsep):
            if entry and Path(entry).is_dir():
                _copy_files(Path(entry), view.folder / name)
                view.assigned[name] = str(view.folder / name)
    elif name in ("PIP_FIND_LINKS", "PIP_EXTRA_INDEX_URL"):  # Each may list several places.
        for place in value.split():
            if place.removeprefix("file://").startswith("/"):
                for folder in folders_of_index(Path(place.removeprefix("file://"))):
                    view.show(folder)
        view.passed.add(name)
    elif not value.startswith("/"):
        view.passed.add(name)
    elif os.path.isfile(value):  # noqa: PTH113 (never raises)
        target = _OURS / "files" / name / Path(value).name
        view.show(Path(value), target)
        view.assigned[name] = str(target)
    elif variables.matches(name, _READ_FOLDERS):
        view.show(Path(value))
        view.passed.add(name)


def _show_configuration(view: ContainerView, *, needs_aws: bool) -> None:
    """Mount the files that say which package indexes to use, and how to log in to them."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (never raises)
    configuration = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    for name in ("uv/uv.toml", "pip/pip.conf"):
        view.show(configuration / name, HOME / ".config" / name)
    view.show(home / ".netrc", HOME / ".netrc")
    if needs_aws:
        view.show(home / ".aws", HOME / ".aws")
    view.show(Path("/etc/uv/uv.toml"))


def _copy_files(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for path in source.iterdir():
        with suppress(OSError):  # It is a folder, a broken link, or a key that we may not read.
            shutil.copyfile(path, target / path.name)
