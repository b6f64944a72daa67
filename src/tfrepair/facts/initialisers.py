"""What initialisers call: of protobuf (generated_message_util.cc, common.cc), and of libc."""

import re

# These take the table of the .proto file that they register.
_ADDS_FILE = re.compile(r"6google8protobuf8internal\d+AddDescriptors|AddDescriptors\w*@internal@")
# Each is guarded by a flag or a `once`, so that any file may call it.
_REPEATABLE = re.compile(r"AddDescriptors|InitProtobufDefaults|InitSCC|VerifyVersion")
_EFFECTLESS = re.compile(
    r"(?:str|mem)[a-z]+|[mc]alloc|free|getenv|sysconf|getpagesize|time|clock_gettime"
    r"|pthread_(?:(?:mutex|rwlock|cond)(?:attr)?_\w+|once|key_create)"
    r"|_(?:Mtx|Cnd)_init\w*|Initialize(?:CriticalSection|SRWLock)\w*"
)


def adds_file(function: str) -> bool:
    return bool(_ADDS_FILE.search(function))


def is_repeatable(function: str) -> bool:
    return bool(_REPEATABLE.search(function))


def is_effectless(function: str) -> bool:
    """Whether this C function changes nothing but its result, or the object that it is given."""
    return bool(_EFFECTLESS.fullmatch(function))
