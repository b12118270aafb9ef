"""fsspec's HTTP client, with retries."""

import asyncio
from typing import Any

import aiohttp

_WAITS = (0.2, 1.0, 4.0)  # Seconds, before each further try.
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


async def _retry(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    for wait in _WAITS:
        try:
            response = await send(request)
            if response.status not in _PASSING_STATUSES:
                if request.url.path.endswith("/"):  # A listing is small, and a file may not be.
                    await response.read()
                return response
            response.close()
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, asyncio.TimeoutError):
            pass
        await asyncio.sleep(wait)
    return await send(request)


async def retrying_client(**options: Any) -> aiohttp.ClientSession:
    options["middlewares"] = (_retry, *options.get("middlewares", ()))
    return aiohttp.ClientSession(**options)
