from pathlib import Path

import pytest
from support.binaries import with_code
from support.publishing import record_run, wheel
from support.servers import serving

MARKUP = '</script><img src=x onerror="document.title=1">'


@pytest.mark.compiler
def test_a_visitor_picks_a_stack_and_copies_its_command(run, configure, page, tmp_path):
    configure('[[suites]]\nname = "kernels"\ncommand = "true"\nselect = { torch = "2.11" }')
    files = {"kernels.so": with_code("sm_80 sm_90 compute_90")}
    for version in ("1.0+cu126torch2.10", "1.0+cu126torch2.11", "1.0+cu128torch2.11", "1.1+cu128torch2.11"):
        for python in ("cp312", "cp313"):
            record_run(wheel("wheelhouse", version, tags=f"{python}-{python}-manylinux_2_28_x86_64", files=files))
    run("publish", "--index=site")
    run("publish", "--index=site", "--yank=1.1", f"--reason={MARKUP}")
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("request", lambda request: requests.append(request.url))

    def choose(*labels):
        for label in labels:
            page.locator("#choices").get_by_text(label, exact=True).click()
        return page.inner_text("#command")

    with serving(Path("site").absolute()) as server:
        page.goto(f"{server.url}/")
        command = f"pip install demo==1.0+cu128torch2.11 --extra-index-url {server.url}/cu128-torch2.11/"
        assert choose("3.12", "2.11", "CUDA 12.8") == command
        page.click("#copy")
        page.get_by_text("Copied").wait_for()
        assert page.evaluate("navigator.clipboard.readText()") == command
        page.screenshot(path=tmp_path / "front.png", full_page=True)
        shown = page.inner_text("#wheels")
        assert all(text in shown for text in (MARKUP, "sm_80 A100", "sm_120", "Passed kernels on NVIDIA H100"))
        assert ("sm_75" in shown, page.locator("img").count()) == (False, 0)

        # torch 2.10 has no wheel for CUDA 12.8 here, so that choice gives way.
        assert choose("2.10", "uv").startswith(f"uv pip install demo==1.0+cu126torch2.10 --index {server.url}/cu126-")
        assert "Untested" in page.inner_text("#wheels")
        assert page.request.get(page.locator("a.file").evaluate("link => link.href")).ok
    assert (errors, requests) == ([], [f"{server.url}/"])
