"""Interfaces whose builds stand in for each other, and the libraries that every process has."""

from tfrepair.support.patterns import regex

# glibc, musl and the compiler's support library. Their names and versions are a contract.
BASE_LIBRARY = regex(
    r"(?:lib(?:c|m|dl|rt|util|pthread|resolv|nsl|anl|mvec|gcc_s)|ld-linux[\w-]*|ld-musl[\w-]*"
    r"|libc\.musl-\w+)\.so"
)
CXX_RUNTIME = "libstdc++.so.6"

# C interfaces that keep old programs working across releases and implementations, and whose objects
# are made and used by one side only. Serving a caller from another build is what they are for.
STABLE_NAME = regex(
    "|".join(
        (
            r"(?:zng_|z_)?(?:adler32|crc32|(?:un)?compress|(?:de|in)flate|get_crc_table|gz|z[Elc])",
            r"_tr_|z_errmsg|_(?:dist|length)_code$",  # the rest of zlib
            r"BZ2_|lzma_|XML_|LZ4|XXH|ffi_|uuid_",
            r"GOMP_|GOACC_|GOMP$|omp_|ompc_|ompt_|acc_|kmpc?_",  # OpenMP
            r"cblas_|LAPACKE?_|(?:[sdcz]|i[sdcz])[a-z0-9]{2,7}_(?:64_)?$|xerbla|lsame|ila\w+_$",
            r"_gfortran_|quadmath_",
            r"cu[A-Z]|cuda[A-Z]|cublas|cudnn|cufft|curand|cusolver|cusparse|cupti|nvrtc|nvtx|nvJit|nccl",
            r"(?:mi|je|tc)_|scalable_|mall(?:opt|info)|[dnrsx]allocx$|sdallocx$|mallctl",
            r"P?MPI_",
        )
    )
)
# Interfaces that are as stable, but have grown: another build will do if it serves every call.
TOLERANT_NAME = regex(
    r"(?:ZSTDv?|ZDICT|ZBUFF|FSE|HUF|HIST|POOL|COVER|ERR_getErrorString)(?:_|MT_|\d|$)|_?k?Brotli"
    r"|div(?:sufsort|bwt)$|g_debuglevel$|_ZNK?6snappy|snappy_|utf8_range_|xcb_|Xau[A-Z]|[DE]?Gif[A-Z]"
)
# The C++ of this namespace has a stable binary interface for each soname, and is versioned inside.
STABLE_NAMESPACES = frozenset(("tbb",))


# The parts of the C library that every CPython links, by glibc's names and by musl's.
PYTHON_LINKS = ("libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2", "libutil.so.1")
MUSL = "libc.musl-{arch}.so.1"
# Python or TensorFlow links each of these, so a library may use them and not link them.
ALWAYS_LOADED = (*PYTHON_LINKS, "librt.so.1", "libgcc_s.so.1", CXX_RUNTIME)
# C functions that a compiler may call or expand in place, as it likes.
INLINED_BY_COMPILERS = frozenset(
    (*("memcpy", "memmove", "memset", "memcmp", "memchr"), *("strlen", "strcmp", "ceil", "floor"))
)
