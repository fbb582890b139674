"""In any git layout, a cell's copy of the source gives the version that the user's folder gives."""

import os
import shutil
import subprocess

import pytest
from support.files import write_files

from gpuwheel.hosts.local import LocalHost
from gpuwheel.sources.fetch import take_snapshot

FILES = {"pyproject.toml": "", "pkg/a.cu": "one", "other/b.txt": "one", ".gitignore": "*.log"}
# What setuptools-scm, versioneer, dunamai and CMake's GetGitRevisionDescription ask.
QUESTIONS = (
    "diff-index --name-only HEAD --",
    "status --porcelain",
    "describe --tags --long --dirty --always",
    "rev-parse --abbrev-ref HEAD",
    "rev-parse --show-prefix --is-shallow-repository",
    "rev-list --count HEAD",
    "ls-files",
)


class Layouts:
    """Each public method makes one layout below `user`, and returns the folder to build."""

    def __init__(self, user, git, commit):
        self._user, self._git, self._commit = user, git, commit
        self._origin = user / "origin"
        commit(self._origin, FILES)
        git(self._origin, "tag", "--annotate", "--message=release", "v2.3.4")
        commit(self._origin, {"pkg/a.cu": "two"})

    def _clone(self, *options):
        self._git(self._user, "clone", *options, self._origin.as_uri(), "clone")
        return self._user / "clone"

    def _add_submodule(self, parent, child, name):
        self._git(parent, "submodule", "add", child.as_uri(), name)
        self._git(parent, "submodule", "update", "--init", "--recursive")
        self._git(parent, "commit", "--message=submodule")

    def plain(self):
        return self._origin

    def with_a_submodule(self):
        self._commit(self._user / "headers", {"x.h": "", "__pycache__/tracked": ""})
        self._add_submodule(self._origin, self._user / "headers", "pkg/headers")
        return self._origin

    def submodule_with_a_submodule(self):
        self._commit(self._user / "outer", {"README": ""})
        self._add_submodule(self._user / "outer", self.with_a_submodule(), "lib")
        return self._user / "outer/lib"

    def dirty_submodule(self):
        return write_files(self.submodule_with_a_submodule(), {"pkg/headers/x.h": "edited"})

    def worktree(self):
        self._git(self._origin, "worktree", "add", "-b", "old", "../linked", "v2.3.4")
        return self._user / "linked"

    def worktree_with_a_submodule(self):
        self._git(self.with_a_submodule(), "worktree", "add", "--detach", "../linked")
        self._git(self._user / "linked", "submodule", "update", "--init")
        return self._user / "linked"

    def worktree_of_a_bare_repository(self):
        self._git(self._clone("--bare"), "worktree", "add", "../linked", "main")
        return self._user / "linked"

    def worktree_inside_the_main_one(self):
        self._git(self._origin, "worktree", "add", "inner", "v2.3.4")
        return self._origin

    def staged_in_a_worktree(self):
        self._git(write_files(self.worktree(), {"new": ""}), "add", "new")
        return self._user / "linked"

    def folder_of_a_monorepo(self):
        return write_files(self.with_a_submodule() / "pkg", {"ignored-from-above.log": ""})

    def folder_beside_a_submodule(self):
        return self.with_a_submodule() / "other"

    def folder_of_a_monorepo_that_is_dirty_elsewhere(self):
        (self._origin / "other/b.txt").unlink()
        return self._origin / "pkg"

    def ignored_folder_in_a_repository(self):
        return write_files(self._origin / "stray.log", {"setup.py": ""})

    def separate_git_dir(self):
        return self._clone(f"--separate-git-dir={self._user / 'store'}")

    def linked_git_dir(self):
        (self._origin / ".git").rename(self._user / "store")
        (self._origin / ".git").symlink_to("../store")
        return self._origin

    def absolute_core_worktree(self):
        self._git(self._origin, "config", "core.worktree", self._origin)
        return self._origin

    def relative_alternates(self):
        clone = self._clone(f"--reference={self._origin}")
        (clone / ".git/objects/info/alternates").write_text("../../../origin/.git/objects\n")
        return clone

    def shallow(self):
        return self._clone("--depth=1")

    def sparse_and_partial(self):
        self._git(self._origin, "config", "uploadpack.allowFilter", "true")
        clone = self._clone("--sparse", "--filter=blob:none")
        self._git(clone, "sparse-checkout", "set", "--sparse-index", "pkg")
        return clone

    def sparse_worktree(self):
        self._git(self.worktree(), "sparse-checkout", "set", "pkg")
        return self._user / "linked"

    def split_index(self):
        self._git(self.worktree(), "update-index", "--split-index")
        return self._user / "linked"

    def dirty_with_untracked_and_ignored_files(self):
        return write_files(self._origin, {"pkg/a.cu": "six", "untracked": "", "a.log": ""})

    def tracked_files_that_stay_behind(self):
        self._commit(self._origin, {"data/pyvenv.cfg": "", "data/\u00e4 b": "", ".tox/a": ""})
        return self._origin

    def byte_order_mark(self):
        self._commit(self._origin, {"pyproject.toml": b"\xef\xbb\xbf"})
        return self._origin

    def tracked_links(self):
        write_files(self._user, {"outside/c.h": ""})
        links = {"folder": "../outside", "file": "../outside/c.h", "broken": "../absent"}
        for name, target in (links | {"inner": "pkg/a.cu", "chain": "./inner"}).items():
            (self._origin / name).symlink_to(target)
        self._commit(self._origin, {})
        return self._origin


