"""Functions of protobuf and abseil that only the owner of a runtime may call.

A library with a copy of its own may call them at will. On the host's, they break every other user.
"""

from tfrepair.support.patterns import regex
from tfrepair.symbols.abi import codes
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
_PUBLIC = regex(r"_ZN(?:6google8protobuf|4absl(?:12lts_\d{8})?)")
_INTERNAL_HOOK = regex(r"_ZN4absl(?:12lts_\d{8})?\d+[a-z_]+_internal")
_TAKES_FUNCTION = regex(r"#(?:B#)?E.*PF")
_MICROSOFT_HOOK = regex(r"\?\w+@(?:protobuf@google|(?:lts_\d+@)?absl)@@Y.*P6A")


def is_final(function: str) -> bool:
    parts = scope(function) if _MENTION.search(function) else ()
    return (bool(parts) and (parts[0], parts[-1]) in _FINAL) or _installs_hook(function)


def _installs_hook(function: str) -> bool:
    """Whether it is no member or template, and takes a pointer to a function.

    It has no object to keep that in, so the pointer replaces the one that the whole process uses.
    abseil's internal functions may be given an object first, and protobuf's only add to a list.
    """
    if "PF" not in function:
        return bool(_MICROSOFT_HOOK.match(function))
    if internal := _INTERNAL_HOOK.match(function):
        return codes(function[internal.end() :]).startswith("#EPF")
    public = _PUBLIC.match(function)
    return bool(public and _TAKES_FUNCTION.match(codes(function[public.end() :])))


def about_final_call(caller: str, function: str, host: str) -> tuple[str, str]:
    """Return the reason to refuse, and the way out."""
    reason = f"{caller} calls {function}, which only the owner of {host}'s copy may"
    return reason, WITHOUT_CALL
