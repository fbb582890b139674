"""`--index`, on each way in which GPU wheels are published."""

import json
import shlex
import subprocess
import sys
from urllib.parse import quote

import pytest
from support.environments import NEW_ABI, OLD_ABI, TAGS, extension
from support.files import write_files, write_wheel
from support.projects import output_of
from support.servers import serving
from uv import find_uv_bin

pytestmark = pytest.mark.compiler


def page(names, attributes=""):
    return "".join(f'<a href="{quote(name)}" {attributes}>{name}</a>' for name in names)


def fit(doctor_env, package, index, *flags, status=0):
    (found,) = doctor_env.doctor(package, "--index", index, *flags, "--json", status=status).json["wheels"]
    return found


@pytest.fixture
def site(tmp_path):
    (folder := tmp_path / "site").mkdir()
    with serving(folder) as server:
        server.folder = folder
        yield server


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_flash_attentions_releases_and_the_command_that_is_printed(doctor_env, site, installer):
    """Its wheels get their label by being renamed, so an installer sees one version for all."""
    doctor_env.torch()
    doctor_env.install("flash_attn", "2.8.3", {"flash_attn/_C.so": extension(OLD_ABI)})
    plain = write_wheel(
        site.folder, "flash_attn-2.8.3-cp312-cp312-linux_x86_64.whl", {"flash_attn/_C.so": extension(NEW_ABI)}
    )
    names = [
        f"flash_attn-{version}+cu{cuda}torch{torch}cxx11abi{abi}-{python}-{python}-linux_x86_64.whl"
        for version in ("2.8.3", "2.9.0")
        for cuda in (12, 13)
        for torch in ("2.7", "2.8")
        for abi in ("FALSE", "TRUE")
        for python in ("cp311", "cp312")
    ]
    plain.rename(site.folder / (right := "flash_attn-2.8.3+cu12torch2.8cxx11abiTRUE-cp312-cp312-linux_x86_64.whl"))
    assets = [{"name": name, "browser_download_url": f"{site.url}/{quote(name)}"} for name in names]
    write_files(site.folder, {"repos/acme/attention/releases": json.dumps([{"draft": False, "assets": assets}])})
    doctor_env.env |= {"GITHUB_API_URL": site.url, "GH_TOKEN": "", "GITHUB_TOKEN": ""}
    found = fit(doctor_env, "flash-attn", "https://github.com/acme/attention/releases", status=1)
    assert (found["url"], found["unknown"]) == (f"{site.url}/{quote(right)}", ["which GPUs it has code for"])

    python = shlex.quote(str(doctor_env.python))
    command = found["commands"][installer].replace("uv pip", f"{find_uv_bin()} pip")
    subprocess.run(
        command.replace(f"{python} -m pip", f"{sys.executable} -m pip --python {python}"), shell=True, check=True
    )
    assert doctor_env.doctor("--json", status=0).json["findings"] == []


@pytest.mark.parametrize("address", ["", "torch-2.8.0%2Bcu128.html"])
def test_pygs_pages(doctor_env, site, address):
    doctor_env.torch()
    names = [
        f"torch_scatter-{version}+pt28cu128-cp312-cp312-{platform}.whl"
        for version in ("2.1.2", "2.1.10")
        for platform in ("linux_x86_64", "win_amd64")
    ]
    others = [
        "torch_scatter-3.0+pt210cu128-cp312-cp312-linux_x86_64.whl",
        "torch_sparse-9+pt28cu128-cp312-cp312-linux_x86_64.whl",
    ]
    write_files(site.folder, {"torch-2.8.0+cu128.html": page([*names, *others])})
    assert fit(doctor_env, "torch-scatter", f"{site.url}/{address}")["wheel"] == names[2]


@pytest.mark.parametrize("address", ["whl", "whl/cu128", "everything"])
def test_xformers_has_no_label_so_its_folder_and_its_requirement_decide(doctor_env, site, address):
    doctor_env.torch()
    links = []
    for build in ("cu128", "cu130", "rocm6.4"):
        for version, torch in (("0.0.31", "2.7.1"), ("0.0.32", "2.8.0"), ("0.0.33", "2.9.0")):
            name = f"xformers-{version}-cp39-abi3-manylinux_2_28_x86_64.whl"
            write_wheel(site.folder / "whl" / build, name, requires=[f"torch=={torch}"])
            links.append(f"/whl/{build}/{name}")
        write_files(site.folder, {f"whl/{build}/xformers/index.html": page(links[-3:])})
    write_files(site.folder, {"everything/xformers/index.html": page(links)})
    assert fit(doctor_env, "xformers", f"{site.url}/{address}")["url"] == site.url + links[1]


