"""What HTTP needs beyond fsspec: retries, and listings that are known to be whole."""

import asyncio
import html
import json
import re
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import aiohttp

from stepform.corpus import _faults

CUT_SHORT = (aiohttp.ClientPayloadError,)

_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_JSON_FILES = (".json", "/.zarray", "/.zgroup")
_OUTERMOST_TAG = re.compile(rb"<(html|body|pre|table|ul)\b")
_LINK = re.compile(r"""<a\s[^>]*?\bhref\s*=\s*(["'])(.*?)\1""", re.IGNORECASE)
_LISTINGS_TITLE = re.compile(r"<(title|h1)[^>]*>\s*(index of|directory listing)", re.IGNORECASE)


def _is_whole(path: str, body: bytes) -> bool:
    """Whether a listing or a JSON file goes on to its end."""
    if path.endswith("/"):
        opening = _OUTERMOST_TAG.search(body := body.lower())
        return b"</%s>" % (opening[1] if opening else b"a") in body
    try:
        json.loads(body)
    except (ValueError, RecursionError):
        return False
    return True


async def _read_whole(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Listings and metadata are small, and are read here so that a break is retried too."""
    response, path = await send(request), request.url.path
    if (request.method, response.status) == ("GET", 200) and path.endswith(("/", *_JSON_FILES)):
        body = await response.read()
        # Without either header, an answer ends when its connection does, for whatever reason.
        is_framed = "Content-Length" in response.headers or "Transfer-Encoding" in response.headers
        if not is_framed and not _is_whole(path, body):
            raise aiohttp.ClientPayloadError("the answer is cut short")
    return response


async def _retry(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    for wait in _faults.RETRY_SECONDS:
        try:
            response = await send(request)
            if response.status not in _PASSING_STATUSES:
                return response
            response.close()
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, asyncio.TimeoutError):
            pass
        await asyncio.sleep(wait)
    return await send(request)


async def retrying_client(**options: Any) -> aiohttp.ClientSession:
    options["middlewares"] = (_retry, *options.get("middlewares", ()))
    return aiohttp.ClientSession(**options)


async def metadata_client(**options: Any) -> aiohttp.ClientSession:
    """Its answers have been read already, so it cannot stream one to a file."""
    options["middlewares"] = (_read_whole, *options.get("middlewares", ()))
    return await retrying_client(**options)


def is_titled_as_listing(page: str) -> bool:
    return _LISTINGS_TITLE.search(page) is not None


def names_in(page: str, folder: str) -> list[str]:
    """The paths that a folder's page links to below it, as they stand in URLs."""
    base = urlsplit(folder)
    above = unquote(base.path).split("/")[:-1]
    names = []
    for _, link in _LINK.findall(page):
        target = urlsplit(urljoin(folder, html.unescape(link)))
        parts = target.path.split("/")
        if target.hostname == base.hostname and list(map(unquote, parts[: len(above)])) == above:
            names.append("/".join(parts[len(above) :]))
    return [name for name in dict.fromkeys(names) if name.strip("/")]