@pytest.fixture
def layouts(tmp_path, git, commit):
    return Layouts(tmp_path / "user", git, commit)


def cells_copy(tmp_path, folder, **options):
    options = {"subdirectory": "", "patches": (), "without": (), **options}
    snapshot = take_snapshot(LocalHost(), folder, tmp_path / "snapshot", **options)
    return snapshot.copy_to(tmp_path / "cell"), snapshot.commit


def state(folder):
    """Even `git ls-files` renews the mtime of a pack, when it expands a sparse index."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    times = {path: path.stat().st_mtime_ns for path in files if path.suffix != ".pack"}
    return times, {path: path.read_bytes() for path in files}


@pytest.mark.parametrize("layout", [name for name in vars(Layouts) if not name.startswith("_")])
def test_git_answers_in_the_copy_as_in_the_users_folder(tmp_path, layouts, git, layout):
    folder = getattr(layouts, layout)()
    git(folder, "status")
    expected = {question: git(folder, *question.split()) for question in QUESTIONS}
    before = state(tmp_path / "user")
    copy, commit = cells_copy(tmp_path, folder)
    assert {question: git(copy, *question.split()) for question in QUESTIONS} == expected
    assert commit == git(folder, "rev-parse", "HEAD")
    for repository in (tmp_path / "cell").rglob(".git"):
        assert git(repository.parent, "rev-parse", "--show-toplevel") == str(repository.parent)
        git(repository.parent, "tag", "made-by-a-build")
        git(repository.parent, "config", "made.by", "a build")
    assert state(tmp_path / "user") == before


def test_an_edit_that_keeps_size_and_mtime_is_still_dirty(tmp_path, layouts, git):
    file = layouts.plain() / "pkg/a.cu"
    os.utime(file, (1e9, 1e9))
    git(file.parent, "status")
    write_files(tmp_path, {"edited": "six"})
    os.utime(tmp_path / "edited", (1e9, 1e9))
    (tmp_path / "edited").replace(file)
    copy, _ = cells_copy(tmp_path, layouts.plain())
    assert git(copy, "describe", "--dirty").endswith("-dirty")


def test_a_repository_of_another_owner_gives_its_version(tmp_path, layouts, git, monkeypatch):
    folder = layouts.submodule_with_a_submodule()
    expected = git(folder, "describe", "--dirty"), git(folder, "rev-parse", "HEAD")
    with monkeypatch.context() as patch:
        patch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
        with pytest.raises(subprocess.CalledProcessError):
            git(folder, "status")
        copy, commit = cells_copy(tmp_path, folder)
    assert (git(copy, "describe", "--dirty"), commit) == expected


def test_a_download_that_is_unpacked_inside_a_repository_gets_none(tmp_path, layouts):
    copy, commit = cells_copy(tmp_path, layouts.plain() / "pkg", is_users_folder=False)
    assert (copy, commit, list(copy.rglob(".git"))) == (tmp_path / "cell", None, [])


def test_a_submodule_without_its_repository_is_plain_files(tmp_path, layouts):
    moved = shutil.copytree(layouts.submodule_with_a_submodule(), tmp_path / "moved")
    copy, commit = cells_copy(tmp_path, moved)
    assert (commit, list(copy.rglob(".git"))) == (None, [])
    assert (copy / "pkg/headers/x.h").is_file()
