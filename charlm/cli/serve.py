"""`charlm serve`."""

import os
from dataclasses import dataclass, replace
from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import ModelPath, with_flags
from charlm.cli.inputs import find_model
from charlm.errors import require
from charlm.jobs.exporting import knows_by_heart, shared_part
from charlm.kinds import AnyModel, load
from charlm.options import Options, option


@dataclass(frozen=True, kw_only=True)
class ServeOptions(Options):
    host: str = option(
        "127.0.0.1", "The address to listen on. 0.0.0.0 or :: lets other machines connect.", metavar="HOST"
    )
    port: int = option(8000, "The port to listen on; 0 for any free one.", least=0, most=65535)
    with_corpus: bool = option(False, "Use the corpus file too. Clients can then draw the corpus out of the model.")
    threads: int = option(1, "CPU threads for each request.", least=1, most=1024)


@with_flags
def serve_command(
    *,
    model: ModelPath = None,
    options: ServeOptions,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST", help="Another name that clients use for this server. Once for each name."),
    ] = None,
) -> None:
    """Serve a model over HTTP, with a JSON API and a web page.

    A language model also answers OpenAI's completions API.

    Example: charlm serve -m names.safetensors --port 8000
    """
    for package in ("starlette", "uvicorn"):
        require(package, "`charlm serve`", install="starlette uvicorn")
    from charlm.cli.server.app import Server
    from charlm.cli.server.listener import Listener
    from charlm.cli.server.routes import listed_routes

    path = find_model(model)
    # A port that is in use is refused before the model is read, which can take seconds.
    with Listener(options.host, options.port, allow_host or []) as listener:
        served = _as_served(load(path), options.with_corpus)
        server = Server(served, os.fsencode(path.stem).decode(errors="replace"), listener, options.threads)
        if not listener.is_loopback:
            console.note("Other machines can connect, and the server asks for no password.")
        console.note(f"Serving the model's page at /, and POST {listed_routes(served)}. Ctrl-C stops.")
        console.write(f"{listener.url}\n")
        server.run([listener.socket])


def _as_served(model: AnyModel, with_corpus: bool) -> AnyModel:
    stored = shared_part(model.stored, with_corpus)
    if stored.holds_text:
        console.note("The corpus is in use, so samples can quote it. Serve only clients who may read it.")
    elif knows_by_heart(stored):
        console.note("With no text held out, this model learnt its corpus by heart. Serve only those who may read it.")
    elif model.stored.holds_text:
        console.note("The model runs without its corpus. --with-corpus predicts better, but reveals the corpus.")
    # Without its corpus file's path, so that /info shows none.
    return type(model)(replace(stored, corpus_file=None))  # type: ignore[arg-type]
