"""Running each request's work in a thread of its own, which is stopped once nobody waits for it."""

import asyncio
import ctypes
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from charlm import limits
from charlm.errors import CharlmError

_AT_ONCE = 64
_CONSTRAINED_AT_ONCE = 2  # compiling a pattern can take a gigabyte
_POLL_SECONDS = 0.05
_Result = TypeVar("_Result")


class Workers:
    def __init__(self, is_closing: Callable[[], bool]) -> None:
        self._is_closing = is_closing
        self._slots = {False: asyncio.Semaphore(_AT_ONCE), True: asyncio.Semaphore(_CONSTRAINED_AT_ONCE)}

    async def run(self, request: Request, work: Callable[[], _Result], is_constrained: bool) -> _Result:
        """The result of `work`, unless the client leaves, the time runs out or the server stops."""
        async with self._slots[is_constrained]:
            future = Future[_Result]()
            future.set_running_or_notify_cancel()  # so that cancelling `result` does not mark it as done
            thread = threading.Thread(target=_fulfil, args=(future, work), name="charlm request", daemon=True)
            result, deadline = asyncio.wrap_future(future), time.monotonic() + limits.SERVED_SECONDS
            thread.start()
            try:
                while not (await asyncio.wait([result], timeout=_POLL_SECONDS))[0]:
                    await self.check(request)
                    if time.monotonic() > deadline:
                        raise CharlmError(
                            f"The work took over the limit of {limits.SERVED_SECONDS} seconds. Ask for less."
                        )
                return result.result()
            finally:
                result.cancel()
                # The interruption is lost if it lands in a finalizer, so it is repeated.
                while not future.done() and thread.is_alive():
                    _interrupt(thread)
                    if self._is_closing():
                        break
                    await asyncio.sleep(_POLL_SECONDS)

    async def check(self, request: Request) -> None:
        """Raise if the request's work should end."""
        if await request.is_disconnected():
            raise ClientDisconnect
        if self._is_closing():
            raise HTTPException(503, "The server is stopping.")


def _fulfil(future: Future[_Result], work: Callable[[], _Result]) -> None:
    with suppress(SystemExit):
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)


def _interrupt(thread: threading.Thread) -> None:
    """Raise SystemExit in the thread, as Ctrl-C raises KeyboardInterrupt in the main one.

    A model never changes, so work can be dropped at any point, and no loop has to check a flag. A thread serves only
    one request, so a late interruption cannot hit another.
    """
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))
