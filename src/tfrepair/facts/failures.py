"""Runtimes that fail in known ways, whichever package brings them."""

# A library that defines one of these runs OpenMP's threads: GNU's, or LLVM's and Intel's.
OPENMP_ENTRIES = ("GOMP_parallel_start", "__kmpc_fork_call")
# Each with what it costs. MKL then uses GNU's runtime and not Intel's.
OPENMP_VARIABLES = (
    ("MKL_THREADING_LAYER", "GNU", ""),
    ("OMP_NUM_THREADS", "1", ", which gives up OpenMP's threads"),
    ("KMP_DUPLICATE_LIB_OK", "TRUE", ", which Intel warns may give wrong results"),
)
# The C library's functions in which a thread waits for another.
WAITING = r"futex|lll_lock|pthread_(?:cond|join|clockjoin|mutex|barrier)|sem_\w*wait|\bsyscall\b"
# Bytes that glibc 2.32 and later set aside for libraries that are opened later.
MORE_STATIC_TLS = "glibc.rtld.optional_static_tls=1048576"
# Where Qt is told to look for plugins, and the library that a plugin must share with its host.
QT_VARIABLES = ("QT_QPA_PLATFORM_PLUGIN_PATH", "QT_PLUGIN_PATH")
QT_CORE = r"libQt\d+Core"

NUMPY = "numpy"
# What `import_array` asks for. Headers of NumPy 2 try its private module first.
NUMPY_1_MODULES = (b"numpy.core._multiarray_umath", b"numpy.core.multiarray")
NUMPY_2_MODULES = (b"numpy._core", b"NumpyVersion")
NUMPY_API = b"_ARRAY_API"
