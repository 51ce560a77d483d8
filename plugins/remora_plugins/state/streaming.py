"""Sending a long JSON array as it is made, so that the whole of it is never in memory."""

from collections.abc import Iterable, Mapping

import msgspec
from aiohttp import web

from remora.api.provisional import paced

ITEMS = msgspec.Raw(b"[\0]")
"""Marks the array's place in a document. JSON itself never holds that byte."""

_PIECE_BYTES = 64 * 1024


async def send_json(
    request: web.Request,
    document: object,
    items: Iterable[object],
    headers: Mapping[str, str] | None = None,
) -> web.StreamResponse:
    before, _, after = msgspec.json.encode(document).partition(b"\0")
    response = web.StreamResponse(headers={"Content-Type": "application/json", **(headers or {})})
    await response.prepare(request)
    piece, separator = bytearray(before), b""
    async for item in paced(items):
        piece += separator + msgspec.json.encode(item)
        separator = b","
        if len(piece) > _PIECE_BYTES:
            await response.write(bytes(piece))
            piece.clear()
    await response.write_eof(bytes(piece + after))
    return response
