"""A combined wheel loads the right build, however the project finds and loads its files."""

import hashlib
import zipfile

import pytest
from support.binaries import compiled
from support.combined import SUFFIX, Site, combined, extension
from support.files import write_files

TORCHES = {
    "cu128-torch2.8": ("2.8.0+cu128", "12.8"),
    "cu128-torch2.10": ("2.10.0+cu128", "12.8"),
    "cu130-torch2.11": ("2.11.0+cu130", "13.0"),
}
CALL = "library.which.restype = ctypes.c_char_p\nanswer = library.which().decode()\n"


def plain(build, function="which", *flags):
    return compiled(f'const char* {function}(void) {{ return "{build}"; }}', *flags)


def answers(tmp_path, files_of, code="import demo; print(demo.answer)", *, copies=0, **options):
    """What the code prints beside each torch."""
    wheel = combined(tmp_path / "wheelhouse", files_of, **options)
    with zipfile.ZipFile(wheel) as archive:
        digests = [hashlib.sha256(archive.read(name)).digest() for name in archive.namelist() if archive.read(name)]
    assert len(digests) == len(set(digests)) + copies
    site = Site(tmp_path / "site packages").install(wheel)
    return [site.torch(*torch).run(code) for torch in TORCHES.values()]


def module(build, name="_C"):
    return extension(name, f'"{build}"')


def needing(tmp_path, name, data):
    """The flags that link a library of the same folder."""
    folder = write_files(tmp_path / hashlib.sha256(data).hexdigest(), {name: data})
    return f"-L{folder}", "-Wl,--no-as-needed", f"-l:{name}", "-Wl,-rpath,$ORIGIN"


@pytest.mark.parametrize(
    "code",
    [
        "import demo.ops._C as C; print(C.which())",
        "import torch; from demo.ops import _C; print(_C.which())",
        "import importlib; print(importlib.import_module('demo.ops._C').which())",
    ],
)
def test_a_nested_extension_is_imported(tmp_path, code):
    def files(build):
        return {"demo/__init__.py": "", "demo/ops/__init__.py": "", f"demo/ops/_C{SUFFIX}": module(build)}

    assert answers(tmp_path, files, code) == list(TORCHES)


@pytest.mark.parametrize(
    ("path", "name", "others"),
    [
        ("fast", "fast", {}),
        ("fast", "fast", {"fast.pyi": "def which() -> str: ..."}),
        ("space/inner/fast", "space.inner.fast", {}),
        ("fast/__init__", "fast", {}),
    ],
)
def test_an_extension_outside_any_package_is_imported(tmp_path, path, name, others):
    code = f"from {name} import which; import {name} as m; assert m.__file__.endswith('{path}{SUFFIX}'); print(which())"
    assert answers(tmp_path, lambda build: {path + SUFFIX: module(build, "fast"), **others}, code) == list(TORCHES)
    site = tmp_path / "site packages"
    assert (site / "fast.pyi").exists() == (site / "fast" / "__init__.pyi").exists() == bool(others)


def test_threads_that_import_an_extension_at_once_all_get_its_functions(tmp_path):
    code = """if True:
        from concurrent.futures import ThreadPoolExecutor
        import sys, threading
        sys.setswitchinterval(1e-6)
        barrier = threading.Barrier(8)
        def work(_):
            barrier.wait()
            import fast
            return fast.which()
        print(*set(ThreadPoolExecutor(8).map(work, range(8))))
    """
    assert answers(tmp_path, lambda build: {f"fast{SUFFIX}": module(build, "fast")}, code) == list(TORCHES)


@pytest.mark.parametrize(
    "finding",
    [
        "(path,) = pathlib.Path(__file__).resolve().parent.parent.glob('lib/_C*.so')",
        "(path,) = glob.glob(os.path.dirname(__file__) + '/../**/*.so', recursive=True)",
        "path = importlib.util.find_spec('demo.lib._C').origin",
        "path = importlib.machinery.PathFinder().find_spec('_C', [os.path.dirname(__file__) + '/../lib']).origin",
        "path = importlib.resources.files('demo') / 'lib' / '_C.so'; assert path.is_file()",
    ],
)
@pytest.mark.parametrize("loading", ["torch.ops.load_library(path)", "ctypes.cdll.LoadLibrary(str(path))"])
def test_a_library_is_found_and_loaded_by_its_path(tmp_path, finding, loading):
    imports = "import ctypes, glob, importlib.machinery, importlib.resources, importlib.util, os, pathlib, torch"

    def files(build):
        return {
            "demo/__init__.py": '"""The docstring."""\nfrom __future__ import annotations\nfrom .ops.load import *',
            "demo/ops/load.py": f"{imports}\n{finding}\nlibrary = {loading}\n{CALL}",
            "demo/lib/_C.so": plain(build),
        }

    code = "import demo; assert demo.__doc__ == 'The docstring.'; print(demo.answer)"
    assert answers(tmp_path, files, code) == list(TORCHES)


