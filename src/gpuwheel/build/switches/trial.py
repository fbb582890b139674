"""Runs a build without compiling it, to see whether it would make GPU code.

Each file gets the placeholder that `--part` gives to the files of other parts, so this works with
any build system and takes seconds.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuwheel.build import backend
from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.switches.files import ProjectFiles
from gpuwheel.build.switches.leftovers import home_for_trial, remove_placeholders
from gpuwheel.build.switches.watch import Outlook, Watch
from gpuwheel.compiler.parts.share import Share
from gpuwheel.compiler.server.call import Argument, Call, inputs_of
from gpuwheel.core.errors import CommandError
from gpuwheel.wheels.wheel import read_wheel

# A project's own caches would keep the placeholders, and might hand them to a real build.
_WITHOUT_CACHES = {
    "PIP_NO_CACHE_DIR": "1",
    "CCACHE_DISABLE": "1",
    "SCCACHE_NO_CACHE": "1",
    "VCPKG_BINARY_SOURCES": "clear",
}
_LOADS_A_LIBRARY = r"\b(CDLL|cdll|LoadLibrary|dlopen|load_library)\b"


class _NoShare(Share):
    """Leaves out every file of the build itself.

    A file from elsewhere is compiled, since an installer may be building a requirement to keep.
    """

    def __init__(self, build_env: BuildEnv) -> None:
        super().__init__((), 0, build_env.session.compilers, build_env.run.machine.host)
        self._workspace = build_env.workspace.root.resolve()

    def leave_out(self, arguments: Sequence[Argument], call: Call) -> bool:
        source = (call.cwd / inputs_of(arguments)[0].value).resolve()
        return source.is_relative_to(self._workspace) and super().leave_out(arguments, call)


def _may_have_used_a_placeholder(share: Share, files: ProjectFiles) -> bool:
    """Whether the build may have asked a placeholder something, and gone on without an answer."""
    if share.placeholders.needed_by_programs():
        return True
    return bool(share.calls_left_out) and files.scripts_mention(_LOADS_A_LIBRARY)


def makes_no_gpu_code(build_env: BuildEnv, files: ProjectFiles, log: Path) -> bool:
    """Whether the build is certain to make a wheel that the rule no-gpu-code refuses."""
    share = _NoShare(build_env)
    build_env.session.share = share
    if not _shows_no_gpu_code(build_env, share, files, log):
        return False
    if share.calls_left_out:
        remove_placeholders(build_env.workspace)
    return True


def _shows_no_gpu_code(build_env: BuildEnv, share: Share, files: ProjectFiles, log: Path) -> bool:
    watch = Watch(build_env, files, Outlook.GPU_CODE, Outlook.NO_GPU_CODE)
    home = home_for_trial(build_env.env, build_env.workspace)
    without_caches = replace(build_env, env={**build_env.env, **_WITHOUT_CACHES, **home})
    try:
        with watch.watching():
            wheel = backend.build_distribution(without_caches, "wheel", log)
    except CommandError:
        if not share.calls_left_out:
            raise  # The real build would fail in the same way.
        return False  # It may have run or imported a placeholder, and so shows nothing.
    if _may_have_used_a_placeholder(share, files):
        return False
    if watch.has_ended_the_build:
        return watch.outlook is Outlook.NO_GPU_CODE
    has_kernels = any(binary.kernels for binary in read_wheel(wheel).binaries)
    wheel.unlink()
    return not has_kernels and not watch.may_be_sound()
