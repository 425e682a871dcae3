"""The HTTP side: reading a request's JSON, routing it, and turning a refusal into a status."""

import asyncio
import json
import socket
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any, NoReturn, cast

import uvicorn
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from charlm import limits
from charlm.cli.console import json_text
from charlm.cli.server import completions
from charlm.cli.server.listener import Listener
from charlm.cli.server.routes import ROUTES, Call, Json, listed_routes, routes_of, with_keywords
from charlm.cli.server.workers import Workers
from charlm.errors import CharlmError
from charlm.jobs.exporting.page import served_page
from charlm.kinds import AnyModel
from charlm.kinds.language.model import LanguageModel

_CLOSING_SECONDS = 1
_KEYWORDS = {name: route.keywords for name, route in ROUTES.items()} | {"v1/completions": completions.KEYWORDS}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src data:; connect-src 'self'; frame-ancestors 'none'"
}


class Server(uvicorn.Server):
    """Serves one model under `name`. `run([listener.socket])` returns after a signal, or once `should_exit` is set."""

    def __init__(self, model: AnyModel, name: str, listener: Listener, threads: int = 1) -> None:
        super().__init__(
            uvicorn.Config(self._app, interface="asgi3", lifespan="off", ws="none", log_config=None, log_level="error")
        )
        self._model, self._name, self._listener, self._threads = model, name, listener, threads
        self._routes, self._workers = routes_of(model), Workers(lambda: self.should_exit)
        card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "charlm"}
        self._documents: dict[str, Callable[[], Response]] = {
            "": lambda: HTMLResponse(served_page(model.stored, name), headers=_PAGE_HEADERS),
            "info": lambda: _json_reply(model.info()),
            "v1/models": lambda: _json_reply({"object": "list", "data": [card]}),
            f"v1/models/{name}": lambda: _json_reply(card),
        }

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Uvicorn would wait for ever for a client that has stopped sending or reading."""

        def disconnect() -> None:
            for connection in list(self.server_state.connections):
                connection.transport.abort()

        asyncio.get_running_loop().call_later(_CLOSING_SECONDS, disconnect)
        await super().shutdown(sockets)

    async def _app(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, route = Request(scope, receive), scope["path"].strip("/")
        try:
            self._listener.check(request.headers)
            reply = await self._reply(request, route)
        except (CharlmError, HTTPException) as error:
            status, headers = (error.status_code, error.headers) if isinstance(error, HTTPException) else (400, None)
            reply = _json_reply(_refusal(error, route), status_code=status, headers=headers)
        except ClientDisconnect:
            return
        except Exception:
            # Its own message might quote the corpus or a path, so only uvicorn's log gets that.
            reply = _json_reply({"error": {"message": "The server failed. See its log."}}, status_code=500)
            await reply(scope, receive, send)
            raise
        await reply(scope, receive, send)

    async def _reply(self, request: Request, route: str) -> Response:
        if route not in self._routes and route not in self._documents:
            status, cause = 404, "There is no such route"
            if route in _KEYWORDS:
                status, cause = 400, f"This {self._model.stored.kind.replace('-', ' ')} does not answer /{route}"
            raise HTTPException(status, f"{cause}. Use POST {listed_routes(self._model)}, or GET /info.")
        methods = ("POST",) if route in self._routes else ("GET", "HEAD")
        if request.method not in methods:
            raise HTTPException(405, f"Use {methods[0]} for /{route}.", {"Allow": ", ".join(methods)})
        if route in self._documents:
            return self._documents[route]()

        body = _parsed(await _body_of(request))
        if route in ROUTES:
            call = Call(self._model, route, body, self._threads)
            return await self._workers.run(request, lambda: _json_reply(call.reply()), call.queue)
        completion = completions.Completion(cast(LanguageModel, self._model), self._name, body, self._threads)
        if not completion.options.stream:
            return await self._workers.run(request, lambda: _json_reply(completion.reply()), completion.queue)
        events = self._pulled(request, completion.events(), completion.queue)
        # Until the first events are there, a refusal can still have its status.
        return StreamingResponse(
            _stream(await anext(events), events, route),
            media_type="text/event-stream",
            headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"},
        )

    async def _pulled(self, request: Request, events: Iterator[str], queue: str) -> AsyncIterator[str]:
        """Events are made only as they are sent, so a client that stops reading holds no thread and little memory."""
        while (some := await self._workers.run(request, partial(next, events, None), queue)) is not None:
            yield some


async def _stream(first: str, rest: AsyncIterator[str], route: str) -> AsyncIterator[str]:
    yield first
    try:
        async for events in rest:
            yield events
    except (CharlmError, HTTPException) as error:
        yield completions.event(_refusal(error, route))
    except ClientDisconnect:
        return


async def _body_of(request: Request) -> bytes:
    too_large = HTTPException(413, f"The body is over the limit of {limits.SERVED_BYTES:,} bytes. Split the request.")
    if int(request.headers.get("content-length", 0)) > limits.SERVED_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():  # a chunked body states no length
        body += chunk
        if len(body) > limits.SERVED_BYTES:
            raise too_large
    return bytes(body)


def _parsed(body: bytes) -> Json:
    """A request's keywords. One that is null counts as left out."""

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"JSON has no {constant}")

    try:
        given = json.loads(body.decode("utf-8-sig") or "{}", parse_constant=refuse)
        json.dumps(given, ensure_ascii=False).encode()
    except UnicodeError:
        raise CharlmError(
            "The body is not valid Unicode. Send UTF-8, with no lone surrogate such as \\ud800."
        ) from None
    except (ValueError, RecursionError) as error:
        raise CharlmError(f"The body is not valid JSON: {error}.") from None
    if not isinstance(given, dict):
        raise CharlmError('The body must be a JSON object, such as {"text": "emma"}.')
    for name, value in given.items():
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if any(isinstance(item, list | dict) for item in items):
            raise CharlmError(f"{name!r:.60} is nested too deeply. Give a string, a number or a list of strings.")
    return {name: value for name, value in given.items() if value is not None}


def _refusal(error: CharlmError | HTTPException, route: str) -> Json:
    traceback.clear_frames(error.__traceback__)  # they are in a cycle, and would hold the work's arrays for long
    message = error.detail if isinstance(error, HTTPException) else str(error)
    return {"error": {"message": with_keywords(message, _KEYWORDS.get(route, ()))}}


def _json_reply(content: Json, **settings: Any) -> Response:
    return Response(json_text(content), media_type="application/json", **settings)
