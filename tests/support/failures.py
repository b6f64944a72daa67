"""Small packages that fail in each way that only a run, or the question "can it load", shows."""

from tests.support import packages as p
from tests.support.cache import cached, digest
from tests.support.wheels import make_wheel


def release(folder, files, name, version):
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    return make_wheel(folder / version, {**files, f"{name}-1.0.dist-info/METADATA": metadata}, name)


def c(text, *flags):
    return p.native(f'extern "C" {{ {text} }}', *flags)


def named(soname, text, *flags):
    return c(text, f"-Wl,-soname,{soname}", *flags)


def versioned(soname, *versions):
    """Each version has one function, `at` and its number."""
    text = "".join(f"API_{v} {{ global: at{v}; }};" for v in versions)
    script = cached("doctor", digest(text), lambda f: (f / "v").write_text(text)) / "v"
    functions = "".join(f"int at{v}() {{ return 42; }}" for v in versions)
    return named(soname, functions, f"-Wl,--version-script={script}")


def beside(folder, built_for, installed, module, requires="base<2", **options):
    """`user` is built for one library of `base`, and another is installed."""
    soname, library = installed
    base = release(folder, {"base/__init__.py": "", f"base/{soname}": library}, "base", "2.0")
    text, call = module
    linked = p.extension(text, call, built_for, "-Wl,-rpath,$ORIGIN/../base")
    return base, p.package(folder, "user", linked, requires=[requires], **options)


def other_soname(folder, **options):
    old, new = (named(f"libbase.so.{n}", "int run() { return 42; }") for n in (1, 2))
    module = 'extern "C" int run();', "run()"
    return beside(folder, old, ("libbase.so.2", new), module, **options)


def other_signature(folder, old="int", new="long"):
    def library(kind):
        text = f"#include <string>\nnamespace base {{ int Run({kind}) {{ return 42; }} }}"
        return p.native(text, "-Wl,-soname,libbase.so")

    module = f"namespace base {{ int Run({old}); }}", "base::Run(1)"
    return beside(folder, library(old), ("libbase.so", library(new)), module)


def other_abi(folder):
    text = "#include <string>\nnamespace base { int Run(std::string) BODY }"
    old, new = (
        p.native(text.replace("BODY", "{ return 42; }"), "-Wl,-soname,libbase.so", *flags)
        for flags in (["-D_GLIBCXX_USE_CXX11_ABI=0"], [])
    )
    module = "#define _GLIBCXX_USE_CXX11_ABI 0\n" + text.replace("BODY", ";"), 'base::Run("")'
    return beside(folder, old, ("libbase.so", new), module)


def older_version(folder):
    new, old = versioned("libbase.so", 1, 2), versioned("libbase.so", 1)
    return beside(folder, new, ("libbase.so", old), ('extern "C" int at2();', "at2()"), "base>2")


def newer_libstdcxx(folder):
    text = "GLIBCXX_3.4.99 { global: future; };"
    script = cached("doctor", digest(text), lambda f: (f / "v").write_text(text)) / "v"
    flags = ("-nostdlib", f"-Wl,--version-script={script}")
    runtime = named("libstdc++.so.6", "int future() { return 42; }", *flags)
    return (p.package(folder, "user", p.calling("future", runtime)),)


def needing(folder, soname, source=p.IMPORTS):
    module = p.calling("run", named(soname, "int run() { return 42; }"))
    return (p.package(folder, "user", module, source=source),)


def crashing(folder, body="*(volatile int*)0", text="", name="user", files=None):
    text += f"\n__attribute__((noinline)) int Explode() {{ return {body}; }}"
    return (p.package(folder, name, p.extension(text, "Explode() + 1"), files),)


def static_tls(folder):
    """Either fits into glibc's reserve, and both do not."""

    def holding(name):
        text = f'static __thread char {name}[1100] __attribute__((tls_model("initial-exec")));'
        return p.package(folder, name, p.extension(text, f"42 + {name}[7]++ * 0"))

    return holding("one"), holding("two")


