"""Says that the wheel has no build for the installed torch."""

from . import choosing


def message(wheel: "choosing.Table", torch: "choosing.Torch | None") -> str:
    name = wheel["name"]
    installed = "torch is not installed"
    if torch:
        installed = f"the installed torch is {torch.version} for {_toolkit_title(torch)}"
        if torch.cxx11_abi is not None:
            installed += f", with the {'new' if torch.cxx11_abi else 'old'} C++ ABI"
    lines = [f"{name} {wheel['version']} has no build for this environment: {installed}."]
    lines.append("It has builds for:")
    lines += [f"  {build['title']}" for build in wheel["builds"]]
    lines.append(
        f"Install one of those torches, or a release of {name} that has a build for yours, "
        f"or build {name} from its source."
    )
    return "\n".join(lines)


def _toolkit_title(torch: choosing.Torch) -> str:
    if torch.kind == "cpu":
        return "the CPU"
    return ("CUDA " if torch.kind == "cuda" else "ROCm ") + ".".join(map(str, torch.toolkit))
