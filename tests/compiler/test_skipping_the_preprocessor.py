"""The preprocessor is skipped when nothing has changed, and only then."""

import os
import time
from types import SimpleNamespace

import pytest
from support.files import write_files

from gpuwheel.compiler.preprocess.disk import FileCache, is_older
from gpuwheel.compiler.preprocess.include_manifest import IncludeSearch, ManifestRecorder

SECOND = 1_000_000_000
MAIN = '\n#include <stdio.h>\nint main() { printf("%s ", V); }'
# A shell function that compiles k.cpp once its files are old enough to be trusted, and prints its V.
SHOW = 'show() { sleep 0.2; g++ "$@" -c -o ../k.o; g++ ../k.o -o ../k; ../k; }; cd p\n'


WRAPPER = (
    "#ifdef __has_include\n#define FMT_HAS_INCLUDE(x) __has_include(x)\n#else\n#define FMT_HAS_INCLUDE(x) 0\n#endif\n"
)


def version(number):
    return f'#undef V\n#define V "{number}"\n'


def in_p(files):
    return {f"p/{name}": text for name, text in files.items()}


@pytest.mark.compiler
@pytest.mark.parametrize(("tool", "source"), [("g++", "k.cpp"), ("nvcc", "k.cu")])
def test_another_folder_and_another_python_need_no_preprocessing(harness, tool, source):
    files = {
        source: '#include <vector>\n#include "a.h"\n#include NAME',
        "inc/a.h": "",
        "inc/b.h": "",
        "inc/c.h": WRAPPER,
    }
    script = f'sleep 0.2; {tool} $PYINC -I$PWD/inc -Imissing -include $PWD/inc/c.h "-DNAME=<b.h>" -c $PWD/{source}'
    assert harness.run(files, script).preprocessed > 0
    assert harness.run(files, script, python="3.13").preprocessed == 0


@pytest.mark.compiler
def test_nor_does_a_build_whose_working_folder_is_being_written_to(harness):
    """nvcc has gcc look there first for cuda_runtime.h."""
    script = "mkdir build; cd build; sleep 0.2; touch other.o; nvcc -c ../k.cu"
    assert [harness.run({"k.cu": ""}, script).preprocessed for _ in range(2)] == [2, 0]


TWIN = "#pragma once\n" + version(1)
TWINS = {"a/x.h": TWIN, "b/x.h": TWIN, "k.cpp": f'#include "a/x.h"\n{version(0)}#include "b/x.h"{MAIN}'}
VERSIONS = {"v1/x.h": version(1), "v2/x.h": version(2), "k.cpp": f"#include <x.h>{MAIN}"}
# The files, the commands, and what they print.
CHANGES = {
    "a system folder is relinked": (
        VERSIONS,
        "for v in 1 2; do ln -sfn v$v current; show -isystem $PWD/current k.cpp; done",
        "1 2 ",
    ),
    "a system header is relinked": (
        VERSIONS,
        "mkdir links; for v in 1 2; do ln -sf ../v$v/x.h links/x.h; show -isystem $PWD/links k.cpp; done",
        "1 2 ",
    ),
    "a relinked header is the same, but has other neighbours": (
        VERSIONS | {"v1/y.h": '#include "x.h"', "v2/y.h": '#include "x.h"', "k.cpp": f"#include <y.h>{MAIN}"},
        "mkdir links; for v in 1 2; do ln -sf ../v$v/y.h links/y.h; show -isystem $PWD/links k.cpp; done",
        "1 2 ",
    ),
    "a folder becomes the same as a system folder, and so comes later": (
        VERSIONS | {"copy/x.h": version(1)},
        "for to in copy v1; do ln -sfn $to sys; show -Iv1 -Iv2 -isystem sys k.cpp; done",
        "1 2 ",
    ),
    "a twin is edited": (TWINS, "touch -r a/x.h b/x.h; show k.cpp; sed -i s/1/2/ b/x.h; show k.cpp", "0 2 "),
    "a twin is only touched": (
        TWINS,
        "touch -r a/x.h b/x.h; show k.cpp; touch -d 2001-01-01 b/x.h; show k.cpp",
        "0 1 ",
    ),
    "a header becomes a twin": (
        TWINS,
        "touch -d 2001-01-01 b/x.h; show k.cpp; touch -r a/x.h b/x.h; show k.cpp",
        "1 0 ",
    ),
    "a precompiled header appears, and changes": (
        {"x.h": version(0), "k.cpp": f'#include "x.h"{MAIN}', "v1.h": version(1), "v2.h": version(2)},
        "show k.cpp; for v in 1 2; do g++ v$v.h -o x.h.gch; show k.cpp; done",
        "0 1 2 ",
    ),
    "a folder of precompiled headers appears": (
        {"x.h": version(0), "k.cpp": f'#include "x.h"{MAIN}', "v1.h": version(1)},
        "show k.cpp; mkdir x.h.gch; g++ v1.h -o x.h.gch/one; show k.cpp",
        "0 1 ",
    ),
    "a header appears whose name is the parameter of a macro": (
        {"k.cpp": f"#define HAVE(name) __has_include(<name.h>)\n{version(1)}#if HAVE(x)\n{version(2)}#endif{MAIN}"},
        "show -I. k.cpp; touch x.h; show -I. k.cpp",
        "1 2 ",
    ),
    "a header appears that a wrapper asks for": (
        {"k.cpp": f"{WRAPPER}{version(1)}#if FMT_HAS_INCLUDE(<x.h>)\n{version(2)}#endif{MAIN}"},
        "show -I. k.cpp; touch x.h; show -I. k.cpp",
        "1 2 ",
    ),
    "the time of the file is quoted again": (
        {"k.cpp": f"#define TEXT(x) #x\n#define QUOTE(x) TEXT(x)\n#define V (QUOTE(__TIMESTAMP__) + 21){MAIN}"},
        "for year in 2001 2002; do touch -d $year-06-01 k.cpp; show k.cpp; done",
        '2001" 2002" ',
    ),
    "a forced header appears in the working folder": (
        VERSIONS | {"k.cpp": MAIN},
        "show -Iv1 -include x.h k.cpp; cp v2/x.h .; show -Iv1 -include x.h k.cpp",
        "1 2 ",
    ),
    "two sources differ only in the name of a Python": (
        {"cp312.cpp": version(1) + MAIN, "cp313.cpp": version(2) + MAIN},
        "show $PWD/cp312.cpp; show $PWD/cp313.cpp",
        "1 2 ",
    ),
    "one source is spelt in two ways": (
        {"k.cpp": f"#define V __FILE__{MAIN}"},
        "show $PWD/k.cpp; show $PWD/./k.cpp",
        "/gpuwheel/src/p/k.cpp /gpuwheel/src/p/./k.cpp ",
    ),
    "the time of the file is asked for through a definition": (
        {"k.cpp": f"#define V (STAMP + 20){MAIN}"},
        "for year in 2001 2002; do touch -d $year-06-01 k.cpp; show -DSTAMP=__TIMESTAMP__ k.cpp; done",
        "2001 2002 ",
    ),
    "the assembler reads a file by its whole path": (
        {"k.cpp": 'asm(".data; V: .INC" "BIN \\"" DATA "\\"; .byte 0; .text");\nextern char V[];' + MAIN},
        'for v in 1 2; do printf $v >data; show -DDATA=\\"$PWD/data\\" k.cpp; done',
        "1 2 ",
    ),
}


