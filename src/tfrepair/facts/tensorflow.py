"""What is particular to TensorFlow and holds for every release: its names and its conventions.

Whatever differs between releases is read from the target instead. Symbol names are mangled.
"""

import re

from tfrepair.facts import gpu
from tfrepair.facts.libraries import LIBRARY_NAME

# Distributions

PACKAGE = "tensorflow"  # its folder in site-packages; the paths below are relative to that
# Builds of other source than the release of their number. `tf-nightly` may be an empty wheel too.
NIGHTLIES = (
    *("tf-nightly", "tf-nightly-cpu", "tf-nightly-macos", "tf-nightly-intel"),
    "tf-nightly-cpu-aws",
)
FORKS = ("tensorflow-rocm", "tf-nightly-rocm")
DISTRIBUTIONS = (
    *("tensorflow", "tensorflow-cpu", "tensorflow-macos", "tensorflow-intel"),
    *("tensorflow-aarch64", "tensorflow-cpu-aws", "tensorflow-gpu", *FORKS, *NIGHTLIES),
)
DISTRIBUTION_PREFIXES = ("tensorflow", "tf-")  # of those, and of the nightly builds
# Where the libraries of each format and architecture are published. In some releases `tensorflow`
# itself is an empty wheel that only requires one of the others.
PUBLISHED_AS: dict[tuple[str, str], tuple[str, ...]] = {
    ("elf", "x86_64"): ("tensorflow-cpu", "tensorflow"),
    ("elf", "aarch64"): ("tensorflow", "tensorflow-cpu-aws", "tensorflow-aarch64"),
    ("macho", "aarch64"): ("tensorflow", "tensorflow-macos"),
    ("macho", "x86_64"): ("tensorflow", "tensorflow-macos"),
    ("pe", "x86_64"): ("tensorflow", "tensorflow-intel", "tensorflow-cpu"),
}
# What such an empty `tensorflow` installs on one platform or another.
STAND_INS = ("tensorflow-macos", "tensorflow-intel", "tensorflow-aarch64", "tensorflow-cpu-aws")
# The name and version in an installed distribution's metadata folder.
DIST_INFO = re.compile(
    rf"({'|'.join(name.replace('-', '_') for name in DISTRIBUTIONS)}|tf_nightly\w*)"
    r"-([^-]+)\.dist-info$",
    re.IGNORECASE,
)
VERSION_FILE = "tools/pip_package/setup.py"  # for a package folder that has no metadata beside it
VERSION_LINE = re.compile(rb"^_VERSION = '([\w.+-]+)'", re.MULTILINE)
HEADERS = "include"
# The first NumPy with which releases up to each one cannot be imported, though some admit it. NumPy
# 2 changed the C interface. In 2.6 `issubdtype` is built in, so TensorFlow cannot label it.
TOO_NEW_NUMPY = {(2, 17): "2", (2, 22): "2.6"}

# Libraries

# Those that `import tensorflow` loads for others to bind to. Each depends on the ones before it.
LIBRARY_ROLES = (
    "tensorflow_framework",
    "tensorflow_cc",
    "tensorflow_common",
    "tensorflow_internal",
)
LIBRARY_PLACES = ("*tensorflow_*", "python/*tensorflow_*")  # globs for where they lie
# Globs for their file names, which a bundler must leave out.
LIBRARY_GLOBS = (
    *("libtensorflow_framework*", "libtensorflow_cc*"),
    *("_pywrap_tensorflow_*", "lib_pywrap_tensorflow_*"),
)
SYMBOL_VERSION = "tensorflow"  # what their ELF exports carry, in the releases that have one
# auditwheel and delvewheel add a hash to the name of a library that they bundle.
_LIBRARY = re.compile(rf"(?:lib)?(?:_pywrap_)?({'|'.join(LIBRARY_ROLES)})(?:-[0-9a-f]{{8,}})*\.")
# The standalone C library, which a wheel may ship as an engine of its own: as a dependency names
# it, and as a file in a wheel, where it may have a bundler's hash.
ENGINE_DEPENDENCY = re.compile(r"(?:lib)?tensorflow\.(?:so|dll|dylib|\d)")
ENGINE_FILE = re.compile(r"(?:lib)?tensorflow[.-]")
# Libraries that ops commonly link, and that hold no C++ of TensorFlow's, protobuf's or abseil's.
UNRELATED_LIBRARY = re.compile(
    rf"lib(?:{gpu.LIBRARIES}|z|bz2|lzma|ssl|crypto|mpi(?:_cxx|cxx|ch)?|omp|iomp5)"
    r"(?:-[0-9a-f]{8,})*\."
)


