"""Takes the place of nvidia-smi in a build, and lists one GPU for each of the cell's architectures.

Usage: python -IS nvidia_smi.py CUDA_VERSION ARCH_NUMBERS ARGUMENT...

It answers only what the cell decides, and refuses any other query.
"""

import argparse
import sys


def main() -> int:
    cuda, numbers, *arguments = sys.argv[1:]
    parser = argparse.ArgumentParser("nvidia-smi", description="This is gpuwheel's stand-in.")
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-i", "--id", type=int)
    parser.add_argument("--query-gpu", default="")
    parser.add_argument("--format", default="")
    options = parser.parse_args(arguments)

    gpus = []
    for index, number in enumerate(numbers.split(",")):
        gpu = {"index": str(index), "count": str(numbers.count(",") + 1)}
        gpu["name"] = gpu["gpu_name"] = f"NVIDIA sm_{number}"
        gpu["compute_cap"] = f"{number[:-1]}.{number[-1]}"
        if options.id in (None, index):
            gpus.append(gpu)

    lines = [f"GPU {gpu['index']}: {gpu['name']}" for gpu in gpus]
    if options.query_gpu:
        fields = [field.strip() for field in options.query_gpu.split(",")]
        if not gpus or not gpus[0].keys() >= set(fields):
            parser.error(f"there is no real GPU here to tell {options.query_gpu}")
        lines = [", ".join(gpu[field] for field in fields) for gpu in gpus]
        if "noheader" not in options.format:
            lines.insert(0, ", ".join(fields))
    elif not options.list_gpus:
        lines.insert(0, f"NVIDIA-SMI    CUDA Version: {cuda}")
    sys.stdout.write("".join(f"{line}\n" for line in lines))
    return 0


if __name__ == "__main__":
    sys.exit(main())
