"""The rules by which a wheel is judged: one small function each."""

from gpuwheel.checks import gpu_code, linking
from gpuwheel.checks.rule import Finding, Subject

RULES = (
    gpu_code.no_gpu_code,
    gpu_code.missing_target,
    gpu_code.partial_target,
    linking.absolute_rpath,
    linking.bundled_runtime,
    linking.false_abi3,
    linking.false_stable_abi,
)


def check(subject: Subject) -> list[Finding]:
    return [finding for rule in RULES for finding in rule.findings(subject)]
