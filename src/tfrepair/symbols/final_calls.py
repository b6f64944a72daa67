"""Functions of protobuf and abseil that a process may call only once, or only as its last use.

A library with a copy of its own may call them at will. On the host's, they break every other user.
"""

from tfrepair.support.patterns import regex
from tfrepair.symbols.names import scope

_FINAL = {
    ("google", "ShutdownProtobufLibrary"),  # frees the default instances and the registry
    # abseil ends the process at a second call: log/internal/globals.cc, flags/usage.cc
    ("absl", "InitializeLog"),
    ("absl", "SetProgramUsageMessage"),
    ("absl", "SetAndroidNativeTag"),  # log/globals.cc, on any system
}
WITHOUT_CALL = "leave that call out"
_MENTION = regex("|".join(name for _, name in _FINAL))


def is_final(function: str) -> bool:
    parts = scope(function) if _MENTION.search(function) else ()
    return bool(parts) and (parts[0], parts[-1]) in _FINAL


def about_final_call(caller: str, function: str, host: str) -> tuple[str, str]:
    """Return the reason to refuse, and the way out."""
    reason = f"{caller} calls {function}, which only the owner of {host}'s copy may"
    return reason, WITHOUT_CALL
