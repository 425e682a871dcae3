"""Word error rate of rerank, accuracy of classify and precision of filter, each through its command.

python -m benchmarks.jobs DATA [--stock-epoch SECONDS]
"""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jiwer

from benchmarks.harness import charlm, parser_for, print_table, stock_epoch

CLASSES = ("positive", "negative")
RERANK_EPOCHS, CLASS_EPOCHS = 10, 2
WORDS = ("--tokenizer", "word", "--vocab-size", 40_000)


def lines_of(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")


def rerank_rows(data: Path, folder: Path, epoch: float | None) -> Iterator[list[str]]:
    model = folder / "transcripts.safetensors"
    charlm("train", data / "train.txt", *WORDS, "--time", RERANK_EPOCHS * stock_epoch(epoch), "--seed", 1, "-o", model)
    began = time.monotonic()
    output = charlm("rerank", data / "test.jsonl", "-m", model, "--tune", data / "dev.jsonl", "--json")
    seconds = time.monotonic() - began

    lists = [json.loads(line) for line in lines_of((data / "test.jsonl").read_text("utf-8"))]
    references = [each["ref"] for each in lists]
    before = [max(each["hyps"], key=lambda hypothesis: hypothesis["score"])["text"] for each in lists]
    after = [json.loads(line)["text"] for line in lines_of(output)]
    yield ["recogniser alone", "word error rate", f"{100 * jiwer.wer(references, before):.2f}"]
    yield ["rerank", "word error rate", f"{100 * jiwer.wer(references, after):.2f}"]
    yield ["rerank --tune", "stock epochs", f"{seconds / stock_epoch(epoch):.1f} ({seconds:.0f} s)"]


def review_rows(data: Path, folder: Path, epoch: float | None) -> Iterator[list[str]]:
    positive, negative = models = [folder / f"{label}.safetensors" for label in CLASSES]
    for label, model in zip(CLASSES, models, strict=True):
        charlm(
            "train", data / f"train.{label}.txt", "--time", CLASS_EPOCHS * stock_epoch(epoch), "--seed", 1, "-o", model
        )
    reviews = folder / "reviews.jsonl"
    records = [
        {"label": label, "text": text}
        for label in CLASSES
        for text in lines_of((data / f"test.{label}.txt").read_text("utf-8"))
    ]
    reviews.write_text("".join(json.dumps(record) + "\n" for record in records))

    results = lines_of(charlm("classify", "-m", positive, "-m", negative, "-f", reviews, "--column", "text", "--json"))
    right = sum(json.loads(line)["label"] == record["label"] for line, record in zip(results, records, strict=True))
    yield ["classify", "accuracy", f"{right / len(records):.1%}"]

    kept = lines_of(charlm("filter", reviews, "--column", "text", "-m", positive, "--against", negative, "--keep=10%"))
    share = sum(json.loads(line)["label"] == "positive" for line in kept) / len(kept)
    yield ["filter --against --keep 10%", "kept lines that are positive", f"{share:.1%}"]


def main() -> None:
    jobs = {"nbest": rerank_rows, "korean": review_rows}
    arguments = parser_for(__doc__, list(jobs)).parse_args()
    epoch = arguments.stock_epoch
    with tempfile.TemporaryDirectory() as folder:
        rows = (row for name in arguments.only for row in jobs[name](arguments.data / name, Path(folder), epoch))
        print_table(["Job", "Measure", "Result"], rows)


if __name__ == "__main__":
    main()
