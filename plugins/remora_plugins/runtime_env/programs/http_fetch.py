"""Downloads the URL that REMORA_DOWNLOAD describes, and prints the outcome as a line of JSON.

Ray downloads with requests, so we do too: proxies, netrc, cookies and redirects then follow the
same rules. It runs here and not in the agent, whose memory it would enlarge permanently.
"""

import json
import os
import ssl
import sys
import urllib.parse
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.utils import get_auth_from_url, get_netrc_auth

_CHUNK_BYTES = 1024 * 1024
_WORTH_RETRYING = (408, 425, 429)
_CONDITIONS = {"If-None-Match": "ETag", "If-Modified-Since": "Last-Modified"}
_RAYS_USER_AGENT = "ray-runtime-env-curl/1.0"


class TryAgain(Exception):
    pass


class Adapter(HTTPAdapter):
    """Adds the system's certificate authorities, and a proxy's entry in netrc."""

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        if host["scheme"] != "https":
            return host, pool
        context = urllib3.util.create_urllib3_context()
        context.load_default_certs()  # urllib3 loads the bundle of requests on top of these.
        return host, {**pool, "ssl_context": context}

    def proxy_headers(self, proxy: str) -> dict[str, str]:
        headers = super().proxy_headers(proxy)
        if not headers and (login := get_netrc_auth(proxy)):
            made = urllib3.make_headers(proxy_basic_auth=":".join(login))
            return {"Proxy-Authorization": made["proxy-authorization"]}
        return headers


class Session(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        for prefix in ("http://", "https://"):
            self.mount(prefix, Adapter())

    def rebuild_proxies(self, prepared_request: requests.PreparedRequest, proxies: Any) -> Any:
        # requests would keep the first URL's proxy for a redirect to a host in NO_PROXY.
        return super().rebuild_proxies(prepared_request, {})


def request_headers(version: str | None) -> dict[str, str]:
    headers = {
        "Accept-Encoding": "identity",
        "User-Agent": header_from("RAY_RUNTIME_ENV_HTTP_USER_AGENT") or _RAYS_USER_AGENT,
        **json.loads(version or "{}"),
    }
    if token := header_from("RAY_RUNTIME_ENV_BEARER_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    return headers


def header_from(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not (value.isascii() and value.isprintable()):
        sys.exit(f"the agent's {variable} must be one line of ASCII text.")
    return value


def fetch(uri: str, target: str, version: str | None, max_bytes: int, patience: float) -> str:
    login = get_auth_from_url(uri)
    reply = Session().get(
        uri,
        headers=request_headers(version),
        auth=login if any(login) else None,  # Otherwise netrc would replace the URL's own.
        stream=True,
        timeout=patience,
    )
    if reply.status_code == 304 and version:
        return version
    if reply.status_code != 200:
        answer = f"the server answered {reply.status_code} {reply.reason}."
        if reply.status_code >= 500 or reply.status_code in _WORTH_RETRYING:
            raise TryAgain(answer)
        sys.exit(answer)
    save(reply, target, max_bytes)
    told = reply.headers
    return json.dumps({ask: told[name] for ask, name in _CONDITIONS.items() if name in told})


def save(reply: requests.Response, target: str, max_bytes: int) -> None:
    too_large = f"it is larger than the limit of {max_bytes} bytes (max_package_size)."
    if (reply.raw.length_remaining or 0) > max_bytes:
        sys.exit(too_large)
    with open(target, "wb") as copy:
        for chunk in reply.iter_content(_CHUNK_BYTES):
            if copy.tell() + len(chunk) > max_bytes:
                sys.exit(too_large)
            copy.write(chunk)


def explain(error: requests.RequestException, patience: float) -> str:
    """Give the innermost cause, because the messages around it quote the URL's query."""
    cause: BaseException = error
    while inner := cause.__cause__ or cause.__context__:
        cause = inner
    if isinstance(cause, TimeoutError):
        return f"the server was silent for {patience:g} s."
    if not isinstance(error, requests.ConnectionError) or error.request is None:
        return f"the server's answer was broken ({type(cause).__name__})."
    host = urllib.parse.urlsplit(str(error.request.url)).netloc.rpartition("@")[2]
    route = " through the proxy" if isinstance(error, requests.exceptions.ProxyError) else ""
    reason = (cause.strerror or str(cause)) if isinstance(cause, OSError) else type(cause).__name__
    untrusted = isinstance(cause, ssl.SSLCertVerificationError)
    hint = " To trust another authority, set the agent's REQUESTS_CA_BUNDLE." if untrusted else ""
    return f"Cannot connect to {host}{route}: {reason.rstrip('.')}.{hint}"


def main() -> dict[str, str]:
    order = json.loads(os.environ.pop("REMORA_DOWNLOAD"))
    try:
        return {"version": fetch(**order)}
    except TryAgain as error:
        return {"try_again": str(error)}
    except requests.TooManyRedirects:
        return {"try_again": "the server redirects without end."}
    except requests.exceptions.InvalidSchema as error:
        sys.exit(f"{str(error).rstrip('.')}.")
    except ValueError:
        # Its text would quote the URL, or a proxy's password.
        sys.exit("its URL, a redirect's or the agent's proxy variable is not valid.")
    except requests.RequestException as error:
        return {"try_again": explain(error, order["patience"])}
    except OSError as error:
        sys.exit(f"{error.strerror or error}.")


if __name__ == "__main__":
    print("\n" + json.dumps(main()))