def library_role(path: str) -> str | None:
    """Return the one of `LIBRARY_ROLES` that a file name or dependency stands for, if any."""
    name = path.rpartition("/")[2]
    match = _LIBRARY.match(name)
    return match[1] if match and LIBRARY_NAME.search(name) else None


def is_own_module(path: str) -> bool:
    """Return whether this is TensorFlow's main extension module, in the place where it belongs."""
    return path.split("/")[-2:-1] == ["python"] and library_role(path) == LIBRARY_ROLES[-1]


# Loading

# A release that has this file opens its libraries with RTLD_GLOBAL.
GLOBAL_MODE_FILE = "python/pywrap_dlopen_global_flags.py"
PLUGIN_FOLDER = "tensorflow-plugins"  # beside the package; each library in it is opened on import
# From pluggable_device_plugin_init.cc. GetPjrtApi is looked up only after TFNPD_InitPlugin is
# found, so it is left out.
INIT_DEVICE, INIT_KERNEL, INIT_GRAPH = "SE_InitPlugin", "TF_InitKernel", "TF_InitGraph"
PLUGIN_ENTRY_POINTS = frozenset(
    (INIT_DEVICE, INIT_KERNEL, INIT_GRAPH, "TFNPD_InitPlugin", "TF_InitProfiler")
)

# Symbols

MAIN_NAMESPACE = "tensorflow"
PROTO_ROOTS = (MAIN_NAMESPACE, "tsl", "xla")  # top folders, and packages, of its .proto files
API_NAMESPACES = (*PROTO_ROOTS, "stream_executor")  # nothing but TensorFlow provides these
NAMESPACES = frozenset((*API_NAMESPACES, "nsync", "toco", "stablehlo"))
C_API_PREFIXES = ("TF_", "TFE_")  # this interface is stable, and passes only bytes and handles
# A pattern for how one of its .proto files starts in a symbol's name, where "/" is "_2f".
PROTO_PATH = f"(?:{'|'.join(PROTO_ROOTS)})_2f"

# Ops

# REGISTER_OP and REGISTER_KERNEL_BUILDER build these messages in every op library, through
# TensorFlow's code alone.
REGISTRATION_MESSAGES = ("tensorflow::FullTypeDef", "tensorflow::KernelDef")
# From op_def_builder.h, kernel_def_builder.h and op_kernel.h, and the C API's ops.h and kernels.h.
_DEFINES_OP = re.compile("OpDefBuilder|TF_RegisterOpDefinition")
_REGISTERS_KERNEL = re.compile("KernelDefBuilder|OpKernelRegistrar|TF_Register|TF_NewKernelBuilder")
_OP_INTERFACE = re.compile("OpDefBuilder|KernelDefBuilder|OpKernel|InferenceContext")


def defines_op(name: str) -> bool:
    """Return whether code that uses this symbol adds an op's definition to the registry."""
    return bool(_DEFINES_OP.search(name))


def registers_op(name: str) -> bool:
    """Return whether code that uses this symbol registers an op, or a kernel for one."""
    return defines_op(name) or bool(_REGISTERS_KERNEL.search(name))


def is_op_interface(name: str) -> bool:
    """Return whether this symbol is of the C++ classes that register or run an op.

    Their users are handed definitions and attributes, which are messages.
    """
    return bool(_OP_INTERFACE.search(name))
