"""The bytes of one zip member, checked against the zip's CRC, and a library's against RECORD."""

import base64
import hashlib
import struct
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO, NamedTuple
from zipfile import ZIP_STORED

import deflate
from zlib_ng import zlib_ng

from tfrepair.facts.libraries import LIBRARY_NAME
from tfrepair.formats import HEAD, Data, identify
from tfrepair.support.errors import InputError

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_CHUNK = 1 << 20
STRONG_HASHES = (
    *("sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512"),
    *("blake2b", "blake2s"),
)


class Member(NamedTuple):
    """Enough to read a member in another process without listing the zip again."""

    archive: Path
    name: str
    header_offset: int
    method: int
    packed_size: int
    size: int
    crc: int
    digest: str | None = None  # as RECORD writes it

    @property
    def has_strong_digest(self) -> bool:
        return (self.digest or "").partition("=")[0] in STRONG_HASHES

    def is_library(self) -> bool:
        """Whether its name or its first bytes are those of native code."""
        return bool(LIBRARY_NAME.search(self.name) or identify(self.head(HEAD), self.name))

    def packed(self, chunk: int = _CHUNK) -> Iterator[bytes]:
        """The member as it is stored."""
        with self.archive.open("rb") as file:
            self._seek(file)
            left = self.packed_size
            while left:
                data = file.read(min(left, chunk))
                if not data:
                    raise self._damaged("the zip is truncated")
                left -= len(data)
                yield data

    def stored(self) -> bytes:
        """The same in one piece."""
        return next(self.packed(self.packed_size), b"")

    def head(self, count: int) -> bytes:
        """The first bytes, unchecked."""
        return next(self._inflated(count), b"")

    def read(self) -> bytes | bytearray:
        content = self.unchecked()
        self.check(content)
        return content

    def opened(self) -> AbstractContextManager[Data]:
        return nullcontext(self.unchecked())

    def unchecked(self) -> bytes | bytearray:
        data: bytes | bytearray = self.stored()
        if self.method != ZIP_STORED and self.size:
            try:
                data = deflate.deflate_decompress(data, self.size)
            except deflate.DeflateError:
                raise self._damaged("its compressed data is damaged") from None
        return data if self.size else b""

    def check(self, content: Data) -> str:
        """Returns the digest that a true RECORD would give."""
        return self._check(iter([content]))

    def stream(self) -> Iterator[bytes]:
        """The content in pieces, unchecked but for its length."""
        total = 0
        for piece in self._inflated(_CHUNK):
            total += len(piece)
            if total > self.size:
                raise self._damaged("it is larger than the zip says")
            yield piece

    def verify(self) -> str:
        """Like `check`, without holding the content in memory."""
        return self._check(self.stream())

    def extract(self, destination: Path) -> None:
        """Write the content to a file without holding it in memory. Only its CRC is checked."""
        crc = 0
        with destination.open("wb") as file:
            for piece in self.stream():
                file.write(piece)
                crc = deflate.crc32(piece, crc)
            self._compare(crc, file.tell())

    def _inflated(self, chunk: int) -> Iterator[bytes]:
        if self.method == ZIP_STORED:
            yield from self.packed(chunk)
            return
        try:
            yield from inflated(self.packed(2 * chunk), chunk)
        except zlib_ng.error:  # type: ignore[misc]  # its stub says "instance"
            raise self._damaged("its compressed data is damaged") from None

    def _check(self, pieces: Iterator[Data]) -> str:
        recorded = (self.digest or "sha256").partition("=")[0]
        strong = recorded if self.has_strong_digest else "sha256"
        hashers = {name: hashlib.new(name, usedforsecurity=False) for name in {recorded, strong}}
        crc = size = 0
        for piece in pieces:
            for hasher in hashers.values():
                hasher.update(piece)
            crc = deflate.crc32(piece, crc)
            size += len(piece)
        self._compare(crc, size)
        digests = {name: f"{name}={encode_digest(h.digest())}" for name, h in hashers.items()}
        if self.digest not in (None, digests[recorded]) and self.is_library():
            raise self._damaged("its hash differs from the one in RECORD")
        return digests[strong]

    def _compare(self, crc: int, size: int) -> None:
        if (crc, size) != (self.crc, self.size):
            raise self._damaged("bad CRC: its content is damaged")

    def _seek(self, file: BinaryIO) -> None:
        file.seek(max(self.header_offset, 0))
        header = file.read(_LOCAL_HEADER.size)
        if len(header) < _LOCAL_HEADER.size or not header.startswith(b"PK\3\4"):
            raise self._damaged("its zip header is damaged")
        _, name_length, extra_length = _LOCAL_HEADER.unpack(header)
        # Only RECORD would otherwise show that the zip's directory has a damaged name.
        name = file.read(name_length)
        if self.name not in (name.decode(errors="replace"), name.decode("cp437")):
            raise self._damaged("its zip header gives it another name")
        file.seek(extra_length, 1)

    def _damaged(self, cause: str) -> InputError:
        return InputError(f"{self.name}: {cause}")


def inflated(packed: Iterable[bytes], chunk: int) -> Iterator[bytes]:
    """Yield the content of a deflate stream, in pieces of at most `chunk` bytes."""
    inflater = zlib_ng.decompressobj(-zlib_ng.MAX_WBITS)
    for data in packed:
        while not inflater.eof and (piece := inflater.decompress(data, chunk)):
            yield piece
            data = inflater.unconsumed_tail


def encode_digest(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")