@pytest.mark.parametrize("is_served", [False, True])
def test_gpuwheels_own_index_also_knows_the_gpus(doctor_env, gpuwheel, site, is_served):
    doctor_env.torch()
    for version, code in (("1.0", "sm_80 sm_90"), ("1.1", "sm_80"), ("1.2", "sm_90")):
        files = {"pkg/_C.so": extension(NEW_ABI, code=code, needed=("libc10.so", "libcudart.so.12"))}
        write_wheel(gpuwheel.folder / "wheelhouse", f"pkg-{version}+cu128torch2.8-{TAGS}.whl", files, ["torch==2.8.*"])
    gpuwheel("publish", "--index", site.folder)
    gpuwheel("publish", "--index", site.folder, "--yank=1.2")
    index = site.url if is_served else site.folder
    found = fit(doctor_env, "pkg", index, "--gpu=H100")
    assert (found["wheel"], found["unknown"]) == (f"pkg-1.0+cu128torch2.8-{TAGS}.whl", [])
    output_of(find_uv_bin(), "pip", "install", "--python", doctor_env.python, "--no-deps", found["url"])
    none = fit(doctor_env, "pkg", index, "--gpu=T4", status=1)
    assert (none["wheel"], none["misfits"]) == (None, {"without code for sm_75 (T4)": 2})
    assert none["commands"]["build"].startswith("gpuwheel build ")


def test_when_nothing_fits_it_says_why_and_how_to_build_one(doctor_env, site):
    doctor_env.torch("2.6.0+cu126", "12.6")
    names = [
        f"pkg-1+cu124torch2.6-{TAGS}.whl",  # that build of torch has the old ABI
        f"pkg-1+cu118torch2.6-{TAGS}.whl",
        f"pkg-1+cu126torch2.6.vendor-{TAGS}.whl",
        "pkg-1+cu126torch2.6-cp312-cp312-manylinux_2_99_x86_64.whl",
        "pkg-1+cu126torch2.6-cp313-abi3-manylinux_2_28_x86_64.whl",
    ]
    write_files(site.folder, {"pkg/index.html": page(names) + page([f"pkg-1+cu126torch2.6-{TAGS}.whl"], "data-yanked")})
    text = doctor_env.doctor("pkg", "--index", site.url).stdout
    reasons = "1 for the other C++ ABI, 1 not for CUDA 12.6, 1 for a vendor's torch, "
    reasons += "1 for a newer glibc, 1 for another Python"
    assert f"fits ({reasons}). This builds one:\n  gpuwheel build pkg --match '{doctor_env.python}'" in text


def test_the_wheel_that_fails_is_not_offered_again(doctor_env, site):
    doctor_env.torch()
    doctor_env.package(extension(OLD_ABI), requires=["torch>=2.5"])
    write_files(site.folder, {"pkg/index.html": page([f"pkg-1.0-{TAGS}.whl"])})
    (found,) = doctor_env.doctor("--index", site.url, "--json").json["wheels"]
    assert (found["package"], found["misfits"]) == ("pkg", {"the one that fails": 1})


def test_a_folder_is_judged_by_its_binaries_whatever_its_name(doctor_env, tmp_path):
    doctor_env.torch()
    for version, runtime in (("1", "libcudart.so.12"), ("2", "libcudart.so.13"), ("3", "libcudart.so.12")):
        files = {"pkg/_C.so": extension(NEW_ABI, needed=("libc10.so", runtime))}
        newest = write_wheel(tmp_path / "cpu", f"pkg-{version}-{TAGS}.whl", files)
    newest.write_bytes(newest.read_bytes()[:500])
    found = fit(doctor_env, "pkg", tmp_path / "cpu")
    assert (found["wheel"], found["misfits"]) == (f"pkg-1-{TAGS}.whl", {"damaged": 1, "not for CUDA 12.8": 1})
    assert found["unknown"] == ["which torch, if any, it is built for"]
    assert fit(doctor_env, "pkg", found["url"], "--driver=470", status=1)["misfits"] == {"for a newer driver": 1}


def test_a_wheel_that_a_browser_renamed_gets_its_name_back(doctor_env, tmp_path):
    wheel = write_wheel(tmp_path / "Downloads", f"pkg-1+cu128-{TAGS}.whl", {"pkg.py": ""})
    wheel.rename(wheel.with_name(f"pkg-1%2Bcu128-{TAGS} (1).whl"))
    command = fit(doctor_env, "pkg", wheel.parent)["commands"]["uv"]
    subprocess.run(command.replace("uv pip", f"{find_uv_bin()} pip"), shell=True, check=True)
    assert (doctor_env.site / "pkg.py").exists()
    assert fit(doctor_env, "pkg", wheel.parent)["url"] == str(wheel)


def test_a_link_stays_text_and_a_password_is_not_shown(doctor_env, site):
    write_files(site.folder, {"pkg/index.html": f"""<a href="/$(touch x)';/pkg-1-{TAGS}.whl">"""})
    found = fit(doctor_env, "pkg", site.url.replace("//", "//me:secret@"))
    assert shlex.split(found["commands"]["uv"])[-1] == f"{site.url}/$(touch x)';/pkg-1-{TAGS}.whl"


def test_an_index_that_is_none(doctor_env, site):
    for index, message in (("nowhere", "neither a folder"), ("", "neither a folder"), ("http://[x", "not a valid")):
        assert message in doctor_env.doctor("pkg", f"--index={index}", status=2).stderr
    assert "there is no index with pkg" in doctor_env.doctor("pkg", f"--index={site.url}/nowhere", status=2).stderr
