"""The allocation functions that a C++ program may replace (C++17, [new.delete])."""

from tfrepair.support.patterns import regex

NEW = ("_Znwm", "??2@YAPEAX_K@Z")
# In both manglings, and under the linker's --wrap.
DELETE = regex(
    r"(?:__wrap_)?_Zd[la]Pvm?(?:St11align_val_t)?(?:RKSt9nothrow_t)?"
    r"|\?\?(?:3|_V)@YAXPEAX(?:_K)?(?:W4align_val_t@std@@)?(?:AEBUnothrow_t@(?:std@|1)@)?@Z"
)
DELETE_STEMS = ("_ZdlPv", "_ZdaPv", "??3@", "??_V@")
# As a linker map prints them.
MANGLED = {
    "operator new(unsigned long)": "_Znwm",
    "operator delete(void*)": "_ZdlPv",
    "operator delete(void*, unsigned long)": "_ZdlPvm",
    "operator delete[](void*)": "_ZdaPv",
    "operator delete[](void*, unsigned long)": "_ZdaPvm",
}
WITHOUT = "link it without an allocator of its own"
