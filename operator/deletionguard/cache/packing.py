"""Keeps many similar documents in little memory."""

import zlib

_RAW_DEFLATE = -13  # No header, and a window of 8 kB.


class Packer:
    """Compresses each document against the first one that it was given.

    Objects of one kind differ in little but their names, so 2 kB shrink to about 200 bytes.
    """

    def __init__(self) -> None:
        self._sample = b""

    def pack(self, document: bytes) -> bytes:
        self._sample = self._sample or document
        compressor = zlib.compressobj(level=4, wbits=_RAW_DEFLATE, memLevel=4, zdict=self._sample)
        return compressor.compress(document) + compressor.flush()

    def unpack(self, packed: bytes) -> bytes:
        return zlib.decompressobj(wbits=_RAW_DEFLATE, zdict=self._sample).decompress(packed)
