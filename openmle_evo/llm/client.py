"""Single requests to an OpenAI-compatible server. The only module that imports `openai`."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any, cast
from urllib.parse import parse_qsl, urlsplit

import httpx2
import openai

from openmle_evo.llm.completion import Chunk, Completion
from openmle_evo.llm.failure import Failure
from openmle_evo.settings.endpoint import Endpoint

CONNECT_SECONDS = 10.0
CHECK_SECONDS = 5.0
DRAIN_SECONDS = 0.5
KEPT_ALIVE = 12
"""For how many idle timeouts keep-alives alone can hold a request open."""


class Client:
    """Sends requests, and never retries. Any error is raised as a `Failure` that holds no key."""

    def __init__(self, endpoint: Endpoint, idle_timeout: float) -> None:
        self._endpoint = endpoint
        self._idle_timeout = idle_timeout
        url = urlsplit(endpoint.url or "")
        self._openai = openai.AsyncOpenAI(
            # Any value at all stops the library from reading OPENAI_API_KEY and OPENAI_ADMIN_KEY.
            api_key=endpoint.key or "none",
            admin_api_key="",
            base_url=url._replace(query="", fragment="").geturl() or None,
            default_query=dict(parse_qsl(url.query)),
            default_headers=_without_ambient_headers(endpoint.key) if endpoint.custom else None,
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            max_retries=0,
        )

    async def models(self) -> dict[str, int | None] | None:
        """List the served models, each with its context size if given; None if the server lists none.

        A failed listing decides nothing, since some servers want another kind of key for it. What is raised
        is that `/chat/completions` cannot be reached, or refuses the key.
        """
        with suppress(Failure, ValueError, KeyError, TypeError):
            async with self._failures(CHECK_SECONDS):
                response = await self._openai.get("/models", cast_to=httpx2.Response)
            listed = {str(model["id"]): model.get("max_model_len") for model in response.json()["data"]}
            return {name: size if isinstance(size, int) else None for name, size in listed.items()}
        try:
            # No server can complete this body, so it tests the path and the key for nothing.
            async with self._failures(CHECK_SECONDS):
                await self._openai.post("/chat/completions", cast_to=httpx2.Response, content=b"{")
        except Failure as failure:
            if failure.status in (None, 401, 403, 404):
                raise
        return None

    async def native(self, path: str, body: object = None, seconds: float = CHECK_SECONDS) -> Any:
        """Get JSON from the server's own API, which lies beside `/v1`. A `body` is posted."""
        if not self._endpoint.custom or not self._openai.base_url.path.endswith("/v1/"):
            raise Failure("no such API", status=404)
        url = str(self._openai.base_url.join(f"../{path}"))
        async with self._failures(seconds):
            if body is None:
                return (await self._openai.get(url, cast_to=httpx2.Response)).json()
            return (await self._openai.post(url, cast_to=httpx2.Response, body=body)).json()

    async def complete(self, body: Mapping[str, object], completion: Completion, longest: int) -> None:
        """Send a request, and fill `completion` with the reply.

        A stream is cut off after `longest` characters.
        """
        async with self._failures(self._idle_timeout, completion) as silence:
            completion.billed = True
            try:
                # The typed `chat.completions.create` builds a model for every token and takes only streams.
                response = await self._openai.post(
                    "/chat/completions", cast_to=httpx2.Response, body=body, stream=True
                )
            except openai.APIError:
                completion.billed = False
                raise
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = watched = _Watched(response.stream, silence, self._idle_timeout, completion)
            async with aclosing(response):
                if "text/event-stream" in response.headers.get("content-type", "").lower():
                    completion.streaming = True
                    await self._read_stream(response, completion, longest, watched.drain)
                else:
                    self._read(await response.aread(), completion)
                    completion.finish = completion.finish or "stop"

    async def close(self) -> None:
        await self._openai.close()

    async def _read_stream(
        self, response: httpx2.Response, completion: Completion, longest: int, drain: Callable[[], None]
    ) -> None:
        async for event in httpx2.EventSource(response):
            if event.data.startswith("[DONE]"):
                # Reading on to the end of the body lets the connection be used again.
                completion.finish = completion.finish or "stop"
                drain()
            elif event.data.strip():
                self._read(event.data, completion)
            if completion.characters > longest:
                completion.finish, completion.ignored_limit = "length", True
                return
        if not completion.finish:
            raise Failure("the reply broke off")

    def _read(self, data: str | bytes, completion: Completion) -> None:
        try:
            chunk = Chunk.model_validate(json.loads(data))
        except ValueError:
            # A proxy's own page costs nothing.
            completion.billed = completion.streaming
            raise Failure("the answer is not a chat completion", status=200) from None
        completion.add(chunk)
        if chunk.error or completion.finish == "error":
            completion.finish, completion.usage_is_final = "", chunk.usage is not None
            completion.billed = completion.characters > 0 or chunk.usage is not None
            code = chunk.error.get("code") if isinstance(chunk.error, dict) else None
            status = code if isinstance(code, int) and 400 <= code < 600 else 500
            words = self._words(chunk.error or "the reply ended in an error")
            raise Failure(words, status=status, code=code if isinstance(code, str) else "")

    @asynccontextmanager
    async def _failures(
        self, seconds: float, completion: Completion | None = None
    ) -> AsyncIterator[asyncio.Timeout]:
        """Bound the block's idle time, and turn its errors into `Failure`."""
        try:
            async with asyncio.timeout(seconds) as silence:
                yield silence
        except TimeoutError:
            unanswered = completion is not None and not completion.characters
            raise Failure(f"no answer for {seconds:g} s", unanswered=unanswered) from None
        except openai.APIStatusError as error:
            raise Failure(
                self._words(error.body or error.response.reason_phrase),
                status=error.status_code,
                code=error.code or "",
                wait=_retry_after(error.response.headers),
            ) from None
        except (openai.APIConnectionError, httpx2.HTTPError, OSError) as error:
            cause = error.__cause__ if isinstance(error, openai.APIConnectionError) else error
            unreachable = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
            what = "cannot connect" if unreachable else "the connection broke"
            words = self._words(str(cause) or type(cause).__name__)
            raise Failure(f"{what} ({words})", unreachable=unreachable) from None

    def _words(self, body: object) -> str:
        """A server's complaint as one printable line with no key."""
        text = self._endpoint.mask(_complaint(body), shortest=4)[:2000]
        return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:400]


