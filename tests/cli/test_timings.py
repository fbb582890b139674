"""The figures of `--timings` and `--json`, and the page in a real browser."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.projects import tiny

from gpuwheel.core.events import CommandRan, HeadersTrimmed, StepFinished
from gpuwheel.pipeline.timings.figures import Share, Trimming
from gpuwheel.pipeline.timings.log import TimingLog
from gpuwheel.pipeline.timings.page import write_page

CELL = "cp312-cu130-linux_x86_64"
MARKUP = "<!--<script></script><img src=x onerror=alert(1)>&amp;{{ 7 }}.cu"
MIB = 1 << 20
EVENTS = [
    CommandRan("one", "a.cu", "cicc compute_90a", 100, 5, 4, 300 * MIB, 500 * MIB, True),
    CommandRan("one", "a.cu", "ptxas sm_90a", 105, 2, 2, 100 * MIB, 300 * MIB, True),
    CommandRan("one", MARKUP, "clang gfx942", 100, 9, 8, 200 * MIB, 500 * MIB, False),
    StepFinished("one", "a.cu", "cicc compute_90a", False, "", 4),
    StepFinished("two", "a.cu", "cicc compute_90a", True, "", 4),
    HeadersTrimmed("one", "a.cu", 1500, 1200, 40 * MIB, 30 * MIB, ""),
    HeadersTrimmed("one", MARKUP, 1500, 0, 40 * MIB, 0, ""),
]


def timings_of(events, *, reuse_saves=True):
    log = TimingLog(lambda _: None, 100, keeps_steps=True, reuse_saves=reuse_saves)
    for event in events:
        log(event)
    return log.finish()


def test_steps_add_up_by_file_architecture_and_cell():
    timings = timings_of(EVENTS)
    assert (timings.cpu_seconds, timings.saved_cpu_seconds, timings.peak_memory) == (14, 4, 500 * MIB)
    assert timings.files == [Share(MARKUP, 8, 0, 200 * MIB), Share("a.cu", 6, 4, 300 * MIB)]
    assert timings.archs == [Share("gfx942", 8, 0, 200 * MIB), Share("90a", 6, 4, 300 * MIB)]
    assert timings.cells == [Share("one", 14, 0, 300 * MIB), Share("two", 0, 4, 0)]
    assert timings.trimmed == Trimming(2, 1, 3000, 1200, 80 * MIB, 30 * MIB)


def test_reuse_saves_nothing_when_it_is_verified():
    assert timings_of(EVENTS, reuse_saves=False).saved_cpu_seconds == 0


def test_the_page_needs_nothing_else_and_keeps_names_as_text(page, tmp_path):
    path = tmp_path / "timings.html"
    write_page(path, MARKUP, replace(timings_of(EVENTS), seconds=10), {"one": "failed", "two": "built"})
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert page.inner_text("h1") == f"Build timings: {MARKUP}"
    assert page.locator("#files tbody th").all_inner_texts() == [MARKUP, "a.cu"]
    assert "30 MiB" in page.inner_text("#trimmed")

    page.wait_for_function("() => document.getElementById('steps').style.height")
    width = page.locator("#steps").bounding_box()["width"]
    page.hover("#steps", position={"x": width * 0.6, "y": 30})
    assert page.inner_text("#detail") == "a.cu: ptxas sm_90a, 2s from 5s, 2s of CPU, 100 MiB, one"
    page.hover("#steps", position={"x": width * 0.6, "y": 52})
    assert page.inner_text("#detail").startswith(f"{MARKUP}: clang gfx942")
    assert (errors, requests, page.locator("img").count()) == ([], [path.as_uri()], 0)


@pytest.mark.compiler
def test_a_build_that_fails_still_has_its_page_and_the_next_one_shows_what_reuse_saved(gpuwheel):
    source = tiny(gpuwheel.folder / "source", files={"module.cpp": "int broken = nothing;"})
    first = gpuwheel("build", source, "--timings", "--json", status=1).json["timings"]
    assert "1 cell: 1 failed" in Path(first["page"]).read_text(encoding="utf-8")
    failed = {step["source"] for step in first["steps"] if not step["succeeded"]}
    assert failed == {"module.cpp"}
    assert [share["name"] for share in first["archs"]] == ["90"]
    assert first["peak_memory"] > 10 * MIB

    second = gpuwheel("build", tiny(source), "--json").json["timings"]
    assert (second["page"], second["steps"]) == (None, [])
    kernel = [step for step in first["steps"] if step["source"] == "kernel.cu" and step["step"] != "preprocess"]
    assert second["saved_cpu_seconds"] == pytest.approx(sum(step["cpu_seconds"] for step in kernel), abs=0.01)
    assert [(share["name"], share["cpu_seconds"]) for share in second["cells"]] == [(CELL, second["cpu_seconds"])]
    assert sum(stage["seconds"] for stage in second["stages"]) == pytest.approx(second["seconds"], abs=1)
