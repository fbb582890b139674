"""Compares what a file compiles to with substitute headers and with the real ones.

Kernels must be the same bytes. Optimised host code cannot be, since gcc inlines by the size of the
whole file. So the host code of both is compiled again without optimisation, and compared function
by function.
"""

from dataclasses import replace

from gpuwheel.compiler.graph.recipe import OBJECT
from gpuwheel.compiler.graph.steps import StepResult, WrongReuse
from gpuwheel.compiler.graph.unit import CompiledUnit, StepRequest, Unit
from gpuwheel.compiler.reuse.host_code import first_difference

# gcc omits the clean-up after a call if it has already seen that the callee cannot throw, which
# depends on the order of instantiation. With -fnon-call-exceptions, it draws no such conclusion.
_UNOPTIMISED = ("-O0", "-g0", "-w", "-fno-lto", "-fnon-call-exceptions", "-S")


def machine_code(compiled: CompiledUnit) -> dict[str, str]:
    """Return the digest of each file of GPU machine code, by its name."""
    digests = {}
    for name, blob in compiled.files.items():
        if name.endswith((".cubin", ".out")):
            digests[name] = blob.digest
    return digests


def compare_with_real_headers(unit: Unit, trimmed: CompiledUnit) -> None:
    """Raise WrongReuse unless the file means the same with all of its real headers."""
    *device_steps, host_step = unit.recipe.steps
    unoptimised = replace(host_step, tool="host -O0", argv=(*host_step.argv, *_UNOPTIMISED))
    steps = [replace(step, tool=f"untrimmed {step.tool}") for step in (*device_steps, unoptimised)]
    real = unit.with_steps(steps).compile(unit.real_texts, _run)
    if machine_code(real) != machine_code(trimmed):
        raise WrongReuse(unit.source, "its kernels differ when torch's headers are trimmed")

    assembly = unit.run_alone(unoptimised, trimmed.files)[OBJECT]
    difference = first_difference(assembly.read(), real.files[OBJECT].read())
    if difference:
        problem = f"its host code differs when torch's headers are trimmed: {difference}"
        raise WrongReuse(unit.source, problem)


def _run(request: StepRequest) -> StepResult:
    return StepResult(request.unit.runner.execute(request.step))
