"""Run by `make demo`, before and after the repair. E3069283 is CRC-32C's published check value."""

from checksum_op import checksum

found = int(checksum())
if found != 0xE3069283:
    raise SystemExit(f"WRONG: the op gave {found:08X}, not E3069283")
print(f"right: the op gave {found:08X}")
