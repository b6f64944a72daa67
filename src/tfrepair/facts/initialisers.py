"""What protobuf's own initialisers call (see generated_message_util.cc and common.cc)."""

import re

# These take the table of the .proto file that they register.
_ADDS_FILE = re.compile(r"6google8protobuf8internal\d+AddDescriptors|AddDescriptors\w*@internal@")
# Each is guarded by a flag or a `once`, so that any file may call it.
_REPEATABLE = re.compile(r"AddDescriptors|InitProtobufDefaults|InitSCC|VerifyVersion")


def adds_file(function: str) -> bool:
    return bool(_ADDS_FILE.search(function))


def is_repeatable(function: str) -> bool:
    return bool(_REPEATABLE.search(function))
