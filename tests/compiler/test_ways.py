"""A new way of reusing needs only its own class and a place in the list."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from support.files import write_files

from gpuwheel.compiler.graph.steps import WrongReuse
from gpuwheel.compiler.reuse import ways
from gpuwheel.compiler.reuse.fallback import compile_with_fallback, preprocess_with_stand_ins
from gpuwheel.compiler.reuse.protocol import Way

pytestmark = pytest.mark.compiler

BUILD = "g++ $PYINC -Iinclude -c k.cpp -o k.o; g++ k.o -o main; ./main"


@dataclass
class SmallerHeader(Way):
    """Compiles against another lib.h. It gives another answer, so a test can see which one was used."""

    folder: Path
    levels = ("python", "torch")

    def compile(self, unit, texts, proceed):
        def verify(compiled):
            if proceed(texts).files["unit.o"] != compiled.files["unit.o"]:
                raise WrongReuse(unit.source, "the smaller header changes it")

        substitute = preprocess_with_stand_ins(unit, texts, self.folder)
        return compile_with_fallback(
            unit, proceed, substitute=substitute, original=texts, failure_name="needs lib.h", verify=verify
        )


@pytest.fixture(autouse=True)
def _smaller_header(tmp_path, monkeypatch):
    folder = write_files(tmp_path / "smaller", {"lib.h": "const int common = 1;"})
    monkeypatch.setattr(ways, "WAYS", (*ways.WAYS, SmallerHeader(folder)))


def printing(name):
    source = f'#include <Python.h>\n#include <lib.h>\nint main() {{ printf("%d", {name}); }}'
    return {"k.cpp": source, "include/lib.h": "const int common = 2, rare = 3;"}


def test_it_is_used_together_with_the_stand_ins_for_python(harness):
    assert harness.run(printing("common"), BUILD).output == "1"
    second = harness.run(printing("common"), BUILD, python="3.13")
    assert (second.output, second.ran) == ("1", [])


def test_it_is_used_only_at_its_levels(harness):
    harness.run(printing("common"), BUILD)
    assert harness.run(printing("common"), BUILD, reuse="exact").output == "2"


def test_it_falls_back_to_what_the_earlier_ways_chose(harness):
    assert harness.run(printing("rare"), BUILD).output == "3"
    second = harness.run(printing("rare"), BUILD, python="3.13")
    assert (second.output, second.ran) == ("3", [])


def test_verifying_checks_it(harness):
    output = harness.run(printing("common"), BUILD, mode="verify", status=1).output
    assert "k.cpp: the smaller header changes it" in output
