"""How to cure each fault in the build, in the terms of the tools that built the wheel."""

from collections.abc import Sequence
from typing import NamedTuple

from tfrepair.facts.libraries import is_bundled
from tfrepair.facts.protobuf import is_runtime_library
from tfrepair.hosts.target import Target
from tfrepair.model import Binary, Component, Copy
from tfrepair.support.words import listed
from tfrepair.symbols.components import proto_file


class System(NamedTuple):
    """The words of one system's linker and bundler."""

    hide: str  # the flags that keep a static library's symbols from being exported
    bazel_hide: str
    archive: str  # a static library's suffix
    tensorflow: str  # what a TensorFlow op links
    unbundle: str
    link: str  # takes `host`, and the `name`, `file` and `path` of one of its libraries


_ELF = System(
    hide="-Wl,--exclude-libs,ALL or a version script",
    bazel_hide="-Wl,--version-script,$(location exports.lds)",
    archive="a",
    tensorflow="libtensorflow_framework",
    unbundle="pass --exclude 'libtensorflow_*' to auditwheel",
    link="link with -l:{file}",
)
SYSTEMS = {
    "elf": _ELF,
    "macho": _ELF._replace(
        hide="-Wl,-exported_symbols_list,FILE",
        bazel_hide="-Wl,-exported_symbols_list,$(location exports.txt)",
        unbundle="pass --exclude libtensorflow_ to delocate",
        link="link with {path}",
    ),
    "pe": _ELF._replace(
        archive="lib",
        tensorflow="TensorFlow's import library",
        unbundle="pass --exclude '_pywrap_tensorflow_*;tensorflow_*' to delvewheel",
        link="link with the import library of {name}, and do not bundle {host}",
    ),
}
_BAZEL_TARGETS = {
    Component.PROTOBUF: "@com_google_protobuf//:protobuf",
    Component.MESSAGES: "@org_tensorflow",
    Component.CORE: "@org_tensorflow",
    Component.ABSEIL: "@com_google_absl",
}
_BAZEL_RPATHS = ("_solib_", ".runfiles")


class Advice:
    """Texts for `Finding.at_source`, for the libraries of one wheel."""

    def __init__(self, target: Target, binaries: Sequence[Binary]) -> None:
        self.system, self._target = SYSTEMS[target.platform.format], target
        # What a library links to use the host.
        self.library = (
            self.system.tensorflow if target.is_tensorflow else f"{target.host}'s library"
        )
        # A small library may show nothing, and was built like its siblings.
        self.bazel = any(
            _shows_bazel(binary) for binary in binaries if not is_bundled(binary.member)
        )

    def isolate(self, holder: Binary) -> str:
        """Return how to keep the copy that `holder` exports from the host."""
        if is_bundled(holder.member):
            return (
                "no link flag reaches a bundled library: keep this repair in the build, or link"
                f" the library statically, with {self.system.hide}"
            )
        if self.bazel:
            return f"export only the entry points, with linkopts = ['{self.system.bazel_hide}']"
        return f"export only the entry points: link with {self.system.hide}"

    def share(self, binary: Binary, copies: Sequence[Copy]) -> str:
        """Return how to build this library without these copies."""
        host, library = self._target.host, self.library
        if is_runtime_library(binary.name or binary.file_name):
            return f"do not link with -lprotobuf: {library} provides it"
        if self.bazel and self._target.is_tensorflow:
            targets = dict.fromkeys(_BAZEL_TARGETS[copy.component] for copy in copies)
            return (
                f"take {listed(targets)} out of its deps, and depend on the installed {host}'s"
                f" headers and {library}"
            )
        steps = listed(self._leave_out(copy) for copy in copies)
        return f"{steps}; use the installed {host}'s headers and {library}"

    def _leave_out(self, copy: Copy) -> str:
        archive = self.system.archive
        if copy.component is Component.MESSAGES:
            files = sorted(set(filter(None, map(proto_file, copy.strong))))
            named = listed(files, 2) or f"{self._target.host}'s .proto files"
            return f"stop compiling {named}"
        return {
            Component.PROTOBUF: f"remove libprotobuf.{archive} from the link",
            Component.ABSEIL: f"remove libabsl_*.{archive} from the link",
            Component.CORE: f"stop compiling {self._target.host}'s .cc files",
        }[copy.component]

    def compile_as_cxx17(self, what: str) -> str:
        """Return how to give a library the layouts that the host's has."""
        flag = "--cxxopt=-std=c++17" if self.bazel else "-std=c++17 (CMAKE_CXX_STANDARD=17)"
        return f"compile {what} with {flag}"


def _shows_bazel(binary: Binary) -> bool:
    return binary.shows_bazel or any(w in path for path in binary.rpaths for w in _BAZEL_RPATHS)
