"""The interface that every way of reusing implements."""

from collections.abc import Callable

from gpuwheel.compiler.graph.steps import StepResult
from gpuwheel.compiler.graph.unit import CompiledUnit, StepRequest, Unit, UnitTexts
from gpuwheel.compiler.server.session import ReuseLevel

CompileTexts = Callable[[UnitTexts], CompiledUnit]


class Way:
    """A way of reusing. It overrides one of the two methods, or both.

    The ways form a chain. Each method is given `proceed`, which hands the work to the later ways
    and finally to the compiler. By default, a method does nothing else.

    A wrong object is the worst fault that gpuwheel can have, so every way keeps these rules:

    1. It stores results only under keys of its own. `step.key` is for what the step itself wrote.
    2. If it stores what `proceed` returned, and a later way is limited to fewer levels than it
       is, its key includes the level. A result then never serves a level that asks for more proof.
    3. It reads the store with `runner.recall`, which finds nothing under `--no-cache`.
    4. It never lets the contents of the store decide the bytes of an object, so that cached and
       uncached builds agree.
    """

    levels: tuple[ReuseLevel, ...]  # The way is used at these values of the `reuse` setting.

    def compile(self, unit: Unit, texts: UnitTexts, proceed: CompileTexts) -> CompiledUnit:
        """Compile a whole file, perhaps from other preprocessed texts than `texts`.

        A way that substitutes texts must check them itself under `--verify-cache`.
        `fallback.compile_with_fallback` arranges that, and falls back to `texts` on an error.
        """
        return proceed(texts)

    def find(self, request: StepRequest, proceed: Callable[[], StepResult]) -> StepResult:
        """Return the result of one step, from the store if this way can prove that it is right.

        The result's `reused_by` is the reason that `--explain` shows. Under `--verify-cache`, the
        chain runs every step that has such a reason again, and compares the files.
        """
        return proceed()
