"""Preprocesses one file, or takes its text from the store if that is proven to be the same."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from gpuwheel.compiler.cache.history import StepIdentity
from gpuwheel.compiler.cache.store import CacheEntry
from gpuwheel.compiler.drivers import gcc
from gpuwheel.compiler.drivers.gcc import GccCompile
from gpuwheel.compiler.graph.blob import Blob
from gpuwheel.compiler.graph.steps import StepFailed, StepRunner, WrongReuse, key_of
from gpuwheel.compiler.preprocess.include_manifest import (
    IncludeManifest,
    IncludeSearch,
    ManifestRecorder,
)
from gpuwheel.compiler.preprocess.own_text import OwnText, is_own
from gpuwheel.compiler.preprocess.text import PreprocessedText, normalise
from gpuwheel.compiler.server.call import Call, words_of
from gpuwheel.compiler.server.session import Compilers
from gpuwheel.core.host import Command

_FOLDER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
# With these flags, gcc reads files or searches folders that a manifest would not cover.
_FLAGS_THAT_HIDE_A_SEARCH = ("--sysroot", "-isysroot", "-imacros")


@dataclass(frozen=True)
class Preprocessor:
    """Makes the preprocessed texts for one compiler call."""

    program: str
    call: Call
    compilers: Compilers
    runner: StepRunner
    stable_path: Callable[[str], str]

    def text(self, command: GccCompile, *, for_cicc: bool) -> PreprocessedText:
        """Return the text that `command` preprocesses to. Raise StepFailed on an error."""
        search = self._include_search(command)
        if not self._is_provable(command, search):
            return self._run(command, search, for_cicc=for_cicc)

        # A text without Python's headers serves every Python, so other cells wait for it.
        any_python = self._key(command, search, for_cicc=for_cicc)
        with self.runner.one_at_a_time(any_python):
            return self._recall_or_run(command, search, any_python, for_cicc=for_cicc)

    def _recall_or_run(
        self, command: GccCompile, search: IncludeSearch, any_python: str, *, for_cicc: bool
    ) -> PreprocessedText:
        this_python = key_of(any_python, self.compilers.python_identity)
        stored = self._recall(any_python, search) or self._recall(this_python, search)
        if stored and self.runner.mode == "reuse":
            return stored

        recorder = ManifestRecorder(search, self.runner.files)
        text = self._run(command, search, for_cicc=for_cicc)
        own_files = {path for path, stable in text.files.items() if is_own(stable)}
        flags = words_of(command.preprocessor)
        manifest = recorder.manifest(list(text.files), own_files, text.included, flags)
        if manifest and not text.has_timestamp:
            key = this_python if text.reads_python else any_python
            self._store(key, text, manifest)
        if stored and stored.blob != text.blob:
            problem = "its preprocessed text was reused, but comes out differently"
            raise WrongReuse(self.stable_path(command.source), problem)
        return text

    def _is_provable(self, command: GccCompile, search: IncludeSearch) -> bool:
        """Whether a manifest can cover everything that the text depends on."""
        # The machine's own compiler also searches folders that anyone may change.
        if not self.compilers.is_provisioned:
            return False
        if "SOURCE_DATE_EPOCH" not in self.call.env:  # __DATE__ would be today's date.
            return False
        if command.is_for_clang:
            return False
        if any(argument.flag in _FLAGS_THAT_HIDE_A_SEARCH for argument in command.preprocessor):
            return False
        return not any(map(_has_special_meaning, search.folders))

    def _run(
        self, command: GccCompile, search: IncludeSearch, *, for_cicc: bool
    ) -> PreprocessedText:
        paths = self.compilers.paths
        argv = [self.program, *command.preprocess_words(paths.prefix_maps(search.folders))]
        source = self.stable_path(command.source)
        identity = StepIdentity(self.compilers.project, source, "preprocess")
        result = self.runner.run_command(identity, Command(argv, self.call.cwd, self.call.env))
        if result.status:
            raise StepFailed(result)
        text = normalise(result.stdout, command, self.stable_path, for_cicc=for_cicc)
        return replace(text, messages=paths.with_placeholders(os.fsdecode(result.stderr)))

    def _folder_variables(self) -> dict[str, list[str]]:
        """Return the include folders that the environment names, by variable."""
        env = self.call.env
        return {name: env[name].split(":") for name in _FOLDER_VARIABLES if name in env}

    def _include_search(self, command: GccCompile) -> IncludeSearch:
        given = [os.path.dirname(command.source)]  # noqa: PTH120
        forced = []
        for argument in command.preprocessor:
            if argument.flag in gcc.INCLUDE_FOLDERS:
                given.append(argument.value)
            elif argument.flag == "-include":
                forced.append(argument.value)
        for from_variable in self._folder_variables().values():
            given += from_variable
        folders = [_without_trailing_slash(folder) for folder in given]
        bases = [*folders, ".", *self.compilers.paths.folders]
        return IncludeSearch(self.call.cwd, folders, forced, bases)

    def _key(self, command: GccCompile, search: IncludeSearch, *, for_cicc: bool) -> str:
        """Return a key for everything that the text depends on, other than files and the Python.

        Each path counts twice: as line markers show it, and as `__FILE__` shows it.
        """
        compilers = self.compilers
        flags = []
        paths = [command.source]
        for argument in command.preprocessor:
            if argument.flag in ("-D", "-U"):
                # A path in a definition may end up in the text, so it gets no placeholder.
                flags.append((argument.flag, argument.value))
            else:
                flags.append((argument.flag, ""))
                paths.append(argument.value)
        folder_counts = {}
        for variable, folders in self._folder_variables().items():
            folder_counts[variable] = len(folders)
            paths += folders
        cwd = self.stable_path(".")
        date = self.call.env["SOURCE_DATE_EPOCH"]
        return key_of(
            "text",
            (compilers.gcc_identity, compilers.nvcc_identity, compilers.torch_identity),
            (command.language, command.is_for_nvcc, for_cicc, cwd, date),
            (flags, folder_counts),
            [self._code_flag_in_key(word, search) for word in command.code],
            [self.stable_path(path) for path in paths],
            compilers.paths.as_in_file_macro(paths, search.folders),
        )

    def _code_flag_in_key(self, word: str, search: IncludeSearch) -> object:
        """Return what a flag for code generation adds to the key. Usually that is the flag itself.

        A project's own prefix map is the exception. It puts its new prefix into the text, followed
        by whatever came after the old one.
        """
        prefix_map = gcc.PREFIX_MAP.fullmatch(word)
        if not prefix_map:
            return word
        kind, old, new = prefix_map.groups()
        if kind == "debug":
            return kind
        paths = (*search.bases, *search.forced)
        remainders = [path.removeprefix(old) for path in paths if path.startswith(old)]
        return kind, self.compilers.paths.with_placeholders(old), new, remainders

    def _store(self, key: str, text: PreprocessedText, manifest: IncludeManifest) -> None:
        # These names are part of the store's format, so they differ from those of the fields.
        facts = {
            "evidence": vars(manifest),
            "labels": list(text.files.values()),
            "own": asdict(text.own) if text.own else None,
            "hidden_names": text.hidden_names,
            "system_labels": sorted(text.system_headers),
        }
        files = {"text": text.blob, "facts": Blob.of(json.dumps(facts).encode())}
        self.runner.store.put_local(key, CacheEntry(files, text.messages))

    def _recall(self, key: str, search: IncludeSearch) -> PreprocessedText | None:
        """Return the text that is stored under `key`, if its manifest still holds."""
        if self.runner.mode == "fresh":
            return None
        entry = self.runner.store.get_local(key)
        if entry is None:
            return None
        facts = json.loads(entry.files["facts"].read())
        manifest = IncludeManifest(**facts["evidence"])
        if not manifest.holds(search, self.runner.files):
            return None
        return PreprocessedText(
            blob=entry.files["text"],
            files=dict(zip(manifest.paths(search), facts["labels"], strict=True)),
            own=OwnText(**facts["own"]) if facts["own"] else None,
            hidden_names=facts["hidden_names"],
            system_headers=frozenset(facts["system_labels"]),
            messages=entry.messages,
        )


def _has_special_meaning(folder: str) -> bool:
    """Whether gcc takes this value of -I for something other than a plain folder."""
    return folder == "-" or folder.startswith(("=", "$SYSROOT"))


def _without_trailing_slash(folder: str) -> str:
    """Return `folder` without a slash at its end. An empty name means the working folder."""
    if not folder:
        return "."
    return folder.rstrip("/") or folder
