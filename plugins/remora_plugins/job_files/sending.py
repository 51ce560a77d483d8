"""One open file as an answer, whole or a range of it.

aiohttp's own takes a path, and ignores an ETag in If-Range, which would splice two versions of a
checkpoint together.
"""

import asyncio
import io
import os
from urllib.parse import quote

from aiohttp import web

from remora.api import Unavailable

_CHUNK_BYTES = 512 * 1024
# A job's file on our origin could otherwise run scripts with the reader's cookie.
_NEVER_A_PAGE = {
    "Content-Type": "application/octet-stream",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "sandbox; default-src 'none'",
}


async def send_file(request: web.Request, file: io.FileIO, name: str) -> web.StreamResponse:
    found = os.fstat(file.fileno())
    size, version = found.st_size, f"{found.st_ino:x}-{found.st_mtime_ns:x}-{found.st_size:x}"
    response = web.StreamResponse(headers=_NEVER_A_PAGE)
    response.etag = version
    response.headers["Accept-Ranges"] = "bytes"
    response.headers["Cache-Control"] = "private, no-cache"
    response.headers["Content-Disposition"] = (
        f"attachment; filename*=UTF-8''{quote(os.fsencode(name), safe='')}"
    )

    part = _part_asked_for(request, size, response.headers["ETag"])
    if any(tag.value in (version, "*") for tag in request.if_none_match or ()):
        response.set_status(304)
        return response
    if part is None:
        part = range(size)
    else:
        response.set_status(206 if part else 416)
        span = f"{part.start}-{part.stop - 1}" if part else "*"
        response.headers["Content-Range"] = f"bytes {span}/{size}"
    response.content_length = left = len(part)
    await response.prepare(request)

    file.seek(part.start)
    while left and request.method != "HEAD":
        if not (chunk := await asyncio.to_thread(file.read, min(left, _CHUNK_BYTES))):
            raise Unavailable("The file has shrunk while it was sent.")
        await response.write(chunk)
        left -= len(chunk)
    await response.write_eof()
    return response


def _part_asked_for(request: web.Request, size: int, etag: str) -> range | None:
    """As HTTP has it, the whole file answers a range that is malformed or of another version."""
    if "Range" not in request.headers or request.headers.get("If-Range", etag) != etag:
        return None
    try:
        return range(size)[request.http_range]
    except ValueError:
        return None