@pytest.mark.compiler
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_leaves_every_file_that_was_read_alone(harness, change):
    files, script, printed = CHANGES[change]
    assert harness.run(in_p(files), SHOW + script).output == printed


def manifest_after(folder, meanwhile):
    """The manifest of a run that read k.c and found/x.h, asked for maybe.h, and during which something happened."""
    files = {"p/k.c": '#if __has_include("maybe.h")', "p/v1/x.h": "1", "p/v2/x.h": "2", "spare/maybe.h": ""}
    root = write_files(folder, files | {"p/probed/maybe.h": "", "other/v1/x.h": "2"}) / "p"
    (root / "found").symlink_to("v1")
    time.sleep(0.15)
    folders = [".", "found", "probed", "missing"]
    recorder = ManifestRecorder(IncludeSearch(root, folders, [], folders), FileCache())
    assert os.system(f"cd {root} && {meanwhile}") == 0
    return recorder.manifest(["k.c", "found/x.h"], {"k.c"}, {"x.h"}, [])


@pytest.mark.parametrize("meanwhile", ["true", "touch ../elsewhere v2/unrelated.h"])
def test_a_quiet_run_leaves_a_manifest(tmp_path, meanwhile):
    assert manifest_after(tmp_path, meanwhile) is not None


@pytest.mark.parametrize(
    "meanwhile",
    [
        "cp -p v2/x.h v1/x.h",
        "mv ../spare/maybe.h v1",
        "rm probed/maybe.h",
        "mv ../spare missing",
        "mv probed ../gone",
        "ln -sfn v2 found",
        "touch v1/maybe.h; rm v1/maybe.h",
        "mv v1 ../gone; mv ../other/v1 .",
        "cd ..; mv p gone; cp -a gone p",
    ],
)
def test_a_change_during_the_run_leaves_none(tmp_path, meanwhile):
    assert manifest_after(tmp_path, meanwhile) is None


@pytest.mark.parametrize(
    ("changed", "is_trusted"),
    [(99.7, True), (99.95, False), (100.5, False), (99, False), (98, False), (97, True)],
)
def test_a_time_in_whole_seconds_may_have_been_rounded_down(changed, is_trusted):
    assert is_older(SimpleNamespace(st_ctime_ns=int(changed * SECOND)), 100 * SECOND) == is_trusted


def test_a_young_file_is_read_again_although_its_times_are_the_same(tmp_path, monkeypatch):
    """As on a file system that keeps whole seconds."""
    path = tmp_path / "conftest.c"
    path.write_text("1")
    status, files = path.stat(), FileCache()
    with monkeypatch.context() as patched:
        patched.setattr(os, "fstat", lambda _: status)
        patched.setattr(time, "time_ns", lambda: status.st_ctime_ns + 1)
        before = files.digest(str(path), status)
        path.write_text("2")
        assert files.digest(str(path), status) != before
