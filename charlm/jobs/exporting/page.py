"""The web app for a model of any kind. An exported page holds the model, and a served one calls the server.

Both are made from the files in web/, and differ only in their backend.
"""

from xxhash import xxh64_hexdigest

from charlm.jobs.exporting import javascript
from charlm.jobs.outputs import web_page
from charlm.kinds.language.config import StoredLanguageModel
from charlm.storage.stored_model import StoredModel

_PART_CHARACTERS = 2**20
_PURPOSES = {
    "language-model": "Writes text like its training text.",
    "classifier": "Tells which labels fit a text.",
    "tagger": "Finds and labels words in a sentence.",
    "translator": "Converts text as it learnt to from examples.",
}


def exported_page(stored: StoredModel, name: str) -> str:
    """One offline file. The browser does not run the model's script itself: the app hands it to a worker."""
    script = javascript.script(stored, name)
    parts = [
        f'<script type="text/plain" class="model-part">{script[start : start + _PART_CHARACTERS]}</script>\n'
        for start in range(0, len(script), _PART_CHARACTERS)
    ]
    return _app(stored, name, "worker_backend.js", "Nothing that you type leaves this device.", parts)


def served_page(stored: StoredModel, name: str) -> str:
    """The page of `charlm serve`. It has no weights and no corpus."""
    return _app(stored, name, "server_backend.js", "What you type is sent to this server.", [])


def _app(stored: StoredModel, name: str, backend: str, privacy: str, parts: list[str]) -> str:
    info = javascript.info(stored, name)
    view = "samples.js" if isinstance(stored, StoredLanguageModel) else "answers.js"
    data = {
        "info": info,
        "parts": len(parts),
        # Running text is written as one passage, and a corpus of separate lines as a list.
        "isProse": isinstance(stored, StoredLanguageModel) and stored.corpus.carry and not info["isList"],
        # This changes the page's id, so that a reload does not show the samples of an earlier model.
        "training": xxh64_hexdigest(ascii(stored.training).encode()),
    }
    files = ("app.html", "app.css", backend, "app.js", view)
    about = f"{_PURPOSES[stored.kind]} {privacy}"
    return web_page(name, about, [f"exporting/web/{file}" for file in files], data, "".join(parts))
