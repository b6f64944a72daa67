"""What initialisers call: of protobuf, of abseil, and of the C and C++ runtimes."""

import re
from functools import lru_cache

from tfrepair.support.patterns import regex

# These take the table of the .proto file that they register.
_ADDS_FILE = regex(r"6google8protobuf8internal\d+AddDescriptors|AddDescriptors\w*@internal@")
# Each is guarded by a flag or a `once`, so that any file may call it.
_REPEATABLE = regex(r"AddDescriptors|InitProtobufDefaults|InitSCC|VerifyVersion")
# The namespaces that protobuf and abseil forbid their users, in both manglings. Abseil's logging
# macros expand to calls of one of them.
_PRIVATE = regex(
    r"_ZN[KL]?(?:6google8protobuf8internal|4absl(?:12lts_\d{8})?\d+(?!log_)[a-z_]+_internal)"
    r"|\?.*?@(?:internal@protobuf@google|(?!log_)[a-z_]+_internal@(?:lts_\d+@)?absl)@@"
)
_PIECES = ("_Z41__static_initialization_and_destruction", "__cxx_global_var_init")
_STD = r"_ZN?K?St(?:7__cxx11|3__1|3_V2)?"
_CONFINED = (
    # memory and text
    r"(?:__)?(?:w?mem(?:p?cpy|move|set|cmp|r?chr)|st[rp]n?cpy|strn?cat|v?snprintf)(?:_chk)?",
    r"(?:str|wcs)(?:n?len|n?cmp|n?casecmp|r?chr|str|c?spn|n?dup|to(?:u?ll?|[df]))",
    r"memset_pattern\d+|bcmp|_?_?bzero|(?:[mc]|re)alloc|free",
    r"_Z[nd][wal].*|\?\?(?:2|3|_U|_V)@.*|_ZN?K?S[sa].*",
    _STD + r"\d+(?:basic_stringI|to_string|nothrow|_Rb_tree_[dir]|_Hash_bytes|__next_prime).*",
    _STD + r"(?:8__detail)?\d+(?:_Prime_rehash_policy|_List_node_base|_Sp_make_shared_tag).*",
    # questions about the machine
    r"getenv|sysconf|getpagesize|(?:__)?getauxval|time|clock_gettime|__errno_location",
    r"__libc_single_threaded|" + _STD + r"6chrono.*",
    # locks, and what runs once
    r"(?:__)?pthread_(?:(?:mutex|rwlock|cond)(?:attr)?_\w+|once|key_create)|__once_proxy",
    r"_(?:Mtx|Cnd)_\w+|Initialize(?:CriticalSection|SRWLock)\w*|_Init_thread_\w+|_tls_index",
    _STD + r"\d+(?:(?:recursive_)?mutex|condition_variable|__once_call|__call_once).*",
    # every file that includes <iostream> has its own
    _STD + r"(?:8ios_base4Init|L?8__ioinit|21ios_base_library_init).*",
    # destructors, exceptions and failures
    r"atexit|__dso_handle|__cxa_\w+|_Unwind_\w+|__g(?:xx|cc)_personality\w+|__clang_call_terminate",
    r"abort|__assert_\w+|_CxxThrowException|__std_(?:terminate|exception_\w+)|_invalid_param\w+",
    _STD + r"\d+(?:__throw_|terminatev|exception|bad_|[a-z]+_error|__glibcxx_assert|__libcpp_).*",
    r"\?_X\w+@std@@.*",
    # what a compiler adds by itself
    r"__(?:stack_chk|security|aarch64|[atm]san|ubsan|sanitizer|cyg_profile)_\w+|_?mcount",
    r"__tls_get_addr|_tlv_\w+|_*chkstk\w*|__fentry__|__(?:u?div|u?mod|popcount)[dt]i[23]",
)


def adds_file(function: str) -> bool:
    return bool(_ADDS_FILE.search(function))


def is_repeatable(function: str) -> bool:
    return bool(_REPEATABLE.search(function))


def is_private(name: str) -> bool:
    """Whether only the sources of protobuf or abseil, and generated code, may name it."""
    return bool(_PRIVATE.match(name))


def is_piece(function: str) -> bool:
    """Whether it is a part of a file's initialiser that the compiler did not inline."""
    return function.startswith(_PIECES)


@lru_cache(maxsize=4096)
def is_confined(name: str) -> bool:
    """Whether this part of the runtime is known to change nothing but what it is given.

    Constructing an object takes no more than these. Any other may have an effect that lasts.
    """
    return bool(re.fullmatch("|".join(_CONFINED), name))
