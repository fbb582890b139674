"""Combined wheels, installed and in an index. The real pip and uv run the advised commands."""

import json
import shutil

import pytest
from support import combined
from support.binaries import library
from support.combined import BUILDS, SUFFIX, combine_folder, labelled, torch_files
from support.environments import NEW_ABI, OLD_ABI, STRICT, SWALLOWS, TAGS, extension, named
from support.files import write_files, write_wheel
from support.servers import serving

from gpuwheel.core.arch import Targets

pytestmark = [pytest.mark.compiler, pytest.mark.usefixtures("in_process")]

NAME = f"demo-1.0-{TAGS}.whl"
STORED = "_demo_builds/{}/demo/_C.so"
TORCHES = {"2.8.0": "12.8", "2.9.0": "12.8", "2.10.0": "12.8", "2.11.0": "13.0"}
CODE = {"2.8": "sm_80", "2.10": "sm_80 sm_90", "2.11": "sm_90"}


def symbol_of(torch):
    return "_ZN3c106only{}Ev".format(torch.split(".")[1].zfill(2))


def torch_wheel(version, cuda, abi=NEW_ABI):
    """The files of a torch with a symbol that no other minor version has."""
    label = "cu" + cuda.replace(".", "") if cuda else "cpu"
    files = torch_files(version if "+" in version else f"{version}+{label}", cuda, cxx11_abi=abi == NEW_ABI)
    files["torch/__init__.py"] += '    ctypes.CDLL(os.path.dirname(__file__) + "/lib/libc10.so")\n'
    files["torch/lib/libc10.so"] = library(exports=(abi, symbol_of(version)), flags=("-Wl,-soname,libc10.so",))
    return files


@pytest.fixture
def offer(shop, tmp_path):
    """Offers the torches, and returns a function that offers a combined wheel and returns that."""
    for version, cuda in TORCHES.items():
        shop.offer("torch", version, torch_wheel(version, cuda))

    def offer_combined(start=STRICT, *, needs_npp=False, imports=()):
        for torch, accelerator in BUILDS:
            requires, options = [f"torch=={torch}.*"], {}
            if needs_npp and accelerator == "cu128":
                requires.append("nvidia-npp-cu12>=12.3")
                options = {"needed": ("libc10.so", "libnppc.so.12"), "rpath": "$ORIGIN/../nvidia/npp/lib"}
            binary = extension(NEW_ABI, symbol_of(torch), *imports, code=CODE[torch], **options)
            files = {"demo/__init__.py": start, "demo/_C.so": binary}
            targets = Targets.parse(CODE[torch])
            labelled(tmp_path / "wheelhouse", torch, accelerator, files, requires=requires, targets=targets)
        return shutil.copy(combine_folder(tmp_path / "wheelhouse"), shop.folder)

    return offer_combined


def offer_npp(shop):
    shop.offer("nvidia_npp_cu12", "12.3", {"nvidia/npp/lib/libnppc.so.12": named("libnppc.so.12")})


def titles(found):
    return [fix["title"] for fix in found["fixes"]]


def test_only_the_chosen_build_is_examined_and_it_is_named(offer, shop, doctor_env):
    offer()
    shop.install("torch==2.10.0", "demo")
    report = doctor_env.doctor("--gpu=A100", "--json", status=0).json
    assert report["findings"] == []
    assert [(each["name"], each["build"], each["unjudged"]) for each in report["packages"]] == [
        ("torch", None, None),
        ("demo", "cu128-torch2.10", None),
    ]
    assert "demo 1.0 takes its build cu128-torch2.10" in doctor_env.doctor("demo", status=0).stdout


def test_modules_are_imported_at_their_usual_names(doctor_env, tmp_path):
    """The distribution has another name than its package, and one extension lies outside any package."""

    def files_of(build):
        return {
            "inner/__init__.py": "import outer\nraise RuntimeError(outer.which())",
            f"inner/_C{SUFFIX}": combined.extension("_C", f'"{build}"'),
            f"outer{SUFFIX}": combined.extension("outer", f'"{build}"'),
        }

    doctor_env.install("torch", "2.8.0", torch_wheel("2.8.0", "12.8"))
    combined.Site(doctor_env.site).install(combined.combined(tmp_path / "wheelhouse", files_of))
    assert "> RuntimeError: cu128-torch2.8\n" in doctor_env.finding()["message"]


