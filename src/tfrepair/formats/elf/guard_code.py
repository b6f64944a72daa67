"""The machine code of a plugin's guard. Each function is given the address it will be loaded at."""

import struct
from typing import Protocol

from tfrepair.isa.aarch64.rewrite import address, words
from tfrepair.isa.x86_64.rewrite import relative

# Offsets in TP_OptimizerRegistrationParams and TP_Optimizer, from grappler.h; a stable C ABI.
_DEVICE_TYPE, _OPTIMIZER, _OPTIMIZE_FUNC = 32, 48, 24


class GuardCode(Protocol):
    def nothing(self) -> bytes:
        """A function that returns 0."""

    def resolver(self, first: int | None, later: int | None, flag: int, at: int) -> bytes:
        """Returns `first` if it is the one to set the word at `flag`, else `later`."""

    def empty_optimizer(self, name: int, optimize: int, at: int) -> bytes:
        """A TF_InitGraph. It counts up the first letter of `name`, as no two may be the same."""


class X86:
    _ENTRY = b"\xf3\x0f\x1e\xfa"  # endbr64

    def nothing(self) -> bytes:
        return self._ENTRY + b"\x31\xc0\xc3"

    def _answer(self, function: int | None, at: int) -> bytes:
        if function is None:
            return b"\x48\xc7\xc0" + bytes(4) + b"\xc3"  # mov $0, %rax; ret
        return b"\x48\x8d\x05" + relative(function, at + 7) + b"\xc3"  # lea function, %rax; ret

    def resolver(self, first: int | None, later: int | None, flag: int, at: int) -> bytes:
        code = self._ENTRY + b"\xf0\x0f\xba\x2d" + relative(flag, at + 13) + b"\0"  # lock btsl $0
        code += b"\x72\x08"  # jc past the first answer
        return code + self._answer(first, at + 15) + self._answer(later, at + 23)

    def empty_optimizer(self, name: int, optimize: int, at: int) -> bytes:
        code = self._ENTRY + b"\x48\x8d\x05" + relative(name, at + 11)  # lea name, %rax
        code += b"\x48\x8d\x0d" + relative(optimize, at + 18)  # lea optimize, %rcx
        code += b"\xfe\x00"  # incb (%rax)
        code += struct.pack("3sB", b"\x48\x89\x47", _DEVICE_TYPE)  # mov %rax, N(%rdi)
        code += struct.pack("3sB", b"\x48\x8b\x47", _OPTIMIZER)  # mov N(%rdi), %rax
        return (
            code + struct.pack("3sB", b"\x48\x89\x48", _OPTIMIZE_FUNC) + b"\xc3"
        )  # mov %rcx, N(%rax)


class Arm64:
    _BTI_C, _RET, _ZERO_X0, _NOP = 0xD503245F, 0xD65F03C0, 0xD2800000, 0xD503201F

    def nothing(self) -> bytes:
        return words(self._BTI_C, self._ZERO_X0, self._RET)

    def _answer(self, function: int | None, at: int) -> list[int]:
        load = [self._ZERO_X0, self._NOP] if function is None else address(0, function, at)
        return [*load, self._RET]

    def resolver(self, first: int | None, later: int | None, flag: int, at: int) -> bytes:
        return words(
            self._BTI_C,
            *address(1, flag, at + 4),
            0x52800023,  # mov w3, #1
            0x885FFC22,  # 1: ldaxr w2, [x1]
            0x8804FC23,  # stlxr w4, w3, [x1]
            0x35FFFFC4,  # cbnz w4, 1b
            0x35000082,  # cbnz w2, past the first answer
            *self._answer(first, at + 32),
            *self._answer(later, at + 44),
        )

    def empty_optimizer(self, name: int, optimize: int, at: int) -> bytes:
        return words(
            self._BTI_C,
            *address(2, name, at + 4),
            *address(3, optimize, at + 12),
            0x39400044,  # ldrb w4, [x2]
            0x11000484,  # add w4, w4, #1
            0x39000044,  # strb w4, [x2]
            0xF9000002 | _DEVICE_TYPE // 8 << 10,  # str x2, [x0, N]
            0xF9400004 | _OPTIMIZER // 8 << 10,  # ldr x4, [x0, N]
            0xF9000083 | _OPTIMIZE_FUNC // 8 << 10,  # str x3, [x4, N]
            self._RET,
        )


GUARD_CODE: dict[str, GuardCode] = {"x86_64": X86(), "aarch64": Arm64()}
