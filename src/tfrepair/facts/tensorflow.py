"""What holds for every release of TensorFlow, and has no field in its profile.

Whatever differs between releases is read from the target instead. Symbol names are mangled.
"""

import re

from tfrepair.facts import gpu
from tfrepair.facts.profiles import TENSORFLOW
from tfrepair.support.patterns import regex

# Distributions

PACKAGE = TENSORFLOW.module  # its folder in site-packages; the paths below are relative to that
DISTRIBUTIONS = TENSORFLOW.distributions
# Builds of other source than the release of their number. `tf-nightly` may be an empty wheel too.
FORKS = tuple(name for name in DISTRIBUTIONS if name.endswith("-rocm"))
NIGHTLIES = tuple(name for name in DISTRIBUTIONS if "nightly" in name and name not in FORKS)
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
DIST_INFO = regex(
    rf"({'|'.join(name.replace('-', '_') for name in DISTRIBUTIONS)}|tf_nightly\w*)"
    r"-([^-]+)\.dist-info$",
    re.IGNORECASE,
)
VERSION_FILE = "tools/pip_package/setup.py"  # for a package folder that has no metadata beside it
VERSION_LINE = regex(rb"^_VERSION = '([\w.+-]+)'", re.MULTILINE)
HEADERS = "include"
# The first NumPy with which releases up to each one cannot be imported, though some admit it. NumPy
# 2 changed the C interface. In 2.6 `issubdtype` is built in, so TensorFlow cannot label it.
TOO_NEW_NUMPY = {(2, 17): "2", (2, 22): "2.6"}

# Libraries

LIBRARY_ROLES, library_role = TENSORFLOW.libraries, TENSORFLOW.role
LIBRARY_PLACES = ("*tensorflow_*", "python/*tensorflow_*")  # globs for where they lie
# Globs for their file names, which a bundler must leave out.
LIBRARY_GLOBS = (
    *("libtensorflow_framework*", "libtensorflow_cc*"),
    *("_pywrap_tensorflow_*", "lib_pywrap_tensorflow_*"),
)
SYMBOL_VERSION = "tensorflow"  # what their ELF exports carry, in the releases that have one
# The standalone C library, which a wheel may ship as an engine of its own: as a dependency names
# it, and as a file in a wheel, where it may have a bundler's hash.
ENGINE_DEPENDENCY = regex(r"(?:lib)?tensorflow\.(?:so|dll|dylib|\d)")
ENGINE_FILE = regex(r"(?:lib)?tensorflow[.-]")
# Libraries that ops commonly link, and that hold no C++ of TensorFlow's, protobuf's or abseil's.
UNRELATED_LIBRARY = regex(
    rf"lib(?:{gpu.LIBRARIES}|z|bz2|lzma|ssl|crypto|mpi(?:_cxx|cxx|ch)?|omp|iomp5)"
    r"(?:-[0-9a-f]{8,})*\."
)


def is_own_module(path: str) -> bool:
    """Return whether this is TensorFlow's main extension module, in the place where it belongs."""
    return path.split("/")[-2:-1] == ["python"] and library_role(path) == LIBRARY_ROLES[-1]


# Loading

GLOBAL_MODE_FILE = TENSORFLOW.global_if
PLUGIN_FOLDER = "tensorflow-plugins"  # beside the package; each library in it is opened on import
# From pluggable_device_plugin_init.cc. GetPjrtApi is looked up only after TFNPD_InitPlugin is
# found, so it is left out.
INIT_DEVICE, INIT_KERNEL, INIT_GRAPH = "SE_InitPlugin", "TF_InitKernel", "TF_InitGraph"
PLUGIN_ENTRY_POINTS = frozenset(
    (INIT_DEVICE, INIT_KERNEL, INIT_GRAPH, "TFNPD_InitPlugin", "TF_InitProfiler")
)

# Symbols

PROTO_ROOTS = tuple(folder.rstrip("/") for folder in TENSORFLOW.protos)  # and their packages
API_NAMESPACES, C_API_PREFIXES = TENSORFLOW.namespaces, TENSORFLOW.c_prefixes
NAMESPACES = frozenset((*API_NAMESPACES, *TENSORFLOW.other_namespaces))
# A pattern for how one of its .proto files starts in a symbol's name, where "/" is "_2f".
PROTO_PATH = f"(?:{'|'.join(PROTO_ROOTS)})_2f"

# Ops

# REGISTER_OP and REGISTER_KERNEL_BUILDER build these messages in every op library, through
# TensorFlow's code alone.
REGISTRATION_MESSAGES = ("tensorflow::FullTypeDef", "tensorflow::KernelDef")
defines_op = TENSORFLOW.is_op_definition
# From kernel_def_builder.h and op_kernel.h, and the C API's kernels.h.
_REGISTERS_KERNEL = regex("KernelDefBuilder|OpKernelRegistrar|TF_Register|TF_NewKernelBuilder")
_OP_INTERFACE = regex("OpDefBuilder|KernelDefBuilder|OpKernel|InferenceContext")


def registers_op(name: str) -> bool:
    """Return whether code that uses this symbol registers an op, or a kernel for one."""
    return defines_op(name) or bool(_REGISTERS_KERNEL.search(name))


def is_op_interface(name: str) -> bool:
    """Return whether this symbol is of the C++ classes that register or run an op.

    Their users are handed definitions and attributes, which are messages.
    """
    return bool(_OP_INTERFACE.search(name))
