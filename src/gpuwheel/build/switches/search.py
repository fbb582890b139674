"""Finds out which switches one cell's build needs, and turns them on."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from gpuwheel.build import backend, variables
from gpuwheel.build.build_env import BuildEnv
from gpuwheel.build.cell_checks import NoGpuCode
from gpuwheel.build.recorded_steps import INSTRUCTIONS, may_take
from gpuwheel.build.run import Run
from gpuwheel.build.switches import choice, probes, simd, trial
from gpuwheel.build.switches.changes import Changes
from gpuwheel.build.switches.files import files_of
from gpuwheel.build.switches.switch import TRUE_WORDS, Role, Switch
from gpuwheel.build.switches.watch import Outlook, Watch
from gpuwheel.checks.gpu_code import no_gpu_code
from gpuwheel.checks.wheel_under_check import WheelUnderCheck
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.events import Notice
from gpuwheel.settings.model import CellSettings
from gpuwheel.sources.project import lookup

# This sets the cell up in a new copy of the source, and then announces the stage that it is given.
Prepare = Callable[[str], AbstractContextManager[BuildEnv]]

CHANGES_FILE = "switches.json"  # It lies in the workspace, for `exec --kept`.
_MOST_LISTED = 8
_HOW_TO_WAIVE = f'If the wheel is right without GPU code, set waive = ["{no_gpu_code.name}"].'


class _ForeseenNoGpuCode(NoGpuCode):
    """The build was stopped before it had made the wheel."""

    def __init__(self) -> None:
        super().__init__(
            f"configuring shows that no GPU code would be built [{no_gpu_code.name}]",
            _HOW_TO_WAIVE,
        )


class _Doubt(GpuwheelError):
    """The build was ended so that a trial can show whether it would make GPU code."""


class SwitchSearch:
    """One cell's switches. A build calls `try_out` and `build_wheel`, and on a failure `remedies`.

    Whatever it turns on follows from the source and the settings alone.
    """

    def __init__(self, run: Run, cell: Cell, settings: CellSettings) -> None:
        self._emit = run.machine.emit
        self._cell = cell
        self._files = files_of(run.project.snapshot)
        self._users = users_values(settings)
        self._is_sought = bool(cell.targets) and no_gpu_code.name not in settings.waive
        self._may_stop = not settings.after_build  # Such a hook may add GPU code to the wheel.
        self._has_hook = bool(settings.before_build)
        self._has_restored_instructions = False
        self.turned_on: list[Switch] = []
        self._has_doubts = False
        self._is_settled = False  # A trial has found no fault with the current changes.
        self.changes = Changes()
        self.has_searched = False  # It has needed a trial or another try.
        self.has_judged_a_wheel = False  # Any line of code may have decided that.

    @cached_property
    def _switches(self) -> list[Switch]:
        if not self._is_sought:
            return []
        return choice.find_switches(self._files, self._cell.accelerator.kind)

    @cached_property
    def _probe(self) -> str:
        """The build file that asks for a GPU, or "" if none does."""
        if not self._is_sought:
            return ""
        return probes.find_probe(self._files)

    def restore_instructions(self, locked: Mapping[str, Sequence[str]]) -> None:
        """Turn on the CPU instructions that SOURCE_DATE_EPOCH would take away."""
        if self._cell.platform is Platform.LINUX_AARCH64 or not may_take(locked, INSTRUCTIONS):
            return
        given = [f"{name}={value}" for name, value in self._users.items()]
        given.append(repr(lookup(self._files.pyproject, "tool", "scikit-build")))
        names = simd.dropped_instructions(self._files, given)
        if names:
            self._has_restored_instructions = True
            self.changes = replace(self.changes, cmake=[f"-D{name}=ON" for name in names])
            self._say(
                f"turning on {', '.join(names)}, which the project turns off when "
                "SOURCE_DATE_EPOCH is set; the wheel needs a CPU that has them"
            )

    def resume(self, changes: Changes, turned_on: Sequence[str]) -> None:
        """Start with what an earlier search has found, and tell the user."""
        self.turned_on = [switch for switch in self._clear_switches() if str(switch) in turned_on]
        phrases = [f"{switch} ({switch.file})" for switch in self.turned_on]
        phrases += [argument for argument in self._ignored_arguments() if argument in changes.cmake]
        if changes.shows_gpus:
            phrases.append("a GPU shown for each of the cell's architectures")
        self.changes = changes
        self._is_settled = True
        if phrases:
            text = f"building with {' and '.join(phrases)}, as the last build had to"
            self._emit(Notice(text, self._cell.id))

    def applied_to(self, build_env: BuildEnv) -> BuildEnv:
        self.changes.write(build_env.workspace.root / CHANGES_FILE)
        if self._has_restored_instructions:
            build_env.steps_taken.add(INSTRUCTIONS)
        return self.changes.applied_to(build_env)

    @property
    def may_turn_something_on(self) -> bool:
        return bool(self._clear_switches() or self._ignored_arguments() or self._probe)

    def try_out(self, prepare: Prepare, log: Path, *, is_watched: bool) -> None:
        """Raise NoGpuCode if a trial shows that. It runs only if there is a reason for one.

        `is_watched` says whether `build_wheel` follows, which sees the plan of CMake or meson.
        """
        if self._cell.platform is Platform.WIN_AMD64:  # There are no placeholders for cl.
            self._is_settled = True
        if self._is_settled or not (self._has_doubts or self._is_suspect(is_watched=is_watched)):
            return
        self.has_searched = True
        with prepare("looking for GPU code") as build_env:
            if trial.makes_no_gpu_code(build_env, self._files, log):
                raise _ForeseenNoGpuCode
        self._is_settled = True

    def _is_suspect(self, *, is_watched: bool) -> bool:
        off = [each for each in self._switches if each.role < Role.DETAIL and not each.is_on]
        if any(map(self._has_user_turned_on, off)) and not self._ignored_arguments():
            off = self._clear_switches()
        if not is_watched:
            return bool(off or self._probe)
        if self._files.has_one_build_tree or self._has_hook:  # A trial would run the hook twice.
            return False
        return bool(self._probe) or any(switch.kind == "variable" for switch in off)

    def _has_user_turned_on(self, switch: Switch) -> bool:
        given = " ".join(f"{name}={value}" for name, value in self._users.items())
        pattern = rf"(?:(?<![\w-])|-D){re.escape(switch.name)}(?::\w+)?=(\w+)"
        words = {switch.value.lower()}
        if switch.value.lower() in TRUE_WORDS:
            words.update(TRUE_WORDS)
        return any(value.lower() in words for value in re.findall(pattern, given))

    def build_wheel(self, build_env: BuildEnv, log: Path) -> Path:
        """Let the backend build the wheel, unless configuring shows that it has no GPU code."""
        if self._is_settled or not self._is_sought:
            return backend.build_distribution(build_env, "wheel", log)
        watch = Watch(build_env, self._files, Outlook.NO_GPU_CODE, Outlook.DOUBTFUL)
        with watch.watching():
            wheel = backend.build_distribution(build_env, "wheel", log)
        if watch.outlook is Outlook.NO_GPU_CODE:
            raise _ForeseenNoGpuCode
        if watch.has_ended_the_build:
            raise _Doubt("the build may make no GPU code")
        return wheel

    def require_switch_was_tried(self, wheel: WheelUnderCheck) -> None:
        """Raise for a wheel that only calls a GPU library, if a switch should give it kernels."""
        if wheel.has_gpu_code:
            return
        has_switch = any(each.role < Role.DETAIL and not each.is_on for each in self._switches)
        if self._clear_switches() or (has_switch and self._files.has_kernels_in_headers):
            raise NoGpuCode(f"the wheel holds no GPU code [{no_gpu_code.name}]", _HOW_TO_WAIVE)

    def remedies(self, error: GpuwheelError) -> bool:
        """Change what `error` calls for, and say whether the build should start again.

        If there is no GPU code and nothing is left to try, it raises an error with the switches.
        """
        self.has_searched = True
        if isinstance(error, _Doubt):
            self._has_doubts = True
            return True
        if isinstance(error, CommandError):
            is_gpu_wanted = self._is_sought and probes.failed_for_want_of_a_gpu(error.output)
            return is_gpu_wanted and self._show_gpus("the build asks for a GPU")
        if not isinstance(error, NoGpuCode):
            return False
        if not isinstance(error, _ForeseenNoGpuCode):
            self.has_judged_a_wheel = True
        if self._pass_arguments_on() or self._turn_on_switches():
            return True
        if self._probe and self._show_gpus(f"{self._probe} asks for a GPU"):
            return True
        if isinstance(error, _ForeseenNoGpuCode) and not self._may_stop:
            self._is_settled = True
            return True
        raise GpuwheelError(error.message, "\n".join([*self._candidates(), error.fix]))

    def _clear_switches(self) -> list[Switch]:
        is_set = [
            each for each in self._switches if choice.is_already_set(each, self._files, self._users)
        ]
        clear = choice.clear_switches(self._switches, is_set)
        return [switch for switch in clear if switch not in self.turned_on]

    def _turn_on_switches(self) -> bool:
        switches = self._clear_switches()
        for switch in switches:
            self.turned_on.append(switch)
            self.changes = self.changes.with_switch(switch)
        if switches:
            named = " and ".join(f"{switch} ({switch.file})" for switch in switches)
            self._say(f"the project builds no GPU code by default; trying again with {named}")
        return bool(switches)

    def _ignored_arguments(self) -> list[str]:
        """Return the -D arguments in the user's CMAKE_ARGS, if the project does not read that."""
        if not self._is_sought or not self._files.uses_cmake or self._files.heeds_cmake_args:
            return []
        arguments = re.findall(
            r"(?<!\S)-D\w+(?::\w+)?=\w+(?!\S)", self._users.get("CMAKE_ARGS", "")
        )
        return [argument for argument in arguments if argument not in self.changes.cmake]

    def _pass_arguments_on(self) -> bool:
        arguments = self._ignored_arguments()
        if arguments:
            self.changes = replace(self.changes, cmake=[*self.changes.cmake, *arguments])
            self._say(
                f"the project ignores CMAKE_ARGS; giving cmake {' '.join(arguments)} directly"
            )
        return bool(arguments)

    def _show_gpus(self, reason: str) -> bool:
        if self.changes.shows_gpus:
            return False
        self.changes = replace(self.changes, shows_gpus=True)
        self._say(
            f"{reason}; trying again, and showing it one for each of the cell's architectures"
        )
        return True

    def _say(self, note: str) -> None:
        """Tell the user of a change, after which an earlier trial no longer holds."""
        self._is_settled = False
        self.changes = replace(self.changes, notes=[*self.changes.notes, note])
        self._emit(Notice(note, self._cell.id))

    def _candidates(self) -> list[str]:
        """Return the lines that list the switches which a user might try."""
        lines = []
        if self.turned_on:
            named = " and ".join(map(str, self.turned_on))
            lines.append(f"{named} was not enough. The log may show what the project did not find.")
        listed = [each for each in self._switches if not each.is_on and each not in self.turned_on]
        if listed:
            lines.append(
                "The project has these switches. To set one, add its line to gpuwheel.toml:"
            )
        for switch in listed[:_MOST_LISTED]:
            remark = f"from {switch.file}"
            if choice.is_already_set(switch, self._files, self._users):
                remark += "; your settings or pyproject.toml already name it"
            lines.append(f"  {switch.setting}  # {remark}")
        return lines


def users_values(settings: CellSettings) -> dict[str, str]:
    """Return the variables and the backend's settings that the user gives the build."""
    values = variables.passed(settings)
    for name, template in settings.environment.items():
        values[name] = template.text
    for name, templates in settings.config_settings.items():
        values[name] = " ".join(template.text for template in templates)
    return values
