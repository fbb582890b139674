"""A switch of a project's build, and what its name says about it."""

import re
from dataclasses import dataclass
from enum import IntEnum
from pathlib import PurePosixPath
from typing import Literal

Kind = Literal["cmake", "meson", "variable"]


class Role(IntEnum):
    """What a switch seems to be for. A lower number is more clearly the one for the GPU code."""

    TOOLKIT = 0  # It is named like USE_CUDA or WITH_ROCM.
    BACKEND = 1  # It is named like USE_CUBLAS, or is set to a word, as in BACKEND=cuda.
    ANY_GPU = 2  # It is named like USE_GPU, which may also mean OpenCL.
    EXTENSIONS = 3  # It is named like BUILD_OPS, and nothing at all is compiled without it.
    DETAIL = 4  # It is named like CUDA_DEBUG. Such a switch is listed, but never set.


@dataclass(frozen=True)
class Switch:
    """An option or a variable that may make a build compile its GPU code."""

    kind: Kind
    name: str
    value: str  # This value turns the GPU code on.
    file: PurePosixPath  # It is declared or read here.
    role: Role
    is_on: bool = False  # Whether its default already turns the GPU code on.

    def __str__(self) -> str:
        return f"{self.name}={self.value}"

    @property
    def setting(self) -> str:
        """The line of gpuwheel.toml that turns it on."""
        if self.kind == "cmake":
            return f'environment.CMAKE_ARGS = "-D{self}"'
        if self.kind == "meson":
            return f'config-settings.setup-args = "-D{self}"'
        return f'environment.{self.name} = "{self.value}"'


@dataclass(frozen=True)
class Meaning:
    """What the name of an on-or-off switch says."""

    role: Role
    is_inverted: bool = False  # Turning it on turns the GPU code off, as with DISABLE_CUDA.
    has_verb: bool = False  # It has a word such as USE, so it is surely not a path or a version.


TRUE_WORDS = ("1", "on", "true", "yes", "y", "enabled")

_ROLES = {
    "cuda": {
        "CUDA": Role.TOOLKIT,
        "NVCC": Role.BACKEND,
        "NVIDIA": Role.BACKEND,
        "CUBLAS": Role.BACKEND,
        "GPU": Role.ANY_GPU,
    },
    "rocm": {
        "HIP": Role.TOOLKIT,
        "ROCM": Role.TOOLKIT,
        "HIPBLAS": Role.BACKEND,
        "AMDGPU": Role.BACKEND,
        "GPU": Role.DETAIL,  # By itself, this word means CUDA in most projects.
    },
}
_VERBS = {"USE", "WITH", "ENABLE", "BUILD", "COMPILE", "INSTALL", "FORCE", "FOR"}
_NEGATIONS = {"NO", "DISABLE", "SKIP", "WITHOUT"}
_COMPILED_PARTS = {"EXT", "EXTS", "EXTENSION", "EXTENSIONS", "OPS", "KERNELS"}
_ENDINGS = {*_COMPILED_PARTS, "SUPPORT", "BACKEND", "ENABLE", "ENABLED", "BUILD", "MODULE", "ON"}
_OTHER_PURPOSE = re.compile(
    r"TESTS?|TESTING|EXAMPLES?|SAMPLES?|BENCH\w*|DOCS?|DEBUG|PROFIL\w+|STATIC|SHARED|SYSTEM|LEGACY"
    r"|CLANG|DOWNLOAD|FETCH|HAVE|HAS|FOUND|IS|ONLY|REQUIRE|CHECK|FAKE|MOCK|EMULATE|MULTI|MPI|CMAKE"
)
_LONGEST_PREFIX = 3  # So many words may name the project, as SHERPA_ONNX does.
_CHOOSES_A_BACKEND = re.compile(r"BACKENDS?|DEVICE|GPU|ACCELERATOR|PLATFORM|TARGET|RUNTIME|VENDOR")


def words_of(name: str) -> list[str]:
    return re.findall(r"[A-Z0-9]+", name.upper())


def meaning_of(name: str, toolkit: str) -> Meaning | None:
    """Return what an on-or-off switch seems to do in a cell of "cuda" or "rocm", if anything."""
    words = words_of(name)
    roles = _ROLES[toolkit]
    if set(words[-2:]) == {"CPU", "ONLY"}:
        return Meaning(Role.ANY_GPU, is_inverted=True, has_verb=True)
    if not roles.keys() & words:
        return _meaning_without_a_gpu(words)

    while words[-1] in _ENDINGS:
        words.pop()
    role = roles.get(words.pop(), Role.DETAIL)
    verbs = set()
    while words and words[-1] in _VERBS | _NEGATIONS:
        verbs.add(words.pop())
    if not _names_a_project(words) or roles.keys() & words:
        role = Role.DETAIL
    is_inverted = bool(_NEGATIONS.intersection(words_of(name)))
    return Meaning(role, is_inverted, has_verb=bool(_VERBS.intersection(words_of(name)) or verbs))


def _meaning_without_a_gpu(words: list[str]) -> Meaning | None:
    if len(words) < 2 or words.pop() not in _COMPILED_PARTS:
        return None
    # A project may have a switch for its C++ extensions, which those for the GPU do not turn on.
    is_for_host_code = words[-1] in ("CPP", "CXX")
    if is_for_host_code:
        words.pop()
    has_verb = bool(words) and words[-1] in _VERBS
    if has_verb:
        words.pop()
    if not (has_verb or is_for_host_code) or not _names_a_project(words):
        return None
    return Meaning(Role.EXTENSIONS, has_verb=has_verb)


def _names_a_project(words: list[str]) -> bool:
    """Whether the first words of a switch may be no more than the project's name."""
    if len(words) > _LONGEST_PREFIX or (_VERBS | _NEGATIONS).intersection(words):
        return False
    return not any(map(_OTHER_PURPOSE.fullmatch, words))


def has_another_purpose(name: str) -> bool:
    """Whether the name is about tests, debugging or the like."""
    return any(map(_OTHER_PURPOSE.fullmatch, words_of(name)))


def selects_toolkit(name: str, value: str, toolkit: str) -> bool:
    """Whether NAME=value seems to choose the cell's toolkit among several backends."""
    words = words_of(name)
    if not words or not _CHOOSES_A_BACKEND.fullmatch(words[-1]):
        return False
    if has_another_purpose(name):
        return False
    return _ROLES[toolkit].get(value.upper()) is Role.TOOLKIT


def role_by_description(role: Role, description: str) -> Role:
    """Return `role`, unless the option's own description shows that it is not the one."""
    if re.search(r"(?i)deprecated|obsolete", description):
        return Role.DETAIL
    is_for_another_api = re.search(r"(?i)opencl|opengl|vulkan|metal|sycl", description)
    if role is Role.ANY_GPU and is_for_another_api and "cuda" not in description.lower():
        return Role.DETAIL
    return role
