"""How much samples loop, copy and invent, and how fluent GPT-2 finds them, beside real text and two peers.

python -m benchmarks.samples DATA [--only shakespeare novel web questions] [--temperature 0.5] [--characters 20000]

looped    characters inside a stretch of 40 that also came within the 2,000 before it
echoed    the same for a stretch of 16
copied    characters inside a stretch of 40 that the training text has too
invented  words that are neither in the training text nor in a word list (Debian's wamerican-huge and wbritish-huge)

GPT-2 rewards loops and copies too, so read its loss together with those rates. It needs markovify and transformers.
"""

import random
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import charlm, parser_for, print_table
from charlm import load

# The start of each corpus's file names, and its epochs.
CORPORA = {"shakespeare": ("shakespeare/", 2)} | {name: (f"small/{name}.", 4) for name in ("novel", "web", "questions")}
LONG, SHORT, WINDOW = 40, 16, 2000
PASSAGE = 3000
JUDGED_CHARACTERS, JUDGED_TOKENS = 6000, 256  # in all, and in one context


def repeated(text: str, size: int) -> float:
    """The percentage of a text that is inside a stretch of `size` which also came within `WINDOW` before it."""
    return _coverage(text, size, lambda text, at: text.find(text[at : at + size], max(0, at - WINDOW)) < at)


def copied(text: str, corpus: str) -> float:
    known = _stretches(corpus)
    return _coverage(text, LONG, lambda text, at: text[at : at + LONG] in known)


def invented(text: str, corpus: str) -> float:
    known, words = set(_words(corpus)), _words(text)
    return 100 * sum(word not in known and word not in _dictionary() for word in words) / len(words)


def fluency(text: str) -> float:
    """GPT-2's loss on the start of the text, in nats for each character."""
    import torch

    tokenizer, model = _gpt2()
    text = text[:JUDGED_CHARACTERS]
    ids, nats = tokenizer.encode(text, verbose=False), 0.0
    with torch.no_grad():
        for start in range(0, len(ids), JUDGED_TOKENS):
            row = torch.tensor([[tokenizer.bos_token_id, *ids[start : start + JUDGED_TOKENS]]])
            nats += model(row, labels=row).loss.item() * (row.shape[1] - 1)
    return nats / len(text)


def _coverage(text: str, size: int, counts: Callable[[str, int], bool]) -> float:
    text = " ".join(text.split())
    is_covered = np.zeros(len(text), bool)
    for at in range(len(text) - size + 1):
        is_covered[at : at + size] |= counts(text, at)
    return 100 * float(is_covered.mean())


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text.lower())


@cache
def _stretches(corpus: str) -> set[str]:
    corpus = " ".join(corpus.split())
    return {corpus[at : at + LONG] for at in range(len(corpus))}


@cache
def _dictionary() -> set[str]:
    lists = [Path("/usr/share/dict", f"{kind}-english-huge") for kind in ("american", "british")]
    return {word for file in lists for word in _words(file.read_text("utf-8"))}


@cache
def _gpt2() -> tuple[Any, Any]:
    library, name = import_module("transformers"), "openai-community/gpt2"
    return library.AutoTokenizer.from_pretrained(name), library.AutoModelForCausalLM.from_pretrained(name).eval()


def markov_text(corpus: str, characters: int) -> str:
    """From markovify's default word model, which drops sentences that overlap the corpus too much."""
    random.seed(1)
    chain, text = import_module("markovify").Text(corpus), ""
    while len(text) < characters:
        text += (chain.make_sentence(tries=100) or "") + "\n"
    return text


def texts(train: Path, epochs: int, folder: Path, temperature: float, characters: int) -> Iterator[tuple[str, str]]:
    """Each source's name and text."""

    def passages(model: Path, exact: bool = False) -> str:
        count = -(-characters // PASSAGE)
        samples = load(model, task="language-model").sample(
            count, length=PASSAGE, temperature=temperature, exact=exact, seed=1
        )
        return "\n".join(sample.text for sample in samples)

    default, alone, plain = (folder / f"{name}.safetensors" for name in ("default", "alone", "plain"))
    for model, flags in ((default, ()), (plain, ("--no-ngrams", "--no-recall"))):
        charlm("train", train, *flags, "--epochs", epochs, "--seed", 1, "--device", "cpu", "-o", model, "--overwrite")
    shutil.copy(default, alone)
    yield "charlm", passages(default)
    yield "charlm, without its corpus file", passages(alone)
    yield "charlm `--exact`", passages(default, exact=True)
    yield "plain network, `--exact`", passages(plain, exact=True)
    yield "markovify", markov_text(train.read_text("utf-8"), characters)


def main() -> None:
    parser = parser_for(__doc__, list(CORPORA))
    parser.add_argument("--temperature", type=float, default=0.5)
    parser.add_argument("--characters", type=int, default=20_000)
    given = parser.parse_args()

    def rows(folder: Path) -> Iterator[list[str]]:
        for name in given.only:
            stem, epochs = CORPORA[name]
            train, test = (given.data / f"{stem}{part}.txt" for part in ("train", "test"))
            corpus, sources = (
                train.read_text("utf-8"),
                texts(train, epochs, folder, given.temperature, given.characters),
            )
            for source, text in [("held-out text", test.read_text("utf-8")), *sources]:
                rates = repeated(text, LONG), repeated(text, SHORT), copied(text, corpus), invented(text, corpus)
                yield [name, source, *(f"{rate:.1f}" for rate in rates), f"{fluency(text):.2f}"]

    with tempfile.TemporaryDirectory() as folder:
        header = ["Corpus", "Text", "Looped, %", "Echoed, %", "Copied, %", "Invented, %", "GPT-2, nats/char"]
        print_table(header, rows(Path(folder)))


if __name__ == "__main__":
    main()