@pytest.mark.slow
def test_a_torch_that_the_wheel_lacks(offer, any_shop, doctor_env):
    offer()
    any_shop.install("demo", "--no-deps torch==2.9.0")
    found = doctor_env.finding()
    assert (found["kind"], found["message"].split("\n")) == (
        "no-build",
        [
            "demo 1.0 has no build for your torch 2.9.0+cu128, which is for CUDA 12.8",
            "It has builds for:",
            "  torch>=2.8.0,<2.9 for CUDA 12.8",
            "  torch>=2.10.0,<2.11 for CUDA 12.8",
            "  torch>=2.11.0,<2.12 for CUDA 13.0",
        ],
    )
    assert titles(found) == [
        "Install the torch for its build cu128-torch2.10",
        "Try a newer release",
        "Build it for this environment",
    ]
    any_shop.mend(found, "import torch, demo")

    any_shop.install("--no-deps torch==2.9.0")
    any_shop.offer("demo", "1.1", {"demo/__init__.py": ""}, ["torch==2.9.*"])
    any_shop.mend(found, "import torch, demo; assert torch.__version__ == '2.9.0+cu128'", choice=1)


@pytest.mark.parametrize(
    ("torch", "has"),
    [(("2.11.0", "12.8"), "CUDA 12.8"), (("2.11.0", None), "the CPU"), (("2.11.0", "13.0", OLD_ABI), "old C++ ABI")],
)
def test_the_right_version_of_torch_in_another_build(offer, shop, doctor_env, torch, has):
    offer()
    doctor_env.install("torch", "2.11.0", torch_wheel(*torch))
    shop.install("demo")
    found = doctor_env.finding()
    assert found["message"].split("\n")[0].endswith(has)
    choice = titles(found).index("Install the torch for its build cu130-torch2.11")
    shop.mend(found, "import torch, demo", choice)


def test_the_advised_torch_suits_the_machine_and_the_other_packages(offer, shop, doctor_env):
    offer()
    doctor_env.install("torch", "2.11.0", torch_wheel("2.11.0", "12.8"))
    shop.install("demo")
    assert doctor_env.finding("--driver=570")["commands"][0].endswith(" torch==2.10.0")
    assert titles(doctor_env.finding("--gpu=T4")) == ["Try a newer release", "Build it for this environment"]
    doctor_env.install("vision", "1", {"vision.py": "import demo"}, ["torch<2.10"])
    found = doctor_env.finding("vision")  # It fails in another package's loader.
    assert (found["kind"], found["commands"][0]) == ("no-build", "uv pip install --python PY torch==2.8.0")
    assert doctor_env.finding("--gpu=H100")["fixes"][0]["note"] == "But vision 1 requires torch<2.10."


def test_no_torch_and_a_vendors_torch(offer, shop, doctor_env):
    offer()
    shop.install("--no-deps demo")
    found = doctor_env.finding()
    assert (found["kind"], len(found["fixes"])) == ("no-torch", 1)
    shop.mend(found, "import torch, demo")
    shop.uninstall("torch")
    doctor_env.install("torch", "2.8.0a0+nv25.6", torch_wheel("2.8.0a0+nv25.6", "12.9"))
    assert titles(doctor_env.finding())[0] == "Build it for this environment"


def test_a_library_of_the_builds_extra_even_if_the_package_hides_that(offer, any_shop, doctor_env, tmp_path):
    wheel = offer(SWALLOWS, needs_npp=True)
    offer_npp(any_shop)
    any_shop.install("torch==2.8.0", shutil.move(wheel, tmp_path))  # No index has the wheel.
    found = doctor_env.finding()
    assert found["kind"] == "missing-extra"
    assert "requires nvidia-npp-cu12>=12.3, which only demo[cu12] installs" in found["message"]
    any_shop.mend(found, f"import torch, demo; __file__ = demo.__file__\n{STRICT}")
    assert any_shop.findings() == []


@pytest.mark.slow
def test_the_advised_torch_comes_with_the_extra_of_its_build(offer, shop, doctor_env):
    offer(needs_npp=True)
    offer_npp(shop)
    shop.install("demo", "torch==2.9.0")
    shop.mend(doctor_env.finding(), "import torch, demo")


