"""How to cure each fault in the build, in the terms of each system's tools."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Advice:
    """Texts for `Finding.at_source`."""

    isolate: str
    share: str
    unbundle: str
    link: str  # takes the `name`, `file` and `path` of one of TensorFlow's libraries


_ELF = Advice(
    isolate="export only the wheel's entry points: link with -Wl,--exclude-libs,ALL or a version"
    " script (in Bazel, linkopts = ['-Wl,--version-script,$(location exports.lds)'])",
    share="link libtensorflow_framework instead of the objects; in Bazel, depend on"
    " @local_config_tf//:tf_header_lib and :libtensorflow_framework, not on @org_tensorflow"
    " or @com_google_protobuf//:protobuf",
    unbundle="pass --exclude 'libtensorflow_*' to auditwheel or delocate",
    link="link with -l:{file}",
)
ADVICE = {
    "elf": _ELF,
    "macho": replace(
        _ELF,
        isolate="export only the wheel's entry points: link with -Wl,-exported_symbols_list,FILE"
        " (-fvisibility=hidden does not cover a library that is already compiled)",
        link="link with {path}",
    ),
    "pe": replace(
        _ELF,
        share="link TensorFlow's import library instead of the copy's objects",
        unbundle="pass --exclude '_pywrap_tensorflow_*;tensorflow_*' to delvewheel",
        link="link with the import library of {name}, and do not bundle TensorFlow",
    ),
}
