"""Real loaders other than this machine's: glibc 2.17, which manylinux2014 promises, and musl."""

import shutil
from dataclasses import dataclass

from tests.support.cache import cached, run
from tests.support.mini import SOURCES, Mini

_FRAMEWORK = """
int crc32(int x) { return -1; }
int HMAC_CTX_init(void) { return -1; }
int level = -1;
__thread int depth = -1;
"""
# What the compiler's own C++ support libraries, which were built for glibc, miss in musl.
_GLIBC_ONLY = """#define _GNU_SOURCE
#include <link.h>
char __libc_single_threaded, __cpu_model[16];
int __cpu_indicator_init(void) { return 0; }
int __cxa_thread_atexit_impl(void) { __builtin_trap(); }
struct search { ElfW(Addr) address, frames; };
static int visit(struct dl_phdr_info *lib, size_t size, void *data) {
  struct search *search = data;
  int is_inside = 0;
  for (const ElfW(Phdr) *h = lib->dlpi_phdr; h < lib->dlpi_phdr + lib->dlpi_phnum; h++) {
    ElfW(Addr) start = lib->dlpi_addr + h->p_vaddr;
    is_inside |= h->p_type == PT_LOAD && search->address - start < h->p_memsz;
    if (h->p_type == PT_GNU_EH_FRAME) search->frames = start;
  }
  return is_inside;
}
int _dl_find_object(ElfW(Addr) address, ElfW(Addr) *result) {
  struct search search = {address, 0};
  if (!dl_iterate_phdr(visit, &search)) return -1;
  result[4] = search.frames; /* dlfo_eh_frame */
  return 0;
}
"""


@dataclass(frozen=True)
class System:
    """A C compiler for a loader, and a TensorFlow of four symbols that this loader can load."""

    tag: str
    compiler: tuple

    def build(self, output, text, *link):
        output.parent.mkdir(parents=True, exist_ok=True)
        source = output.with_name(output.name + ".c")
        source.write_text(text)
        flags = ("-shared", "-fPIC", "-Wl,--no-as-needed,-rpath,$ORIGIN")
        run(*self.compiler, *flags, source, *link, "-o", output)
        return output

    def tensorflow(self, folder):
        package = folder / "tensorflow"
        for name in ("libtensorflow_framework.so.2", "libtensorflow_cc.so.2"):
            self.build(package / name, _FRAMEWORK, f"-Wl,-soname,{name}")
        (package / "python").mkdir()
        (package / "python/pywrap_dlopen_global_flags.py").touch()
        (folder / "tensorflow_cpu-2.99.0.dist-info").mkdir()
        # Its rpath serves only its own dependencies, and libstdc++ must find the same libm.
        libraries = ("-Wl,--no-as-needed", "-ldl", "-lm")
        run(*self.compiler, SOURCES / "host.c", *libraries, "-o", folder / "host")
        return Mini(folder, "x86_64")


def _old_packages():
    """glibc 2.17, and a C++ runtime that was built for it."""

    def make(folder):
        channel = ("--override-channels", "-c", "conda-forge")
        packages = ("sysroot_linux-64=2.17", "libstdcxx=14")
        run("micromamba", "create", "-qy", "-p", folder / "env", *channel, *packages)

    return cached("tools", "glibc-2.17-libstdc++-14", make) / "env"


def old_cxx_runtime(_):
    """What a C++ library needs on its link line, to load on `old_glibc`."""
    folder = _old_packages() / "lib"
    return (folder / "libstdc++.so.6", folder / "libgcc_s.so.1", f"-Wl,-rpath,{folder}")


def old_glibc():
    root = _old_packages() / "x86_64-conda-linux-gnu/sysroot"
    loader = f"-Wl,--dynamic-linker,{root}/lib64/ld-2.17.so,-rpath,{root}/lib64"
    flags = (f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/lib64", f"-L{root}/usr/lib64")
    return System("manylinux2014_x86_64", ("gcc", *flags, loader))


def musl():
    return System("musllinux_1_2_x86_64", ("musl-gcc", "-Wl,--eh-frame-hdr"))


def musl_cxx_runtime(folder):
    """The same for `musl`: exceptions, type information and `new`, built in a folder."""
    support, unwinder = (
        run("g++", f"-print-file-name={name}").strip() for name in ("libsupc++.a", "libgcc_s.so.1")
    )
    whole = ("-Wl,--whole-archive", support, "-Wl,--no-whole-archive")
    links = (shutil.copy(unwinder, folder), f"-Wl,-rpath,{folder}")
    soname = "-Wl,-soname,libstdc++.so.6"
    return (musl().build(folder / "libstdc++.so.6", _GLIBC_ONLY, *whole, *links, soname), *links)
