"""Real podman, with images that are made here from Debian's packages, and storage of its own."""

import json
import os
import shutil
import ssl
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.versions import Release
from support.files import write_files
from support.projects import TOOLS, output_of

BARE = "localhost/bare:1"  # has no compiler and no Python
BUILDER = "localhost/builder:1"  # adds Debian's g++ and Python, and CUDA in /usr/local/cuda
WITHOUT_GLIBC = "localhost/without-glibc:1"
RELEASE, PYTHON, GCC = "bookworm", "3.11", "12.2"
PROGRAMS = ("podman", "runc", "catatonit", "debootstrap")


@dataclass(frozen=True)
class Podman:
    folder: Path

    @classmethod
    def configure(cls, folder):
        """The settings also suit a virtual machine with no systemd, no bridge and low limits."""
        containers = f"""
            [containers]
            netns = "host"
            default_ulimits = ["nofile=20000:20000", "nproc=4096:4096"]
            [engine]
            runtime = "runc"
            events_logger = "none"
            cgroup_manager = "cgroupfs"
            tmp_dir = "{folder}/tmp"
            [network]
            network_config_dir = "{folder}/net"
        """
        storage = f"""
            [storage]
            driver = "overlay"
            graphroot = "{folder}/storage"
            runroot = "{folder}/run"
        """
        # A mistake in an image's name must not reach a registry.
        registries = """
            [[registry]]
            location = "localhost"
            blocked = true
        """
        files = {"containers.conf": containers, "storage.conf": storage}
        return cls(write_files(folder, files | {"registries.conf": registries}))

    @property
    def env(self):
        return {
            "GPUWHEEL_CONTAINER_ENGINE": "podman",
            "CONTAINERS_CONF": str(self.folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(self.folder / "storage.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(self.folder / "registries.conf"),
        }

    def env_without_init(self, folder):
        """Return the variables for the same podman on a machine that lacks catatonit."""
        settings = (self.folder / "containers.conf").read_text()
        missing = f'[containers]\ninit_path = "{folder}/catatonit"'
        (folder / "containers.conf").write_text(settings.replace("[containers]", missing))
        return self.env | {"CONTAINERS_CONF": str(folder / "containers.conf")}

    def __call__(self, *arguments):
        return output_of("podman", *arguments, env=os.environ | self.env)

    @property
    def containers(self):
        """The state of each container, including any that has stopped or never started."""
        listed = json.loads(self("ps", "--all", "--external", "--format=json"))
        return [each["State"] for each in listed]

    def make_images(self):
        root, archive = self.folder / "root", self.folder / "root.tar"
        output_of("debootstrap", "--variant=minbase", RELEASE, root, debian_mirror())
        # The package index may be one that only this machine's certificates vouch for.
        shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/machine.pem")
        output_of("tar", "-cf", archive, "-C", root, "--exclude=./var/cache/apt/archives/*", ".")
        self("import", "--change=ENV SSL_CERT_FILE=/etc/machine.pem", archive, BARE)

        toolkit = f"--volume={TOOLS.cuda(Release((13, 0)), ()).root}:/toolkit:ro"
        script = "apt-get update && apt-get install -y --no-install-recommends g++ python3-dev"
        script += " && apt-get clean && cp -a /toolkit /usr/local/cuda"
        self("run", "--name=making", toolkit, BARE, "sh", "-c", script)
        # Published images often have these, and none of them may get in the way.
        habits = ("VOLUME /data", "USER 1234", 'ENTRYPOINT ["/bin/false"]')
        self("commit", *(f"--change={habit}" for habit in habits), "making", BUILDER)
        self("rm", "making")

        output_of("tar", "-cf", archive, "-C", root, "./etc/machine.pem")
        self("import", archive, WITHOUT_GLIBC)

    def remove(self):
        self("rm", "--all", "--force", "--time=0")
        self("rmi", "--all", "--force")
        shutil.rmtree(self.folder)


def debian_mirror():
    """Return the mirror that this machine's apt uses."""
    return output_of("apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian").split()[0]
