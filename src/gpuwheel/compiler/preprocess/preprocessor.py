"""Preprocesses one file, or takes the text from the store where the evidence shows that it would be the same."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from gpuwheel.compiler.cache.history import StepIdentity
from gpuwheel.compiler.cache.store import CacheEntry
from gpuwheel.compiler.drivers import gcc
from gpuwheel.compiler.drivers.gcc import GccCompile
from gpuwheel.compiler.graph.blob import Blob
from gpuwheel.compiler.graph.steps import StepFailed, StepRunner, key_of
from gpuwheel.compiler.preprocess.include_manifest import (
    IncludeManifest,
    IncludeSearch,
    ManifestRecorder,
)
from gpuwheel.compiler.preprocess.own_text import OwnText, is_own
from gpuwheel.compiler.preprocess.text import PreprocessedText, normalise
from gpuwheel.compiler.reuse.finder import WrongReuse
from gpuwheel.compiler.server.call import Call, words_of
from gpuwheel.compiler.server.session import Compilers
from gpuwheel.core.host import Command

_FOLDER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_HIDDEN_SEARCH = ("--sysroot", "-isysroot", "-imacros")


@dataclass(frozen=True)
class Preprocessor:
    program: str
    call: Call
    compilers: Compilers
    runner: StepRunner
    label: Callable[[str], str]

    def text(self, text: GccCompile, *, for_cicc: bool) -> PreprocessedText:
        search = self._search(text)
        if not self._is_provable(text, search):
            return self._run(text, search, for_cicc=for_cicc)
        any_python = self._key(text, search, for_cicc=for_cicc)
        this_python = key_of(any_python, self.compilers.python_identity)
        with self.runner.one_at_a_time(any_python):
            remembered = self._recall(any_python, search) or self._recall(this_python, search)
        if remembered and self.runner.mode == "reuse":
            return remembered
        recorder = ManifestRecorder(search, self.runner.files)
        result = self._run(text, search, for_cicc=for_cicc)
        own = {path for path, label in result.files.items() if is_own(label)}
        manifest = recorder.manifest(
            list(result.files), own, result.included, words_of(text.preprocessor)
        )
        if manifest and not result.has_timestamp:
            self._remember(this_python if result.reads_python else any_python, result, manifest)
        if remembered and remembered.blob != result.blob:
            raise WrongReuse(
                self.label(text.source),
                "its preprocessed text was reused, but comes out differently",
            )
        return result

    def _is_provable(self, text: GccCompile, search: IncludeSearch) -> bool:
        # The machine's own compiler also searches folders that anyone may change. A date would be today's.
        if not self.compilers.is_provisioned or "SOURCE_DATE_EPOCH" not in self.call.env:
            return False
        if text.is_for_clang or any(
            argument.flag in _HIDDEN_SEARCH for argument in text.preprocessor
        ):
            return False
        return not any(
            folder == "-" or folder.startswith(("=", "$SYSROOT")) for folder in search.folders
        )

    def _run(self, text: GccCompile, search: IncludeSearch, *, for_cicc: bool) -> PreprocessedText:
        argv = [
            self.program,
            *text.preprocess_words(self.compilers.paths.prefix_maps(search.folders)),
        ]
        work = StepIdentity(self.compilers.project, self.label(text.source), "preprocess")
        result = self.runner.run_command(work, Command(argv, self.call.cwd, self.call.env))
        if result.status:
            raise StepFailed(result)
        messages = self.compilers.paths.with_placeholders(os.fsdecode(result.stderr))
        return replace(
            normalise(result.stdout, text, self.label, for_cicc=for_cicc), messages=messages
        )

    def _search(self, text: GccCompile) -> IncludeSearch:
        given = [os.path.dirname(text.source)]  # noqa: PTH120
        given += [
            argument.value for argument in text.preprocessor if argument.flag in gcc.INCLUDE_FOLDERS
        ]
        given += [
            f
            for name in _FOLDER_VARIABLES
            if name in self.call.env
            for f in self.call.env[name].split(":")
        ]
        folders = [folder.rstrip("/") or folder or "." for folder in given]
        forced = [argument.value for argument in text.preprocessor if argument.flag == "-include"]
        return IncludeSearch(
            self.call.cwd, folders, forced, [*folders, ".", *self.compilers.paths.folders]
        )

    def _key(self, text: GccCompile, search: IncludeSearch, *, for_cicc: bool) -> str:
        """Each path counts by its label, which line markers show, and by what `__FILE__` shows."""
        env = self.call.env
        # A path in a definition may end up in the text, so that one has to be the very same.
        flags = [(a.flag, a.value if a.flag in ("-D", "-U") else "") for a in text.preprocessor]
        paths = [text.source, *(a.value for a in text.preprocessor if a.flag not in ("-D", "-U"))]
        variables = {name: env[name].split(":") for name in _FOLDER_VARIABLES if name in env}
        paths += [folder for folders in variables.values() for folder in folders]
        return key_of(
            "text",
            (
                self.compilers.gcc_identity,
                self.compilers.nvcc_identity,
                self.compilers.torch_identity,
            ),
            (text.language, text.is_for_nvcc, for_cicc, self.label("."), env["SOURCE_DATE_EPOCH"]),
            (flags, {name: len(folders) for name, folders in variables.items()}),
            [self._code_flag_in_key(word, search) for word in text.code],
            [self.label(path) for path in paths],
            self.compilers.paths.as_in_file_macro(paths, search.folders),
        )

    def _code_flag_in_key(self, word: str, search: IncludeSearch) -> object:
        """A project's own prefix map puts its new prefix into the text, with whatever followed the old one."""
        prefix_map = gcc.PREFIX_MAP.fullmatch(word)
        if not prefix_map:
            return word
        kind, old, new = prefix_map.groups()
        if kind == "debug":
            return kind
        rests = [
            path.removeprefix(old)
            for path in (*search.bases, *search.forced)
            if path.startswith(old)
        ]
        return kind, self.compilers.paths.with_placeholders(old), new, rests

    def _remember(self, key: str, text: PreprocessedText, manifest: IncludeManifest) -> None:
        facts = {
            "evidence": vars(manifest),
            "labels": list(text.files.values()),
            "own": text.own and asdict(text.own),
            "hidden_names": text.hidden_names,
            "system_labels": sorted(text.system_labels),
        }
        files = {"text": text.blob, "facts": Blob.of(json.dumps(facts).encode())}
        self.runner.store.put_local(key, CacheEntry(files, text.messages))

    def _recall(self, key: str, search: IncludeSearch) -> PreprocessedText | None:
        if self.runner.mode == "fresh" or (entry := self.runner.store.get_local(key)) is None:
            return None
        facts = json.loads(entry.files["facts"].read())
        manifest = IncludeManifest(**facts["evidence"])
        if not manifest.holds(search, self.runner.files):
            return None
        paths = (search.decode(*file) for file in manifest.files)
        files = dict(zip(paths, facts["labels"], strict=True))
        own = OwnText(**facts["own"]) if facts["own"] else None
        return PreprocessedText(
            entry.files["text"],
            files,
            own,
            facts["hidden_names"],
            frozenset(facts["system_labels"]),
            entry.messages,
        )
