"""Serving Ray's UI, with our few additions and under a content policy."""

import secrets
from functools import partial
from pathlib import Path

from aiohttp import web

from remora.api import Agent, NotFound
from remora.api.provisional import require_home
from remora_plugins.dashboard.build import Build, find_build
from remora_plugins.dashboard.cache import Cache

# Long enough that nobody can keep us starting interpreters, and Ray may still be upgraded.
_BUILD_KEPT_SECONDS = 30
_ADDITIONS = {
    f"static/remora/{path.name}": path for path in Path(__file__).with_name("static").iterdir()
}
_ASKS_FOR_TOKEN_SINCE = (2, 52)
_READS_PLAIN_LOGS_SINCE = (2, 45)
# The UI makes style elements in two ways. Emotion's are empty, and this is the hash of no text.
# JSS's have the nonce that it finds in a meta element. Trusted types would break its lazy imports.
_POLICY = (
    "default-src 'none'; script-src 'self'; img-src 'self'; font-src 'self'; connect-src 'self'; "
    "style-src 'self' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=' 'nonce-{nonce}'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class Site:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._cache = Cache(_BUILD_KEPT_SECONDS)

    async def index(self) -> web.Response:
        build, nonce = await self._build(), secrets.token_urlsafe()
        head, body = self._additions(build, nonce)
        text = build.index.replace("<head>", f"<head>{head}").replace("</body>", f"{body}</body>")
        headers = _HEADERS | {"Content-Security-Policy": _POLICY.format(nonce=nonce)}
        return web.Response(text=text, content_type="text/html", headers=headers)

    async def file(self, name: str) -> web.FileResponse:
        # Matched against listings, which rules out path traversal.
        path = _ADDITIONS.get(name) or (await self._build()).files.get(name)
        if path is None:
            raise NotFound(f"Ray's UI has no file {name[:80]!r}.")
        return web.FileResponse(path, headers=_HEADERS)

    async def _build(self) -> Build:
        require_home(self._agent)
        return await self._cache.get("build", partial(find_build, self._agent))

    def _additions(self, build: Build, nonce: str) -> tuple[str, str]:
        """Return what goes into the index's head, and into its body."""
        head, body = f'<meta property="csp-nonce" content="{nonce}">', ""
        if build.version < _READS_PLAIN_LOGS_SINCE:
            head += '<script src="static/remora/old-logs.js"></script>'
        if any(route.path == "/" for route in self._agent.routes()):
            head += '<link rel="stylesheet" href="static/remora/link.css">'
            body += '<a id="remora" href="../">Remora</a>'
            if build.version < _ASKS_FOR_TOKEN_SINCE:
                head += '<script type="module" src="static/remora/sign-in.js"></script>'
        return head, body
