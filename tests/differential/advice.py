"""Doing what a refusal says, as a maintainer would."""

import copy
from dataclasses import replace

from tests.differential.elf_options import with_records

# These keep the code from being looked at, so the next run may find more.
_BLIND = ("before stripping", "link-time optimisation", "-mcmodel=small")


def is_blind(advice):
    return any(words in advice for words in _BLIND)


def followed(build, advice):
    """The build with each change that the advice names, or None if it names none."""
    changed = copy.copy(build)
    {"elf": _elf, "macho": _macho, "pe": _pe}[build.format](changed, advice)
    return changed if changed.traits != build.traits else None


def _without(flags, *prefixes):
    return tuple(flag for flag in flags if not flag.startswith(prefixes))


def _elf(build, advice):
    compiling, linking = build.compiling, build.linking
    flags, copy_flags, link_flags = compiling.flags, compiling.copy_flags, linking.flags
    if "link-time optimisation" in advice:
        compiling, flags = replace(compiling, lto=False), _without(flags, "-flto")
    if "-mcmodel=small" in advice:
        compiling, flags = replace(compiling, model="small"), _without(flags, "-mcmodel")
    if "-fno-section-anchors" in advice and compiling.compiler == "gcc":
        flags += ("-fno-section-anchors",)
    if "-mno-global-merge" in advice and compiling.compiler == "clang":
        flags += ("-mno-global-merge",)
    if "-ffunction-sections" in advice:
        flags += ("-ffunction-sections",)
    if "-mtls-dialect=gnu" in advice:
        flags, copy_flags = _without(flags, "-mtls-dialect"), ()
    if "-ftls-model" in advice:
        flags, copy_flags = _without(flags, "-ftls-model"), _without(copy_flags, "-ftls-model")
    if "apart from the copy" in advice:
        compiling, linking = replace(compiling, unity=False), replace(linking, partial=False)
    if "without -static-libstdc++" in advice:
        linking = replace(linking, runtimes=())
    if "without folding" in advice:
        link_flags = _without(link_flags, "-Wl,--icf")
    has_map = "-Wl,-Map" in advice or linking.symbols.endswith("+map")
    if any(words in advice for words in ("before stripping", "-Wl,-Map", "--emit-relocs")):
        linking = replace(linking, symbols="full+map" if has_map else "full")
    if "--emit-relocs" in advice:
        link_flags = with_records(linking.linker, link_flags)
        partial = linking.partial and linking.linker != "mold"
        linking = replace(linking, records=True, partial=partial)
    build.compiling = replace(compiling, flags=flags, copy_flags=copy_flags)
    build.linking = replace(linking, flags=link_flags)


def _macho(build, advice):
    if "-Wl,-map" in advice:
        build.symbols = "full+map"
    elif "before stripping" in advice:
        build.symbols = "full"


def _pe(build, advice):
    if "without folding" in advice:
        build.option = build.option.replace(",icf", ",noicf")
    if "names of their own" in advice or "apart from the copy" in advice:
        build.op = replace(build.op, files={f"own_{n}": t for n, t in build.op.files.items()})
        build.order = [(w, f"own_{name}" if w == "own" else name) for w, name in build.order]
        build.renamed = True
