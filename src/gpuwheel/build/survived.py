"""Takes out of a failed build's output the errors that did not stop it.

A script may try whether a header or a library is there, and go on without it. But it may also stop
for that reason in words of its own, or ignore a failed compile and then miss the object file. So an
error is taken out only if what follows shows that the build has failed for another reason.
"""

import re

from gpuwheel.build.errors_in_log import COMPILER_ERROR, TOOL_ERROR, is_error, plain_output

_MACHINE_FAILURE = re.compile(
    r"(?m)^(?!\s).*(?:Killed signal|died due to signal 9|SIGKILL|: out of memory|'std::bad_alloc'"
    r"|No space left on device|internal compiler error)|^Killed$|^MemoryError"
    r"|^[\w.]*(?:URL|HTTP|Connection\w*|Timeout)Error"
)
# None of these follows from a failed probe, which may leave None in place of its result.
_UNRELATED_FAILURE = re.compile(
    rf"{_MACHINE_FAILURE.pattern}|^  Could NOT find"
    r"|^(?:ModuleNotFound|Name|Syntax|Attribute|Type|Key)Error: (?!.*None)"
)
_NEXT_STAGE = re.compile(r"(?m)^(?:running \w+$|building '.*' extension)")
_STARTS_A_STEP = re.compile(r"gpuwheel runs|FAILED: |Traceback |CMake Error")
_ENDS_A_COMMAND = re.compile(r"fatal error.*No such file|^collect2: |errors? detected in the comp")
_BUILD_TOOL_FAILURE = re.compile(r"(?m)^(?:FAILED: |g?make\S*: \*\*\* |CMake Error)")
_COMMAND_FAILURE = re.compile(r"(?m)^(?:error: [Cc]ommand|\S*(?:CalledProcess|Compile)Error)")
_TEMPORARY_FILE = re.compile(
    r"(?:\btmp\w{6,8}(?:/[\w-]+)?|(?<!\S)/tmp/[\w-]+|\bconftest)\.(?:c|cc|cpp|cxx|cu|o)\b|<stdin>"
)


def has_machine_failed(output: str) -> bool:
    """Whether the build ran out of memory or the like, which need not happen the next time."""
    return bool(_MACHINE_FAILURE.search(plain_output(output)))


def without_survived_errors(output: str) -> str:
    """Return what `plain_output` does, but without the errors that the build has got past."""
    kept = []
    has_gone_on = has_other_cause = has_command_failed = False
    for step in reversed(_steps(output)):
        text = plain_output(step)
        is_probe = bool(_TEMPORARY_FILE.search(step))
        is_fatal = bool(_BUILD_TOOL_FAILURE.search(text))
        was_survived = has_other_cause or (is_probe and has_gone_on)
        if is_fatal or not was_survived or not any(map(is_error, text.splitlines())):
            kept.append(text)

        if is_fatal or _COMMAND_FAILURE.search(text):
            has_command_failed = True
        if _NEXT_STAGE.search(text) or (not is_probe and TOOL_ERROR.search(text)):
            has_gone_on = True
        is_real_error = has_command_failed and not is_probe and COMPILER_ERROR.search(text)
        if is_real_error or _UNRELATED_FAILURE.search(text):
            has_other_cause = True
    return "\n".join(filter(None, reversed(kept)))


def _steps(output: str) -> list[str]:
    """Split the output, so that no two commands have their errors in one piece."""
    steps: list[list[str]] = [[]]
    has_ended = False
    for line in output.splitlines(keepends=True):
        text = plain_output(line)
        is_start = _STARTS_A_STEP.match(line) or _NEXT_STAGE.match(line)
        is_unindented = not line[0].isspace()
        is_new_error = is_error(text) and (has_ended or _UNRELATED_FAILURE.search(text))
        if is_start or (is_unindented and is_new_error):
            steps.append([])
            has_ended = False
        steps[-1].append(line)
        if _ENDS_A_COMMAND.search(text):
            has_ended = True
    return ["".join(lines) for lines in steps]
