"""One PE build with a linker map, run under Wine."""

import re
from functools import cache

from tests.differential.builds import COPIES, LEVELS, Behaviour, Build, Subject, pick, some
from tests.differential.workshop import Workshop, miniature
from tests.formats.pe import build, wine
from tests.support.cache import cached, digest

_COMPILER = (
    *("clang++-16", "--target=x86_64-pc-windows-msvc", "-nostdinc"),
    *("-fno-builtin", "-fno-threadsafe-statics"),
)


@cache
def _objects():
    """The framework's object files, with the part of the C runtime that every library needs."""
    names = (*COPIES["both"], "core.cc", "windows.cc")
    command = [*_COMPILER, "-std=c++17", "-O2", "-I.", "-c", *(miniature() / n for n in names)]
    files = {"system.h": (build.SOURCES / "system.h").read_text()}
    folder = Workshop().make("objects-pe", command, files=files)
    return [folder / name.replace(".cc", ".o") for name in names]


@cache
def _framework():
    *objects, support = _objects()

    def make(site):
        library = site / "tensorflow/python" / build.INTERNAL
        build.exporting(library, build.public_names(*objects), *objects, support)
        (site / "tensorflow_cpu-2.99.0.dist-info").mkdir()

    site = cached("differential", f"framework-pe-{digest(objects)}", make)
    return site / "tensorflow/python" / build.INTERNAL


def _link_command(*inputs):
    system = [build.import_library(*item) for item in build._SYSTEM.items()]
    runtime = [_objects()[-1], build.compile_object("startup.cc"), *system]
    options = ["/dll", "/nodefaultlib", "/out:_op.dll", "/map:_op.map"]
    return ["lld-link-16", *options, *inputs, _framework().with_suffix(".lib"), *runtime]


class PeBuild(Build):
    format = "pe"
    arches = ("x86_64",)
    arch = "x86_64"
    share = 0.03
    groups = ("with a map",)
    renamed = False  # no object file of the op has the name of one of the copy's

    def draw_compiling(self, random):
        sections = some(random, {"-ffunction-sections": 0.6, "-fdata-sections": 0.4})
        self.flags = (pick(random, LEVELS), *sections)
        return "both"

    def draw_linking(self, random):
        self.option = random.choice(("/opt:ref,icf", "/opt:ref,noicf", "/opt:noref,noicf"))
        self.archived = random.random() < 0.5

    @property
    def traits(self):
        return (
            *self.flags,
            self.option,
            *["copy.lib"] * self.archived,
            *["renamed"] * self.renamed,
        )

    def subject(self):
        objects = self.objects([*_COMPILER, *self.flags])
        before, inputs = [], list(objects)
        if self.archived:
            members = [file for file in objects if objects[file] == "copy"]
            before = [["llvm-lib-16", "/out:copy.lib", *members]]
            inputs = [*(file for file in objects if objects[file] == "own"), "copy.lib"]
        folder = self.workshop.make("input", *before, _link_command(self.option, *inputs))
        site = _framework().parents[2]
        return Subject(folder / "_op.dll", build.OP, "win_amd64", site, (folder / "_op.map",))

    def oracle(self):
        objects = self.own_objects([*_COMPILER, *self.flags, "-DIMPORT_COPY"], "own-for-oracle")
        return self.workshop.make("oracle", _link_command(*objects.values())) / "_op.dll"

    def run(self, library):
        """Windows has one loading mode."""
        framework = _framework()
        words = [framework, library, framework, "show_start", library, *self.op.exported]
        done = wine.host(*words, framework, "run_kernels")
        # The host prints a check's name before it calls it, and so in front of the check's lines.
        names = "|".join(("show_start", *self.op.exported, "run_kernels"))
        done.stdout = re.sub(f"^({names})", r"\1\n", done.stdout, flags=re.M)
        return {"Windows": Behaviour.of(done)}
