"""The list of steps that make one object file. `drivers` reads it from a compiler's call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuwheel.compiler.drivers.gcc import GccCompile

# A step knows the files in its folder by these names.
OBJECT = "unit.o"
MODULE_ID = "unit.module_id"
DEVICE_TEXT = "unit.cpp1.ii"
PTX = "unit.ptx"
STUB = "unit.cudafe1.stub.c"


@dataclass(frozen=True)
class RecipeStep:
    """A command that reads and writes only its own folder.

    The files there have local names that give only their role, such as unit.ptx. So neither the
    source's name nor the call's other architectures are part of the step's key. `inputs` and
    `outputs` map each local name to the name by which the whole recipe knows the file.
    """

    tool: str
    arch: str
    argv: tuple[str, ...]
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]

    @property
    def is_cicc_to_ptx(self) -> bool:
        """Whether this is cicc, and it writes only PTX and the stubs for the host code."""
        return self.tool == "cicc" and set(self.outputs) == {PTX, STUB}


@dataclass(frozen=True)
class Recipe:
    """How one source file becomes one object file."""

    source: str
    output: str
    compiler: str  # This is the program that preprocesses.
    passes: Mapping[str, GccCompile]  # Each run of the preprocessor is named after its output.
    steps: Sequence[RecipeStep]
    env: Mapping[str, str]
    messages: str = ""  # These are the driver's own warnings about the call.

    @property
    def cicc_steps(self) -> list[RecipeStep]:
        return [step for step in self.steps if step.tool == "cicc"]


def host_recipe(compiler: str, call: GccCompile) -> Recipe:
    """Return the recipe for a C or C++ file: it is preprocessed, and then compiled in one step."""
    if call.language == "c":
        name, language = "unit.i", "cpp-output"
    else:
        name, language = "unit.ii", "c++-cpp-output"
    # Preprocessing removes the comments that mark a fall-through as intended.
    words = [*call.code, "-Wno-implicit-fallthrough", "-x", language, name]
    step = host_step(compiler, words, {name: name})
    return Recipe(call.source, call.output, compiler, {name: call}, [step], {})


def host_step(compiler: str, words: Sequence[str], inputs: Mapping[str, str]) -> RecipeStep:
    """Return the step in which the host compiler writes the object file."""
    return RecipeStep("host", "", (compiler, *words, "-c", "-o", OBJECT), inputs, {OBJECT: OBJECT})