class _Watched(httpx2.AsyncByteStream):
    """A response body whose every byte puts off the idle timeout, keep-alive comments included."""

    def __init__(
        self, stream: httpx2.AsyncByteStream, silence: asyncio.Timeout, seconds: float, completion: Completion
    ) -> None:
        self._stream, self._silence, self._seconds, self._completion = stream, silence, seconds, completion
        self._now = asyncio.get_running_loop().time
        self._latest = self._now() + KEPT_ALIVE * seconds

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self._stream:
            characters = self._completion.characters
            yield data
            if self._completion.characters > characters and not self._completion.finish:
                self._latest = self._now() + KEPT_ALIVE * self._seconds
            if not self._silence.expired():
                self._silence.reschedule(min(self._now() + self._seconds, self._latest))

    def drain(self) -> None:
        """Allow only a moment more."""
        self._latest = min(self._latest, self._now() + DRAIN_SECONDS)

    async def aclose(self) -> None:
        await self._stream.aclose()


def _complaint(body: object) -> str:
    """The message in an error's body, with the cause that a gateway passes on from its provider."""
    if isinstance(body, str):
        with suppress(ValueError):
            body = json.loads(body)
    if isinstance(body, list) and len(body) == 1:
        body = body[0]
    if isinstance(body, dict) and body.get("error") and "message" not in body:
        body = body["error"]
    if not isinstance(body, dict):
        return str(body)
    message = str(body.get("message") or body.get("detail") or body)
    cause = metadata.get("raw") if isinstance(metadata := body.get("metadata"), dict) else None
    return f"{message}: {_complaint(cause)}" if cause else message


def _retry_after(headers: httpx2.Headers) -> float | None:
    """The seconds that the server asks for, as a number or as a date."""
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return float(value)
    with suppress(ValueError):
        return parsedate_to_datetime(value).timestamp() - time.time()
    return None


def _without_ambient_headers(key: str) -> Mapping[str, str]:
    """The library adds these from the environment. They are meant for its own endpoint only."""
    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    names = ["OpenAI-Organization", "OpenAI-Project", *(x.split(":")[0].strip() for x in lines if ":" in x)]
    headers: dict[str, Any] = {name: openai.omit for name in names if name.lower() != "authorization"}
    return cast("Mapping[str, str]", headers | {"Authorization": f"Bearer {key or 'none'}"})
