"""Well-known libraries that TensorFlow holds: their symbols, and where each has its version.

These only give messages their words. No repair depends on them.
"""

from typing import NamedTuple

OPENSSL = "OpenSSL"  # and its forks, which have its symbols
# What TensorFlow has in a library's place, where that has another name.
IN_TENSORFLOW = {OPENSSL: "BoringSSL"}

# C++ libraries, by namespace.
NAMESPACES = {
    "bssl": OPENSSL,
    "dnnl": "oneDNN",
    "Eigen": "Eigen",
    "flatbuffers": "FlatBuffers",
    "highwayhash": "HighwayHash",
    "Json": "JsonCpp",
    "jxl": "libjxl",
    "re2": "RE2",
    "riegeli": "Riegeli",
    "snappy": "Snappy",
    "tflite": "TensorFlow Lite",
}

# A pattern for the start of each library's C symbols, and of its versioned namespaces. The first
# that matches holds.
PREFIXES = {
    "zstd": r"(?:ZSTD(?:MT)?|ZDICT|HUF|FSE|HIST|POOL)_|ERR_getErrorString$",
    OPENSSL: r"(?:SSL|D?TLS|SSLv23|D?TLSv1\w*|EVP|X509(?:V3|v3|at)?|ASN1|BN|BIO|PEM|CRYPTO|OPENSSL"
    r"|OpenSSL|BORINGSSL|EC|ECDSA|ECDH|RSA|DSA|DH|ERR|OBJ|RAND|AES|DES|RC4|BUF|CMAC|HMAC|HKDF|ENGINE"
    r"|FIPS|N?CONF|PKCS\d+|MD[45]|SHA\d+|CB[BS]|GENERAL_NAMES?|[id]2[id]|sk|bn|ec|ssl|asn1)(?:_|$)",
    "zlib": r"(?:de|in)flate|(?:crc|adler)32(?:$|_z|_combine)|(?:un)?compress(?:2|Bound)?$"
    r"|gz[a-z_]+(?:64)?$|zlib[A-Z]|zError$|zc(?:alloc|free)$|z_errmsg$|_tr_|get_crc_table$",
    "curl": r"[Cc]urlx?_",
    "SQLite": r"sqlite3",
    "libjpeg": r"jpeg(?:12|16)?_|j(?:12|16)?init_|jsimd_",
    "libpng": r"png_",
    "libwebp": r"WebP[A-Z]|VP8[A-Z]|SharpYuv",
    "giflib": r"[DE]?Gif[A-Z]",
    "Brotli": r"_?k?Brotli[A-Z]",
    "Snappy": r"snappy_",
    "hwloc": r"hwloc_",
    "LMDB": r"mdb_",
    "ICU": r"icu_\d+$|u[a-z0-9]*_[a-zA-Z0-9_]+_\d\d$",
    "FarmHash": r"farmhash",
    "c-ares": r"ares_",
    "upb": r"_?upb_",
}


class VersionText(NamedTuple):
    """A library that defines `witness` has a string with its `version`, and perhaps its `name`."""

    library: str
    witness: str
    pattern: bytes


class VersionNumber(NamedTuple):
    """`witness` is a function that only returns the version, as three digits in this base."""

    library: str
    witness: str
    base: int


_NUMBER = rb"(?P<version>\d+\.\d+\.\d+[a-z]{0,2})"
# The date tells OpenSSL's own text from one that only mentions a release.
_DATED = rb"(?P<name>OpenSSL) " + _NUMBER + rb"[-+\w]{0,12} +(?:FIPS +)?\d\d? \w{3} \d{4}\0"
_ZLIB = rb"flate (?P<version>\d+\.\d+(?:\.\d+)?) Copyright 1995-"

# Of several for one library, the first that is found holds.
VERSIONS: tuple[VersionText | VersionNumber, ...] = (
    VersionText(OPENSSL, "awslc_version_string", rb"(?P<name>AWS-LC) (?:FIPS )?" + _NUMBER),
    VersionText(OPENSSL, "OpenSSL_version", _DATED),
    VersionText(OPENSSL, "SSLeay_version", _DATED),
    VersionText(OPENSSL, "OpenSSL_version", rb"(?P<name>LibreSSL) " + _NUMBER + rb"\0"),
    VersionText(OPENSSL, "CRYPTO_BUFFER_new", rb"(?P<name>BoringSSL)"),
    VersionText("curl", "curl_version", rb"libcurl/" + _NUMBER),
    VersionText("zlib", "deflate", _ZLIB),
    VersionText("zlib", "inflate", _ZLIB),
    VersionText("libjpeg", "jpeg_std_error", rb"(?P<name>libjpeg-turbo) version " + _NUMBER),
    VersionText("libjpeg", "jpeg_std_error", rb"\0(?P<version>\d+[a-z]?)  \d\d?-\w{3}-\d{4}\0"),
    VersionNumber("libpng", "png_access_version_number", 100),
    VersionNumber("SQLite", "sqlite3_libversion_number", 1000),
    VersionNumber("zstd", "ZSTD_versionNumber", 100),
    VersionNumber("Brotli", "BrotliDecoderVersion", 1 << 12),
    VersionNumber("Brotli", "BrotliEncoderVersion", 1 << 12),
    VersionNumber("libwebp", "WebPGetDecoderVersion", 1 << 8),
)

# Bazel compiles generated files under the first, and other repositories' under the second.
BAZEL_PATHS = (b"bazel-out/", b"\0external/")