@pytest.mark.parametrize(
    "finding", ["importlib.util.find_spec('fast').origin", "next(pathlib.Path(__file__).parents[1].glob('fast*.so'))"]
)
def test_a_package_loads_a_top_level_extension_as_a_library(tmp_path, finding):
    def files(build):
        binary = extension("fast", '""', declarations=f'const char* named(void) {{ return "{build}"; }}')
        start = f"import ctypes, importlib.util, pathlib\nlibrary = ctypes.CDLL({finding})\n"
        return {"demo/__init__.py": start + CALL.replace("which", "named"), f"fast{SUFFIX}": binary}

    assert answers(tmp_path, files) == list(TORCHES)


@pytest.mark.parametrize("folder", ["demo/", ""])
def test_an_extension_is_loaded_from_its_file(tmp_path, folder):
    start = """
        import importlib.util, pathlib
        path = min(pathlib.Path(__file__).parents[1].glob("*_C*.so"), default=None)
        spec = importlib.util.spec_from_file_location("_C", path or next(pathlib.Path(__file__).parent.glob("*.so")))
        answer = importlib.util.module_from_spec(spec).which()
    """
    found = answers(tmp_path, lambda build: {"demo/__init__.py": start, f"{folder}_C{SUFFIX}": module(build)})
    assert found == list(TORCHES)


@pytest.mark.parametrize(
    ("outer", "middle", "inner"),
    [
        ("build", "build", "build"),
        ("build", "same", "same"),
        ("same", "same", "build"),
        ("build", "same", "build"),
        ("cuda", "build", "cuda"),
        ("same", "cuda", "build"),
    ],
)
def test_libraries_find_each_other(tmp_path, outer, middle, inner):
    """Each of three libraries in a chain differs by build, by CUDA, or not at all. None has a SONAME."""

    def text(kind, build):
        return {"build": build, "cuda": build[:5], "same": "same"}[kind]

    def joining(function, own, other):
        return f"""
            #include <stdio.h>
            const char* {other}(void);
            const char* {function}(void) {{ static char all[99]; sprintf(all, "{own} %s", {other}()); return all; }}
        """

    def files(build):
        stubs = plain("", "inner"), plain("", "middle")
        second = compiled(joining("middle", text(middle, build), "inner"), *needing(tmp_path, "libinner.so", stubs[0]))
        flags = (*needing(tmp_path, "libmiddle.so", stubs[1]), "-Wl,-rpath,$ORIGIN/lib")
        first = extension("_C", "outer()", *flags, declarations=joining("outer", text(outer, build), "middle"))
        return {
            "demo/__init__.py": "from . import _C\nanswer = _C.which()",
            f"demo/_C{SUFFIX}": first,
            "demo/lib/libmiddle.so": second,
            "demo/lib/libinner.so": plain(text(inner, build), "inner"),
        }

    expected = [" ".join(text(kind, build) for kind in (outer, middle, inner)) for build in TORCHES]
    assert answers(tmp_path, files) == expected


def test_underlinked_library_gets_a_symbol_from_its_user(tmp_path):
    def files(build):
        inner = compiled(f'int from_user(void); const char* inner(void) {{ return from_user() ? "{build}" : ""; }}')
        declarations = "const char* inner(void); int from_user(void) { return 1; }"
        flags = needing(tmp_path, "libinner.so", plain("", "inner"))
        return {
            "demo/__init__.py": "from . import _C\nanswer = _C.which()",
            f"demo/_C{SUFFIX}": extension("_C", "inner()", *flags, declarations=declarations),
            "demo/libinner.so": inner,
        }

    # The library cannot be loaded before its user, so each build has a copy of the user beside it.
    assert answers(tmp_path, files, copies=2) == list(TORCHES)


def test_a_stored_library_finds_another_package(tmp_path):
    other = plain("of another package", "other")
    write_files(tmp_path / "site packages", {"other/lib/libother.so": other})

    def files(build):
        flags = (*needing(tmp_path, "libother.so", other), "-Wl,-rpath,$ORIGIN/../other/lib")
        binary = extension("_C", "other()", *flags, declarations=f'char own[] = "{build}"; const char* other(void);')
        return {"demo/__init__.py": "from . import _C\nanswer = _C.which()", f"demo/_C{SUFFIX}": binary}

    assert answers(tmp_path, files, requires=["other"]) == ["of another package"] * 3


