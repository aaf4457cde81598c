"""Fetch a URL over http(s) only, within a size limit."""

import gzip
import http.client
import ipaddress
import socket
import time
import urllib.request
from io import BytesIO
from typing import IO, Any
from urllib.parse import quote, urlsplit

MAX_MEGABYTES = 10
MAX_BYTES = MAX_MEGABYTES * 2**20


class UnreadableError(Exception):
    """Why a feed cannot be read, in words for the page."""


def is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def is_public(url: str) -> bool:
    found = socket.getaddrinfo(urlsplit(url).hostname, None)
    return all(ipaddress.ip_address(address[0]).is_global for *_, address in found)


class _Redirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(
        self, req: Any, fp: IO[bytes], code: int, msg: str, headers: Any, newurl: str
    ) -> urllib.request.Request | None:
        fp.close()  # Or urllib reads the redirect's body, however long.
        if not is_web(newurl):
            raise UnreadableError(f"redirects to {newurl}, which is not http(s)")
        # Someone else's server must not steer the fetch to the function's own network.
        if not is_public(newurl) and is_public(req.full_url):
            raise UnreadableError(f"redirects to {newurl}, which is a private address")
        return super().redirect_request(req, fp, code, msg, headers, newurl)


def download(url: str, seconds: float) -> tuple[bytes, dict[str, str]]:
    """Return the body, and the headers that say how to read it."""
    if not is_web(url):
        raise UnreadableError("not an http(s) address")
    parts = urlsplit(url)
    if parts.username is not None:
        raise UnreadableError("an address with a user name or password is not supported")
    # An address copied from a browser may hold spaces and accents.
    path, query = (quote(part, safe="%/:=&?+!$,;'@()*[]") for part in (parts.path, parts.query))
    request = urllib.request.Request(
        parts._replace(path=path, query=query).geturl(), headers={"User-Agent": "fanfold-digest"}
    )
    deadline = time.monotonic() + seconds
    with urllib.request.build_opener(_Redirects).open(request, timeout=seconds) as response:
        received = bytearray()
        while len(received) <= MAX_BYTES and (chunk := response.read1(2**16)):
            if time.monotonic() > deadline:
                raise TimeoutError
            received += chunk
        body = bytes(received)
        if len(body) <= MAX_BYTES and response.length:
            raise http.client.IncompleteRead(body, response.length)
    # Some servers compress without being asked.
    if len(body) <= MAX_BYTES and response.headers.get("Content-Encoding") == "gzip":
        body = gzip.GzipFile(fileobj=BytesIO(body)).read(MAX_BYTES + 1)
    if len(body) > MAX_BYTES:
        raise UnreadableError(f"larger than {MAX_MEGABYTES} MB")
    content_type = response.headers.get("Content-Type", "")
    return body, {"content-type": content_type, "content-location": response.url}
