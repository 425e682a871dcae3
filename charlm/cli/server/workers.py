"""Running each request's work in a thread of its own, which is stopped once nobody waits for it."""

import asyncio
import ctypes
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from charlm import limits
from charlm.errors import CharlmError

# Each queue has its own threads, so that long requests cannot hold up short ones. Compiling a pattern can take 1 GiB.
_THREADS = {"short": 64, "long": 8, "constrained": 2}
_POLL_SECONDS = 0.05
_Result = TypeVar("_Result")


class Workers:
    def __init__(self, is_closing: Callable[[], bool]) -> None:
        self._is_closing = is_closing
        self._slots = {queue: asyncio.Semaphore(count) for queue, count in _THREADS.items()}

    async def run(self, request: Request, work: Callable[[], _Result], queue: str) -> _Result:
        """The result of `work`, unless the client leaves, the time runs out or the server stops."""
        future = Future[_Result]()
        thread = threading.Thread(target=_fulfil, args=(future, work), name="charlm request", daemon=True)

        def end() -> None:
            if thread.is_alive() and not future.done():
                _interrupt(thread)
                asyncio.get_running_loop().call_later(_POLL_SECONDS, end)
            else:
                self._slots[queue].release()

        await self._slots[queue].acquire()
        future.set_running_or_notify_cancel()  # so that cancelling `result` does not mark it as done
        result, deadline = asyncio.wrap_future(future), time.monotonic() + limits.SERVED_SECONDS
        try:
            await self._check(request)
            thread.start()
            await asyncio.wait([result], timeout=_POLL_SECONDS)
            while not result.done():
                await self._check(request)
                if time.monotonic() > deadline:
                    raise CharlmError(f"The work took over the limit of {limits.SERVED_SECONDS} seconds. Ask for less.")
                await asyncio.wait([result], timeout=_POLL_SECONDS)
            return result.result()
        finally:
            result.cancel()
            end()

    async def _check(self, request: Request) -> None:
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
    """Raise SystemExit in the thread, as Ctrl-C raises KeyboardInterrupt in the main one, if it is in charlm's code.

    That code fills its caches in single assignments, so it can stop anywhere. A library or an import that stopped
    midway could strand a lock, a child process or half a module.
    """
    if frame := sys._current_frames().get(thread.ident or 0):
        packages = [each.f_globals.get("__name__", "").partition(".")[0] for each, _ in traceback.walk_stack(frame)]
        if packages[0] == "charlm" and "importlib" not in packages:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))
