"""A stand-in for docker and podman that takes only the forms that gpuwheel is meant to use, and runs them under bwrap.

Usage: python engine.py STATE ARGUMENT...
STATE/engine.json describes the engine and its images. As with a real one, a container is no child of `run`, and
lives until it ends or is removed. It sees the image's folders and the mounts, and has no passwd file.
"""

import argparse
import csv
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path, PurePosixPath

STATE = Path(sys.argv[1])
ENGINE = json.loads((STATE / "engine.json").read_text())
STRANGER = "54321"


def refuse(text, status=125):
    sys.stderr.write(f"Error: {text}\n")
    sys.exit(status)


class Parser(argparse.ArgumentParser):
    def error(self, message):
        refuse(message)


def parse(words):
    parser = Parser(allow_abbrev=False)
    verbs = parser.add_subparsers(dest="verb", required=True)
    info, image, pull, run, rm = (
        verbs.add_parser(verb, allow_abbrev=False) for verb in ("info", "image", "pull", "run", "rm")
    )
    image.add_argument("action", choices=["inspect"])
    info.add_argument("--format", choices=["{{json .}}"], required=True)
    for verb, flag in ((pull, "--quiet"), (run, "--rm"), (run, "--init"), (rm, "--force"), (rm, "--volumes")):
        verb.add_argument(flag, action="store_true", required=True)
    for flag in ("--name", "--entrypoint", "--user", "--workdir"):
        run.add_argument(flag, required=True)
    for flag in ("--mount", "--env"):
        run.add_argument(flag, action="append", default=[])
    for flag in ("--interactive", "--tty"):
        run.add_argument(flag, action="store_true")
    run.add_argument("--userns")
    run.add_argument("--security-opt", choices=["label=disable"])
    rm.add_argument("name")
    split = words.index("--") if "--" in words else len(words)
    given = parser.parse_args(words[:split])
    given.image, *given.arguments = words[split + 1 :] or [None]
    return given


def find(name):
    return next((image for key, image in ENGINE["images"].items() if name in (key, image["digest"])), None)


def pulled(image):
    return STATE / f"{image['digest'].rpartition(':')[2]}.pulled"


def binds(mounts):
    found = {}
    for text in mounts:
        (fields,) = csv.reader([text], strict=True)
        mount = dict(field.partition("=")[::2] for field in fields)
        if mount.keys() - {"readonly"} != {"type", "source", "target"} or mount["type"] != "bind":
            refuse(f"invalid mount {text}")
        source, target = Path(mount["source"]), PurePosixPath(mount["target"])
        if not (source.is_absolute() and source.exists() and target.is_absolute()) or target in found:
            refuse(f"a missing source, or a relative or duplicate mount point: {text}")
        found[target] = source, "readonly" in mount
    words = []
    for target, (source, read_only) in sorted(found.items()):
        outer = next((folder for folder in target.parents if folder in found), None)
        if outer and not (found[outer][0] / target.relative_to(outer)).exists():
            refuse(f"root would own the mount point of {target}")
        words += ["--ro-bind" if read_only else "--bind", source, target]
    return words


def bwrap_argv(given, image):
    if [given.user, given.userns] != ENGINE["user"]:
        refuse(f"the files would not be the caller's with {given.user} and {given.userns}")
    if not re.fullmatch(r"[a-zA-Z0-9][\w.-]+", given.name) or (given.tty and not os.isatty(0)):
        refuse("a bad name, or the input device is not a TTY")
    argv = [ENGINE["bwrap"], "--unshare-user", "--unshare-pid", "--uid", STRANGER, "--gid", STRANGER]
    argv += ["--cap-drop", "ALL", "--die-with-parent", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    return [*argv, *image["root"], *binds(given.mount), "--remount-ro", "/", "--chdir", given.workdir]


def run(given, image):
    if (STATE / "no-init").exists():
        missing = "stat /usr/libexec/podman/catatonit: no such file or directory"
        refuse(f"container-init binary not found on the host: {missing}")
    argv = [*bwrap_argv(given, image), "--", given.entrypoint, *given.arguments]
    env = {"HOME": "/", "HOSTNAME": os.urandom(6).hex(), **ENGINE["env"], **image["env"]}
    for name, has_value, value in (text.partition("=") for text in given.env):
        env[name] = value if has_value else os.environ[name]
    statuses, report = os.pipe()
    if child := os.fork():
        os.close(report)
        os.waitpid(child, 0)
        sys.exit(int(os.read(statuses, 8)))
    os.setsid()
    if not os.fork():
        container = subprocess.Popen(argv, env=env, stdin=None if given.interactive else subprocess.DEVNULL)
        (mark := STATE / f"{given.name}.running").write_text(str(container.pid))
        status = container.wait()
        mark.unlink(missing_ok=True)
        with suppress(BrokenPipeError):
            os.write(report, str(status if status >= 0 else 128 - status).encode())
    os._exit(0)


def remove(mark):
    """As with podman, a container whose monitor was killed stays listed until it is removed."""
    with suppress(FileNotFoundError):
        try:
            os.kill(int(mark.read_text()), signal.SIGKILL)
        except ProcessLookupError:
            mark.unlink()
        while mark.exists():
            time.sleep(0.02)


def main():
    with (STATE / "calls").open("a") as calls:
        calls.write(json.dumps(sys.argv[2:]) + "\n")
    given = parse(sys.argv[2:])
    if given.verb == "info":
        sys.stdout.write(json.dumps(ENGINE["info"]))
    elif given.verb == "rm":
        remove(STATE / f"{given.name}.running")
    elif not (image := find(given.image)):
        refuse(f"manifest for {given.image} not found", ENGINE["failure"])
    elif given.verb == "pull":
        pulled(image).touch()
    elif not pulled(image).exists():
        sys.stdout.write("[]\n")
        refuse(f"No such image: {given.image}", ENGINE["failure"])
    elif given.verb == "image":
        # An image that has a second name has a digest for that too, and they come sorted.
        digests = ["a.example.org/private@" + image["digest"].partition("@")[2], image["digest"]]
        sys.stdout.write(json.dumps([{"Id": "1" * 64, "RepoDigests": digests}]))
    else:
        run(given, image)


main()
