"""Speeds through the CLI, less start-up, over plain PyTorch in the same run. Also start-up itself, and a busy machine.

python -m benchmarks.speed DATA [--only cells default busy decoder] [--stock-epoch SECONDS]
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import charlm, objects, parser_for, print_table, stock_epoch, train_for
from benchmarks.plain_torch import BPTT, EMBEDDING, HIDDEN, ROWS, PlainModel
from charlm import load
from charlm.cores import available_cores

Row = tuple[str, float, str, float]  # what was measured and its figure, then the same for what it is set beside

SHAPES = ("--hidden", HIDDEN, "--embedding", EMBEDDING, "--batch-size", ROWS, "--bptt", BPTT, "--no-ngrams")
SMALL_BATCH = ("--batch-size", 16, "--bptt", 16)
SAMPLES = 3000


def seconds(work: Callable[[], object], runs: int = 3) -> float:
    durations = []
    for _ in range(runs):
        began = time.perf_counter()
        work()
        durations.append(time.perf_counter() - began)
    return statistics.median(durations)


def training_rate(corpus: Path, model: Path, steps: int, *flags: object, device: str = "cpu") -> float:
    """As `train` reports it: of whole steps, with their batches, lookups and updates."""
    charlm("train", corpus, *flags, "--steps", steps, "--seed", 1, "--device", device, "-o", model, "--overwrite")
    return float(objects("info", "-m", model)[0]["training"]["tokens_per_second"])


def scoring_rate(model: Path, text: Path) -> float:
    score = partial(charlm, "score", "-m", model)
    tokens = sum(each["tokens"] for each in objects("score", "-m", model, "-f", text))
    return float(tokens / (seconds(partial(score, "-f", text)) - seconds(partial(score, "a"))))


def sampling_rate(model: Path, count: int = SAMPLES, one_stream: bool = True, temperature: float = 1) -> float:
    arguments = ("sample", "-m", model, "-t", temperature, *["--continuous"] * one_stream, "--seed", 1, "-n")
    characters = sum(len(each["text"]) + 1 for each in objects(*arguments, count))
    return characters / (seconds(partial(charlm, *arguments, count)) - seconds(partial(charlm, *arguments, 0)))


def cells(data: Path, model: Path, epoch: float | None) -> Iterator[Row]:
    corpus = data / "shakespeare" / "train.txt"
    for cell in ("gru", "lstm"):
        plain, rate = PlainModel(cell), training_rate(corpus, model, 400, *SHAPES, "--cell", cell)
        yield f"`{cell}`, training", rate, "PyTorch", plain.training_rate()
        yield f"`{cell}`, scoring", scoring_rate(model, corpus), "PyTorch", plain.scoring_rate()
        yield f"`{cell}`, sampling", sampling_rate(model), "PyTorch", plain.sampling_rate()
    all_threads, one = (
        training_rate(corpus, model, 1200, *SHAPES[:4], *SMALL_BATCH, *more) for more in ([], ["--threads", 1])
    )
    yield "`lstm`, training on batches of 256", all_threads, "one thread", one


def default(data: Path, model: Path, epoch: float | None) -> Iterator[Row]:
    corpus, plain = data / "shakespeare" / "train.txt", PlainModel("lstm")
    for name, flags in (("With `--base none`", ["--base", "none"]), ("Default model", [])):
        train_for(5 * stock_epoch(epoch), model, corpus, *flags)
        alone = Path(shutil.copy(model, model.with_name("alone.safetensors")))
        yield f"{name}, scoring", scoring_rate(model, corpus), "PyTorch's LSTM", plain.scoring_rate()
        yield "The same without its corpus file", scoring_rate(alone, corpus), "PyTorch's LSTM", plain.scoring_rate()
        yield f"{name}, sampling", sampling_rate(model), "PyTorch's LSTM", plain.sampling_rate()
    yield "The same at temperature 0.8", sampling_rate(model, 300, True, 0.8), "PyTorch's LSTM", plain.sampling_rate()
    own = seconds(partial(charlm, "score", "emma", "-m", model), runs=7)
    torch = seconds(partial(subprocess.run, [sys.executable, "-c", "import torch"], check=True), runs=7)
    yield "Default model, one whole `score`, ms", 1000 * own, "`import torch`", 1000 * torch
    train_for(stock_epoch(epoch), model, data / "names" / "train.txt")
    yield "Names, `sample -n 100000`", sampling_rate(model, 100_000, False), "one stream", sampling_rate(model, 20_000)


def busy(data: Path, model: Path, epoch: float | None) -> Iterator[Row]:
    rate = partial(training_rate, data / "shakespeare" / "train.txt", model, 200, *SHAPES)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            rates = rate(), rate("--threads", max(1, available_cores() - 1))
        finally:
            other.kill()
    yield "Training with one core taken", rates[0], "`--threads` set to the free cores", rates[1]


def decoder(data: Path, model: Path, epoch: float | None) -> Iterator[Row]:
    corpus = data / "nbest" / "train.txt"
    train_for(3 * stock_epoch(epoch), model, corpus, "--tokenizer", "word")
    language, words = (
        load(model, task="language-model"),
        (data / "nbest" / "train.txt").read_text("utf-8").split()[:20_000],
    )
    early, late = list[float](), list[float]()
    for start in range(0, len(words), 200):
        state = language.start()
        for place, word in enumerate(words[start : start + 200]):
            began = time.perf_counter()
            _, state = language.advance(state, " " * bool(place) + word)
            (early if 0 < place < 4 else late if place >= 197 else []).append(time.perf_counter() - began)
    yield "`advance` at word 200, µs", 1e6 * statistics.median(late), "at word 2", 1e6 * statistics.median(early)


def gpu(data: Path, model: Path, epoch: float | None) -> Iterator[Row]:
    for hidden, rows in ((HIDDEN, ROWS), (1024, 128)):
        flags = "--hidden", hidden, "--batch-size", rows, "--bptt", BPTT
        rate = partial(training_rate, data / "shakespeare" / "train.txt", model)
        yield f"Training {hidden} units on a GPU", rate(600, *flags, device="cuda"), "its CPU", rate(40, *flags)


def main() -> None:
    parts = {part.__name__: part for part in (cells, default, busy, decoder, gpu)}
    parser = parser_for(__doc__, list(parts))
    parser.set_defaults(only=list(parts)[:-1])
    given = parser.parse_args()
    epoch = given.stock_epoch
    with tempfile.TemporaryDirectory() as folder:
        rows = (row for name in given.only for row in parts[name](given.data, Path(folder, "model.safetensors"), epoch))
        print_table(
            ["Tokens a second, unless stated", "charlm", "Beside", "Its figure", "Ratio"],
            (
                [what, f"{own:,.0f}", other, f"{theirs:,.0f}", f"{own / theirs:.2f}"]
                for what, own, other, theirs in rows
            ),
        )


if __name__ == "__main__":
    main()
