import shutil

import pytest
from support.files import write_files

from gpuwheel.core.errors import UsageError
from gpuwheel.core.tree import refresh_copy
from gpuwheel.hosts.local import LocalHost
from gpuwheel.sources.fetch import take_snapshot


def state(folder):
    return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


@pytest.fixture
def snapshot(tmp_path):
    def snapshot(root, subdirectory="", patches=(), without=()):
        target = tmp_path / "copy"
        return take_snapshot(LocalHost(), root, target, subdirectory=subdirectory, patches=patches, without=without)

    return snapshot


@pytest.fixture
def patch(tmp_path):
    def patch(old, new):
        (tmp_path / f"{new}.patch").write_text(f"--- a/pkg/a\n+++ b/pkg/a\n@@ -1 +1 @@\n-{old}\n+{new}\n")
        return tmp_path / f"{new}.patch"

    return patch


@pytest.mark.parametrize("repository", ["project", ".", None], ids=["its own", "around the copy", "none"])
def test_patches_apply_in_order_to_the_copy_alone(tmp_path, snapshot, patch, commit, repository):
    root = write_files(tmp_path / "project", {"pkg/a": "one\n"})
    head = repository and commit(tmp_path / repository, {})
    before = state(root)
    taken = snapshot(root, "pkg", [patch("one", "two"), patch("two", "three")])
    assert (taken.folder / "a").read_text() == "three\n"
    assert state(root) == before
    assert not head or taken.commit == head


def test_a_patch_that_does_not_fit_is_named(tmp_path, snapshot, patch):
    with pytest.raises(UsageError, match=r"applying two\.patch failed: .*pkg/a"):
        snapshot(write_files(tmp_path / "project", {"pkg/a": "other\n"}), patches=[patch("one", "two")])


def test_writing_anywhere_in_the_copy_leaves_the_users_files_alone(tmp_path, snapshot):
    user = write_files(tmp_path / "user", {"project/a": "mine", "beside/b": "mine"})
    root = user / "project"
    links = {"absolute": root / "a", "file": "../beside/b", "folder": "../beside", "up": "..", "broken": "../absent"}
    for name, target in (links | {"loop": "loop"}).items():
        (root / name).symlink_to(target)
    (root / "a").chmod(0o444)
    before = state(user)
    copy = snapshot(root).root
    for name in ("a", "absolute", "file", "folder/b", "broken"):
        (copy / name).write_text("changed")
    assert state(user) == before


def test_git_in_the_copy_of_a_worktree_leaves_the_users_repository_alone(tmp_path, snapshot, git, commit):
    head = commit(tmp_path / "user/main", {"a": "1"})
    git(tmp_path / "user/main", "worktree", "add", "../linked")
    before = state(tmp_path / "user")
    taken = snapshot(tmp_path / "user/linked")
    assert (taken.commit, git(taken.root, "status", "--short")) == (head, "")
    git(taken.root, "tag", "made-by-a-build")
    assert state(tmp_path / "user") == before


def test_an_sdist_inside_a_repository_does_not_take_its_commit(tmp_path, snapshot, commit):
    commit(tmp_path / "outer", {"demo/PKG-INFO": ""})
    assert snapshot(tmp_path / "outer/demo").commit is None


def test_environments_and_old_builds_stay_behind(tmp_path, snapshot):
    kept = {"setup.py", "tools/build/script.py", "native/CMakeLists.txt", "native/CMakeCache.txt"}
    left = {"env/pyvenv.cfg", "build/lib.linux/a.so", "out/CMakeCache.txt", "a/__pycache__/a.pyc", "wheelhouse/a.whl"}
    root = write_files(tmp_path / "project", dict.fromkeys(kept | left, ""))
    assert files_in(snapshot(root, without={root / "wheelhouse"}).root) == kept


def test_a_refreshed_copy_follows_the_source_and_keeps_what_was_made_in_it(tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    write_files(source, {"edited": "1", "removed": "", "was-folder/a": "", "was-file": "", "real/a": ""})
    (source / "was-link").symlink_to("real")
    refresh_copy(source, copy, tmp_path / "manifest")
    write_files(copy, {"made.o": ""})
    shutil.rmtree(source)
    write_files(source, {"edited": "2", "was-folder": "", "was-file/a": "", "was-link/b": ""})
    refresh_copy(source, copy, tmp_path / "manifest")
    assert files_in(copy) == {"edited", "was-folder", "was-file/a", "was-link/b", "made.o"}
    assert (copy / "edited").read_text() == "2"