def test_a_stored_file_matters_only_in_the_chosen_build(offer, shop, doctor_env):
    offer()
    shop.install("demo")
    (doctor_env.site / STORED.format("cu128-torch2.8")).unlink()
    found = doctor_env.finding(status=0)
    assert found["message"].endswith("That matters only beside another torch, which would get another build")

    chosen = STORED.format("cu130-torch2.11")
    for file, contents, state in (
        (chosen, None, "missing"),
        (chosen, (doctor_env.site / chosen).read_bytes()[:999], "cut short"),
        ("_demo_builds/__init__.py", None, "missing"),
    ):
        (doctor_env.site / file).unlink()
        if contents:
            (doctor_env.site / file).write_bytes(contents)
        found = doctor_env.finding()
        assert (found["kind"], f"{state}: {file}" in found["message"]) == ("damaged", True)
        shop.mend(found, "import torch, demo")


def test_a_lost_file_of_another_build_is_not_blamed_for_a_failure(offer, shop, doctor_env):
    offer(imports=("forgotten",))
    shop.install("demo")
    (doctor_env.site / STORED.format("cu128-torch2.8")).unlink()
    findings = doctor_env.doctor("--json").json["findings"]
    assert [(each["kind"], each["severity"]) for each in findings] == [
        ("import-error", "error"),
        ("damaged", "warning"),
    ]


def test_the_loaders_table_is_not_taken_for_a_skip(offer, shop, doctor_env):
    offer("", imports=(symbol_of("2.99"),))
    shop.install("demo")
    assert doctor_env.finding()["kind"] == "other-torch"


def test_a_list_of_builds_that_cannot_be_read(offer, shop, doctor_env):
    offer()
    shop.install("demo")
    file = doctor_env.site / "demo-1.0.dist-info/gpuwheel-builds.json"
    text = json.dumps(json.loads(file.read_text()) | {"format": 2})
    file.unlink()
    file.write_text(text)
    report = doctor_env.doctor("--json", status=0).json
    assert (report["findings"], report["packages"][1]["unjudged"]) == ([], "demo 1.0 was combined by a newer gpuwheel")


def test_gpu_findings_go_by_the_chosen_build(offer, shop, doctor_env):
    offer()
    shop.install("torch==2.8.0", "demo")
    found = doctor_env.finding("--gpu=H100")
    assert found["message"] == "nothing in demo 1.0 runs on sm_90 (H100); it has sm_80"
    shop.run(found["fixes"][1]["command"])
    assert shop.findings("--gpu=H100") == []


def best(doctor_env, index, *flags, status=0):
    (found,) = doctor_env.doctor("demo", "--index", index, *flags, "--json", status=status).json["wheels"]
    return found


@pytest.mark.parametrize(
    "kind", ["folder", "page", "catalogue", pytest.param("catalogue without ranges", marks=pytest.mark.slow)]
)
def test_a_candidate_is_judged_by_the_build_that_it_would_take(offer, shop, doctor_env, gpuwheel, tmp_path, kind):
    site = write_files(tmp_path / "site", {"demo/index.html": f'<a href="../{NAME}">{NAME}</a>'})
    shutil.move(offer(needs_npp=True), site)
    offer_npp(shop)
    if kind.startswith("catalogue"):
        site = tmp_path / "published"
        gpuwheel("publish", tmp_path / "wheelhouse", "--index", site)
        gpuwheel("publish", "--index", site, "--yank=*torch2*")
    with serving(site, ranges=kind != "catalogue without ranges") as server:
        index = site if kind == "folder" else server.url
        assert best(doctor_env, index)["build"] == "cu130-torch2.11"  # An installer would bring the newest torch.
        doctor_env.install("torch", "2.11.0", torch_wheel("2.11.0", "12.8"))
        assert best(doctor_env, index, status=1)["misfits"] == {"without a build for your torch": 1}
        shop.install("torch==2.8.0")
        assert best(doctor_env, index, "--gpu=H100", status=1)["misfits"] == {"without code for sm_90 (H100)": 1}
        found = best(doctor_env, index, "--gpu=A100")
        assert (found["wheel"], found["build"], found["unknown"]) == (NAME, "cu128-torch2.8", [])
        shop.run(f"UV_OFFLINE=0 {found['commands']['uv']} --no-index")
    assert shop.works("import torch, demo")


def test_a_combined_wheel_is_not_taken_for_a_failing_one_of_its_version(offer, shop, doctor_env, tmp_path):
    wheel = offer(imports=("forgotten",))
    plain = write_wheel(tmp_path / "plain", NAME, {"demo/__init__.py": STRICT, "demo/_C.so": extension(OLD_ABI)})
    shop.install("torch", plain)
    found = best(doctor_env, wheel, status=1)
    assert found["build"] == "cu130-torch2.11"
    shop.run(found["commands"]["uv"])
    assert best(doctor_env, wheel, status=1)["misfits"] == {"the one that fails": 1}
