"""Single requests to an OpenAI-compatible server. The only module that imports `openai`."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any, cast
from urllib.parse import parse_qsl, urlsplit

import httpx2
import openai

from openmle_evo.model.completion import Chunk, Completion
from openmle_evo.model.endpoint import Endpoint
from openmle_evo.model.failure import Failure

CONNECT_SECONDS = 10.0
CHECK_SECONDS = 5.0
DRAIN_SECONDS = 0.5


class Client:
    """Never retries. Whatever goes wrong is raised as a `Failure` that holds no key."""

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
        """The names served, each with its context size if given; None if the answer is not such a list."""
        async with self._failures(CHECK_SECONDS):
            response = await self._openai.get("/models", cast_to=httpx2.Response)
        try:
            listed = {str(model["id"]): model.get("max_model_len") for model in response.json()["data"]}
        except (ValueError, KeyError, TypeError):
            return None
        return {name: size if isinstance(size, int) else None for name, size in listed.items()}

    async def knock(self) -> None:
        """Post a body that no server can complete, to learn for nothing whether the path and key are good."""
        async with self._failures(CHECK_SECONDS):
            await self._openai.post("/chat/completions", cast_to=httpx2.Response, content=b"{")

    async def complete(self, body: Mapping[str, object], completion: Completion, longest: int) -> None:
        """Fill `completion`. A stream is cut off after `longest` characters."""
        async with self._failures(self._idle_timeout) as silence:
            completion.billed = True
            try:
                # The typed `chat.completions.create` builds a model for every token and takes only streams.
                response = await self._openai.post(
                    "/chat/completions", cast_to=httpx2.Response, body=body, stream=True
                )
            except openai.APIError:
                completion.billed = False
                raise
            async with aclosing(response):
                if "text/event-stream" in response.headers.get("content-type", "").lower():
                    await self._read_stream(response, completion, longest, silence)
                else:
                    self._read(await response.aread(), completion)
                    completion.finish = completion.finish or "stop"

    async def close(self) -> None:
        await self._openai.close()

    async def _read_stream(
        self, response: httpx2.Response, completion: Completion, longest: int, silence: asyncio.Timeout
    ) -> None:
        now = asyncio.get_running_loop().time
        async for event in httpx2.EventSource(response):
            if event.data.startswith("[DONE]"):
                # Reading on to the end of the body lets the connection be used again.
                completion.finish = completion.finish or "stop"
                silence.reschedule(now() + DRAIN_SECONDS)
            elif event.data.strip():
                self._read(event.data, completion)
                silence.reschedule(now() + self._idle_timeout)
            if completion.characters > longest:
                completion.finish = "length"
                return
        if not completion.finish:
            raise Failure("the reply broke off")

    def _read(self, data: str | bytes, completion: Completion) -> None:
        try:
            chunk = Chunk.model_validate(json.loads(data))
        except ValueError:
            raise Failure("the answer is not a chat completion", status=200) from None
        completion.add(chunk)
        if chunk.error or completion.finish == "error":
            completion.finish = ""
            completion.billed = completion.characters > 0 or chunk.usage is not None
            code = chunk.error.get("code") if isinstance(chunk.error, dict) else None
            status = code if isinstance(code, int) and 400 <= code < 600 else 500
            raise Failure(self._words(chunk.error or "the reply ended in an error"), status=status)

    @asynccontextmanager
    async def _failures(self, seconds: float) -> AsyncIterator[asyncio.Timeout]:
        try:
            async with asyncio.timeout(seconds) as silence:
                yield silence
        except TimeoutError:
            raise Failure(f"no answer for {seconds:g} s") from None
        except openai.APIStatusError as error:
            wait = 0.0
            with suppress(ValueError):
                wait = float(error.response.headers.get("retry-after", 0))
            raise Failure(
                self._words(error.body or error.response.reason_phrase),
                status=error.status_code,
                code=error.code or "",
                wait=wait,
            ) from None
        except (openai.APIConnectionError, httpx2.HTTPError, OSError) as error:
            cause = error.__cause__ if isinstance(error, openai.APIConnectionError) else error
            unreachable = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
            what = "cannot connect" if unreachable else "the connection broke"
            words = self._words(str(cause) or type(cause).__name__)
            raise Failure(f"{what} ({words})", unreachable=unreachable) from None

    def _words(self, body: object) -> str:
        """A server's complaint as one printable line with no key."""
        if isinstance(body, dict):
            body = body.get("message") or body.get("detail") or body
        text = self._endpoint.mask(str(body), shortest=4)[:2000]
        return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:400]


def _without_ambient_headers(key: str) -> Mapping[str, str]:
    """The library adds these from the environment. They are meant for its own endpoint only."""
    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    names = ["OpenAI-Organization", "OpenAI-Project", *(x.split(":")[0].strip() for x in lines if ":" in x)]
    headers: dict[str, Any] = {name: openai.omit for name in names if name.lower() != "authorization"}
    return cast("Mapping[str, str]", headers | {"Authorization": f"Bearer {key or 'none'}"})