def test_python_files_that_differ_are_chosen(tmp_path):
    def files(build):
        return {
            "demo/__init__.py": f'"""For {build}."""\nfrom __future__ import annotations\nfrom .version import BUILD\n',
            "demo/version.py": f"import os\nBUILD = {build!r}\nHERE = os.listdir(os.path.dirname(__file__))",
            "demo/data.txt": "the same",
        }

    code = "import demo; assert 'data.txt' in demo.version.HERE and demo.BUILD in demo.__doc__; print(demo.BUILD)"
    assert answers(tmp_path, files, code) == list(TORCHES)
    assert "BUILD = 'cu130-torch2.11'" in (tmp_path / "site packages" / "demo" / "version.pyi").read_text()


@pytest.mark.parametrize(
    "reading",
    [
        "open(os.path.join(os.path.dirname(__file__), 'build.json')).read()",
        "pathlib.Path(__file__).with_name('build.json').read_text()",
        "importlib.resources.files('demo').joinpath('build.json').read_bytes()",
        "pkgutil.get_data('demo', 'build.json')",
    ],
)
def test_data_files_that_differ_are_chosen(tmp_path, reading):
    start = f"import importlib.resources, json, os, pathlib, pkgutil\nanswer = json.loads({reading})"
    found = answers(tmp_path, lambda build: {"demo/__init__.py": start, "demo/build.json": f'"{build}"'})
    assert found == list(TORCHES)


def test_a_class_in_a_file_that_differs_keeps_its_source(tmp_path):
    code = "import inspect, demo; print(inspect.getsource(demo.Model).split()[-1])"
    found = answers(tmp_path, lambda build: {"demo/__init__.py": f"class Model: ...  # {build}\n"}, code)
    assert found == list(TORCHES)


@pytest.mark.parametrize("python", [10, 12])
def test_open_still_behaves_as_itself(tmp_path, python):
    wheel = combined(tmp_path, lambda build: {"demo/__init__.py": "", "demo/build.txt": build})
    code = """if True:
        import io, pathlib, pickle
        before = open
        import demo
        assert open is io.open and open.__qualname__ == "open"
        assert pickle.loads(pickle.dumps(open)) is open and pickle.loads(pickle.dumps(before)) is before
        print(pathlib.Path(demo.__file__).with_name("build.txt").read_text())
    """
    assert Site(tmp_path / "site").install(wheel).torch().run(code, python=python) == "cu128-torch2.8"


def test_a_module_of_other_builds_is_not_found(tmp_path):
    """torch-spline-conv takes its CUDA library if importlib finds one, and else the one for the CPU."""
    start = """
        import ctypes, importlib.machinery, os
        finder = importlib.machinery.PathFinder()
        specs = [finder.find_spec(name, [os.path.dirname(__file__)]) for name in ("_cuda", "_cpu")]
        library = ctypes.CDLL((specs[0] or specs[1]).origin)
        library.which.restype = ctypes.c_char_p
        answer = library.which().decode()
    """

    def files(build):
        on_gpu = {} if "cpu" in build else {"demo/_cuda.so": plain("cuda"), "demo/kernels.py": "ON_GPU = True"}
        return {"demo/__init__.py": start, "demo/_cpu.so": plain(f"cpu of {build}"), **on_gpu}

    site = Site(tmp_path / "site").install(combined(tmp_path, files, [("2.8", "cpu"), ("2.8", "cu128")]))
    code = "import demo, importlib.util; print(demo.answer, bool(importlib.util.find_spec('demo.kernels')))"
    assert site.torch("2.8.0+cu128", "12.8").run(code) == "cuda True"
    assert site.torch("2.8.0+cpu", None).run(code) == "cpu of cpu-torch2.8 False"


def test_two_combined_packages_work_together(tmp_path):
    site = Site(tmp_path / "site").torch("2.10.0+cu128")
    site.install(combined(tmp_path / "first", name="first")).install(combined(tmp_path / "second", name="second"))
    assert site.run("import first, second; print(first.which(), second.which())") == "cu128-torch2.10 cu128-torch2.10"


def test_pure_files_stay_in_place_and_nothing_runs_at_start(tmp_path):
    pure = {"demo/util.py": b"def f(): ...\n", "demo/_C.pyi": b"def which() -> str: ...\n", "demo/py.typed": b""}
    wheel = combined(tmp_path, lambda build: {"demo/__init__.py": "", f"demo/_C{SUFFIX}": module(build), **pure})
    with zipfile.ZipFile(wheel) as archive:
        assert {name: archive.read(name) for name in pure} == pure
        assert not [name for name in archive.namelist() if name.endswith(".pth")]


def test_the_loader_imports_neither_torch_nor_anything_slow(tmp_path):
    site = Site(tmp_path / "site").torch().install(combined(tmp_path))
    code = "import ctypes, importlib.machinery, sys; old = {*sys.modules}; import demo; print(*{*sys.modules} - old)"
    imported = {name.partition(".")[0] for name in site.run(code).split()}
    assert imported == {"demo", "_demo_builds"}
