"""Turning a log's bytes into pieces of text that every client can take."""

import codecs
from collections.abc import Iterator

from remora.api import LogChunk

# KubeRay's submitter drops the connection on a larger websocket frame.
MAX_PIECE_BYTES = 32_768


class TextPieces:
    """Bytes that are not UTF-8 become U+FFFD. A character split across chunks stays whole."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def feed(self, chunk: LogChunk) -> Iterator[bytes]:
        if chunk.dropped:
            yield from self.finish()
            yield b"[remora: %d bytes of output were dropped here by the log cap]\n" % chunk.dropped
        if chunk.data.isascii() and not self._decoder.getstate()[0]:
            yield from _split(chunk.data)
        else:
            yield from _split(self._decoder.decode(chunk.data).encode())

    def finish(self) -> Iterator[bytes]:
        yield from _split(self._decoder.decode(b"", final=True).encode())


def _split(text: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(text):
        end = start + MAX_PIECE_BYTES
        while end < len(text) and text[end] & 0xC0 == 0x80:
            end -= 1
        yield text[start:end]
        start = end