def two_openmp(folder):
    """Like LLVM's and Intel's, each runtime leaves a mark in the environment."""
    text = """#include <stdio.h>
#include <stdlib.h>
extern "C" int __kmpc_fork_call() {
  static bool started;
  if (!started && getenv("__KMP_REGISTERED") && !getenv("KMP_DUPLICATE_LIB_OK")) {
    fputs("OMP: Error #15: Initializing NAME, but found libomp.so already initialized.\\n", stderr);
    abort();
  }
  started = true;
  return setenv("__KMP_REGISTERED", "1", 1) + 42;
}"""

    def bundling(name, soname):
        runtime = p.native(text.replace("NAME", soname), f"-Wl,-soname,{soname}")
        module = p.calling("__kmpc_fork_call", runtime)
        return p.package(folder, name, module, {f"{name}/{soname}": runtime})

    return bundling("one", "libomp.so"), bundling("two", "libiomp5.so")


def foreign_plugin(folder):
    """`one` points Qt at its own plugins, and the Qt of `two` then opens one."""
    text = """#include <dlfcn.h>
#include <stdlib.h>
extern "C" int start() {
  const char* path = getenv("QT_QPA_PLATFORM_PLUGIN_PATH");
  if (path && dlopen(path, RTLD_NOW)) abort();
  return 42;
}"""
    theirs, ours = (
        p.native(text, f"-Wl,-soname,{name}")
        for name in ("libQt5Core-0123abcd.so.5", "libQt5Core.so.5")
    )
    plugin = c("int start(); int plugin() { return start(); }", theirs, "-Wl,-rpath,$ORIGIN")
    source = (
        "import os\nanswer = lambda: 42\n"
        "os.environ['QT_QPA_PLATFORM_PLUGIN_PATH'] = os.path.dirname(__file__) + '/libqxcb.so'"
    )
    files = {"one/__init__.py": source, "one/libqxcb.so": plugin}
    return (
        make_wheel(folder, {**files, "one/libQt5Core-0123abcd.so.5": theirs}, name="one"),
        p.package(folder, "two", p.calling("start", ours), {"two/libQt5Core.so.5": ours}),
    )


def older_numpy(folder):
    """A module with the strings of NumPy 1's headers calls an entry that NumPy 2 leaves null."""
    files = {"numpy/__init__.py": "from . import _ext", "numpy/_ext.so": p.extension("", "2")}
    text = """const char* volatile asked[] = {"numpy.core._multiarray_umath", "_ARRAY_API"};
int (*volatile entry)();"""
    module = p.extension(text, "entry() + 1")
    return (
        release(folder, files, "numpy", "2.1.0"),
        p.package(folder, "user", module, source=f"import numpy\n{p.IMPORTS}"),
    )


def every_site(folder, version):
    """Like TensorFlow, it opens its kernels in each site-packages."""
    function = f"run{version.replace('.', '')}"
    core = named("libcore.so", f"int {function}() {{ return 42; }}")
    kernel = c(f"int {function}(); int kernel() {{ return {function}(); }}", core)
    source = f"""import ctypes, glob, site, sys
{p.IMPORTS}
for folder in {{*site.getsitepackages(), *sys.path}}:
    list(map(ctypes.CDLL, glob.glob(folder + "/user/kernels/*.so")))
"""
    files = {"user/libcore.so": core, "user/kernels/kernel.so": kernel}
    files |= {"user/_ext.so": p.calling(function, core), "user/__init__.py": source}
    return release(folder, files, "user", version)


def program_made_global(folder, *names):
    """Nothing in these collides, until the program itself opens `one` with RTLD_GLOBAL."""
    wheels = [p.package(folder, "one", p.codec(1))]
    return wheels + [p.package(folder, name, p.codec(n)) for n, name in enumerate(names, 2)]


OPENS_GLOBALLY = "import ctypes, one\nctypes.CDLL(one._ext.__file__, ctypes.RTLD_GLOBAL)\n"
