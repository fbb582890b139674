"""Preprocesses one file, or takes the text from the store where the evidence shows that it would be the same."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from gpuwheel.compiler import gcc
from gpuwheel.compiler.blob import Blob
from gpuwheel.compiler.call import Call
from gpuwheel.compiler.evidence import Evidence, Search, gather
from gpuwheel.compiler.gcc import GccCompile
from gpuwheel.compiler.history import Work
from gpuwheel.compiler.own_text import OwnText, is_own
from gpuwheel.compiler.reuse import WrongReuse
from gpuwheel.compiler.session import Compilers
from gpuwheel.compiler.steps import StepFailed, StepRunner, key_of
from gpuwheel.compiler.store import Entry
from gpuwheel.compiler.text import Text, normalise
from gpuwheel.core.host import Command

_FOLDER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_OTHER_VARIABLES = ("SOURCE_DATE_EPOCH", "GCC_EXEC_PREFIX", "COMPILER_PATH")
_HIDDEN_SEARCH = ("--sysroot", "-isysroot", "-internal-isystem")
_CLOCK_SLACK = 20_000_000  # file times come from a coarser clock, in nanoseconds


@dataclass(frozen=True)
class Preprocessor:
    program: str
    call: Call
    compilers: Compilers
    runner: StepRunner
    label: Callable[[str], str]

    def text(self, text: GccCompile, *, for_cicc: bool) -> Text:
        search = self._search(text)
        # The machine's own compiler also searches folders that anyone may change. A date would be today's.
        is_provable = self.compilers.is_provisioned and "SOURCE_DATE_EPOCH" in self.call.env
        if not is_provable or any(argument.flag in _HIDDEN_SEARCH for argument in text.preprocessor):
            return self._run(text, for_cicc=for_cicc)
        any_python = self._key(text, for_cicc=for_cicc)
        this_python = key_of(any_python, self.compilers.python_identity)
        with self.runner.only_one(any_python):
            remembered = self._recall(any_python, search) or self._recall(this_python, search)
        if remembered and self.runner.mode == "reuse":
            return remembered
        started = time.time_ns() - _CLOCK_SLACK
        result = self._run(text, for_cicc=for_cicc)
        own = [path for path, label in result.files.items() if is_own(label)]
        defines = [argument.value for argument in text.preprocessor if argument.flag == "-D"]
        if evidence := gather(search, result.files, own, defines, self.runner.files, started):
            self._remember(this_python if result.reads_python else any_python, result, evidence)
        if remembered and remembered.blob != result.blob:
            raise WrongReuse(self.label(text.source), "its preprocessed text was reused, but comes out differently")
        return result

    def _run(self, text: GccCompile, *, for_cicc: bool) -> Text:
        maps = self.compilers.paths.prefix_maps(self._search(text).folders)
        argv = [self.program, *text.preprocess_words(maps)]
        work = Work(self.compilers.project, self.label(text.source), "preprocess")
        result = self.runner.run_command(work, Command(argv, self.call.cwd, self.call.env))
        if result.status:
            raise StepFailed(result)
        messages = self.compilers.paths.label_text(os.fsdecode(result.stderr))
        return replace(normalise(result.stdout, self.label, for_cicc=for_cicc), messages=messages)

    def _search(self, text: GccCompile) -> Search:
        folders = [argument.value for argument in text.preprocessor if argument.flag in gcc.INCLUDE_FOLDERS]
        folders += [f for name in _FOLDER_VARIABLES if name in self.call.env for f in self.call.env[name].split(":")]
        folders = [folder.rstrip("/") or "." for folder in (os.path.dirname(text.source), *folders, ".")]  # noqa: PTH120
        return Search(self.call.cwd, folders, [*folders, *self.compilers.paths.folders])

    def _key(self, text: GccCompile, *, for_cicc: bool) -> str:
        def stable(flag: str, value: str) -> tuple[str, str]:
            """A path in a definition may end up in the text, so that one has to be the very same."""
            if flag in ("-D", "-U"):
                return flag, value
            return flag, f"{self.label(value)} {value.startswith('/') or value}"

        env = self.call.env
        return key_of(
            "text",
            (self.compilers.gcc_identity, self.compilers.nvcc_identity, self.compilers.torch_identity),
            (text.language, for_cicc, stable("", text.source), self.label(".")),
            [self.compilers.paths.label_text(word) for word in text.code],
            [stable(argument.flag, argument.value) for argument in text.preprocessor],
            [[stable(name, f) for f in env[name].split(":")] for name in _FOLDER_VARIABLES if name in env],
            [env.get(name) for name in _OTHER_VARIABLES],
        )

    def _remember(self, key: str, text: Text, evidence: Evidence) -> None:
        facts = {
            "evidence": vars(evidence),
            "labels": list(text.files.values()),
            "own": text.own and asdict(text.own),
            "hidden_names": text.hidden_names,
        }
        files = {"text": text.blob, "facts": Blob.of(json.dumps(facts).encode())}
        self.runner.store.put_local(key, Entry(files, text.messages))

    def _recall(self, key: str, search: Search) -> Text | None:
        if self.runner.mode == "fresh" or (entry := self.runner.store.get_local(key)) is None:
            return None
        facts = json.loads(entry.files["facts"].read())
        evidence = Evidence(**facts["evidence"])
        if not evidence.holds(search, self.runner.files):
            return None
        paths = (search.decode(number, rest) for number, rest, _ in evidence.files)
        files = dict(zip(paths, facts["labels"], strict=True))
        own = OwnText(**facts["own"]) if facts["own"] else None
        return Text(entry.files["text"], files, own, facts["hidden_names"], entry.messages)
