"""A small project that a seeded generator edits at random, in the ways that a list of dependencies would miss.

Each header is a piece of one string, so the object shows which files were read, and in which order.
"""

import os
import random
import shutil

HEADERS = ("x.h", "y.h", "sub/y.h", "z.h")  # each includes only later ones
FOLDERS = (".", "a", "b", "v1", "v2", "last")
LINK = "current"  # leads to v1 or v2

CODE_FLAGS = ("-O2", "-Os", "-g", "-fPIC", "-fwrapv", "-Wall", "-DEXTRA", "-fvisibility=hidden", "-pthread")
RARE_FLAGS = (
    "-MD",
    "-MMD -MP",
    "-fstack-usage",
    "--coverage",
    "-gsplit-dwarf -g",
    "-fno-canonical-system-headers",
    "-fmacro-prefix-map={root}/=",
    "-ffile-prefix-map={root}=here",
    "-include pre.h",
    "-include {root}/pre.h",
    "-imacros pre.h",
    "@../options",
    "-fno-such-flag",
)
NVCC_FLAGS = ("-O2", "-DEXTRA", "-Xcompiler -fPIC", "-MD", "-Xcompiler -MD,-MF,../out/host.d", "-optf ../options")


class EditedProject:
    """Its sources are in `root`, and what the compiler writes goes to `out`."""

    def __init__(self, folder, seed):
        self.random = random.Random(seed)
        self.root, self.out = folder / "p", folder / "out"
        self.out.mkdir(parents=True)
        for name in FOLDERS:
            (self.root / name / "sub").mkdir(parents=True)
        (self.root / LINK).symlink_to("v1")
        (folder / "options").write_text("-DEXTRA -DQUOTED=\\\"1\\\" -I'b'\n")
        (self.root / "pre.h").write_text('#define PRE "p0"\n')
        self.tool, self.source = self.random.choices(
            [("g++", "k.cpp"), ("gcc", "k.c"), ("nvcc", "k.cpp"), ("nvcc", "k.cu")], [50, 42, 7, 1]
        )[0]
        for header in HEADERS:
            for name in ("last", "v1", "v2", self.random.choice(FOLDERS)):
                self._write_header(self.root / name / header)
        self.rewrite_source()
        self.change_flags()

    def command(self):
        return [self.tool, *self.flags, "-c", self._spelt(self.source, self.is_absolute), "-o", "../out/k.o"]

    def edit(self):
        """Make one change, and return its name."""
        edits = [self.rewrite, self.rewrite_and_touch_back, self.add_header, self.remove_header, self.relink_folder]
        edits += [self.link_header, self.copy_twin, self.touch, self.swap_folders, self.rewrite_source]
        edits += [self.change_flags, self.change_forced_header, self.nothing]
        edit = self.random.choice(edits)
        edit()
        return edit.__name__

    def rewrite(self):
        self._write_header(self._existing_header())

    def rewrite_and_touch_back(self):
        """The size, the inode and the time of the file all stay the same."""
        path = self._existing_header()
        status, text = path.stat(), path.read_text()
        path.write_text(text.replace('"m', '"n') if '"m' in text else text.replace('"n', '"m'))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def add_header(self):
        self._write_header(self._vacated(self._any_header()))

    def remove_header(self):
        self._existing_header().unlink()

    def relink_folder(self):
        link = self.root / LINK
        other = "v2" if str(link.readlink()) == "v1" else "v1"
        self._vacated(link).symlink_to(other)

    def link_header(self):
        header = self.random.choice(HEADERS)
        link, target = (self.root / name / header for name in self.random.sample(FOLDERS, 2))
        self._vacated(link).symlink_to(os.path.relpath(target, link.parent))

    def copy_twin(self):
        original, twin = self._existing_header(), self._any_header()
        if original.resolve() != twin.absolute() and original != twin:
            text, status = original.read_text(), original.stat()
            self._vacated(twin).write_text(text)
            os.utime(twin, ns=(status.st_atime_ns, status.st_mtime_ns))

    def touch(self):
        self._set_time(self._existing_header())

    def swap_folders(self):
        one, other = (self.root / name for name in self.random.sample(FOLDERS[1:], 2))
        one.rename(self.root / "aside")
        other.rename(one)
        (self.root / "aside").rename(other)

    def rewrite_source(self):
        includes = [self._include(self.random.choice(HEADERS)) for _ in range(self.random.randint(2, 4))]
        first = ['#include "pre.h"'] if self.random.random() < 0.2 else []
        marks = ["#ifdef PRE", "PRE", "#endif", "#ifdef EXTRA", '"extra"', "#endif"]
        lines = [*first, 'extern const char marks[];\nconst char marks[] = "<<"', *marks, *includes, '">>";']
        (self.root / self.source).write_text("\n".join(lines) + "\n")

    def change_flags(self):
        self.is_absolute = self.random.random() < 0.5
        kinds = ("-I", "-isystem") if self.tool == "nvcc" else ("-I", "-I", "-isystem", "-iquote", "-idirafter")
        self.flags, self.env = [], {}
        for name in self.random.sample(("a", "b", LINK, LINK, "missing"), 3):
            self.flags += [self.random.choice(kinds), self._spelt(name, self.random.random() < 0.6)]
        self.flags += ["-isystem", "last"]
        if self.tool == "nvcc":
            self.flags += ["-gencode=arch=compute_90,code=sm_90", *self.random.choice(NVCC_FLAGS).split()]
            return
        self.flags += self.random.sample(CODE_FLAGS, 2)
        if self.random.random() < 0.3:
            self.flags += self.random.choice(RARE_FLAGS).format(root=self.root).split()
        if self.random.random() < 0.1:
            self.env = {"CPATH": self._spelt("b", self.is_absolute)}

    def change_forced_header(self):
        (self.root / "pre.h").write_text(f'#define PRE "p{self.random.randrange(10)}"\n')

    def nothing(self):
        pass

    def _spelt(self, name, is_absolute):
        return str(self.root / name) if is_absolute else name

    def _any_header(self):
        return self.root / self.random.choice(FOLDERS) / self.random.choice(HEADERS)

    def _existing_header(self):
        paths = (self.root / folder / header for folder in FOLDERS for header in HEADERS)
        return self.random.choice([path for path in paths if os.path.isfile(path)])  # noqa: PTH113

    def _vacated(self, path):
        path.unlink(missing_ok=True)
        return path

    def _write_header(self, path):
        """There are few marks and few times, so that twins come about by themselves."""
        lines = ["#pragma once"] if self.random.random() < 0.5 else []
        lines.append(self.random.choice(['"m1"', '"m2"', '"m3"', '"m4" __FILE__']))
        if path.name == "x.h" or (path.name == "y.h" and self.random.random() < 0.4):
            lines.append(self._include(self.random.choice(HEADERS[1:] if path.name == "x.h" else HEADERS[3:])))
        path.write_text("\n".join(lines) + "\n")
        self._set_time(path)

    def _set_time(self, path):
        time = 1_000_000_000 + self.random.randrange(2)
        os.utime(path, (time, time))

    def _include(self, header):
        folder = self.random.choice(FOLDERS)
        forms = [
            f'#include "{header}"',
            f"#include <{header}>",
            f"#include_next <{header}>",
            f'#if __has_include("{folder}/{header}")\n#include "{folder}/{header}"\n#endif',
            f'#if __has_include("{header}")\n"has"\n#endif',
            f'#if __has_include(<../{folder}/{header}>)\n"near"\n#endif',
            f"#define TEXT(name) #name\n#include TEXT({header})",
            f"#inc\\\nlude /* {folder} */ <{header}>",
        ]
        return self.random.choices(forms, [6, 6, 1, 3, 2, 1, 2, 1])[0]

    def take_outputs(self):
        """Return what the compiler wrote, by name, and remove it."""
        outputs = {path.name: path.read_bytes() for path in self.out.iterdir()}
        shutil.rmtree(self.out)
        self.out.mkdir()
        return outputs
