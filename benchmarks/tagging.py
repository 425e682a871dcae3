"""The tagger beside CRFsuite, with no tuning flag but --time, and its speed and memory through the CLI.

python -m benchmarks.tagging DATA [--only pos-korean] [--stock-epoch SECONDS] [--split dev]
"""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pycrfsuite
from seqeval.metrics import accuracy_score, f1_score

from benchmarks.harness import objects, parser_for, print_table, seconds_and_mebibytes, stock_epoch, train_for
from charlm.kinds.tagger.pretokenizer import Pretokenizer
from charlm.text.features import shapes
from charlm.text.files import Reading
from charlm.text.tagged import TaggedSentence, annotated_of, read_tagged, tokenized

_TIMED_TOKENS = 500_000


@dataclass(frozen=True)
class Case:
    corpus: str
    stock_epochs: int
    figure: str = "accuracy"


CASES = [Case("pos-english", 4), Case("pos-korean", 2), Case("ner-danish", 2, "f1"), Case("brands", 2, "f1")]


def read(file: Path) -> list[TaggedSentence]:
    """Raw text is cut at spaces and punctuation, as the tagger's is."""
    pretokenizer = Pretokenizer(in_words="")
    return [
        tokenized(text, pretokenizer.tokenize(text.text)[1]) if (text := annotated_of(each.tokens)) else each
        for each in read_tagged(file, Reading())
    ]


def window_features(tokens: list[str]) -> list[list[str]]:
    """The usual ones for a CRF: a word's affixes and shape, and the words and shapes around it."""
    words = ["<s>", "<s>", *map(str.lower, tokens), "</s>", "</s>"]
    forms = ["<s>", "<s>", *shapes(tokens), "</s>", "</s>"]
    return [
        [
            "bias",
            *(f"word{by}={words[place + by]}" for by in range(-2, 3)),
            *(f"shape{by}={forms[place + by]}" for by in range(-1, 2)),
            *(f"ending{by}={words[place + by][-3:]}" for by in (-1, 1)),
            *(f"prefix{size}={words[place][:size]}" for size in range(1, 5)),
            *(f"suffix{size}={words[place][-size:]}" for size in range(1, 5)),
        ]
        for place in range(2, len(tokens) + 2)
    ]


def crfsuite(case: Case, train: Path, test: Path, model: Path) -> tuple[float, float]:
    """Its figure, and its seconds of training on one core."""
    began = time.perf_counter()
    trainer = pycrfsuite.Trainer(params={"c1": 0.05, "c2": 0.05, "max_iterations": 100}, verbose=False)
    for tokens, tags in read(train):
        trainer.append(window_features(tokens), tags)
    trainer.train(str(model))
    seconds = time.perf_counter() - began
    tagger = pycrfsuite.Tagger()
    with tagger.open(str(model)):
        answers, given = zip(*((tags, tagger.tag(window_features(tokens))) for tokens, tags in read(test)), strict=True)
    return 100 * (f1_score if case.figure == "f1" else accuracy_score)(list(answers), list(given)), seconds


def speed_and_memory(sentences: list[TaggedSentence], model: Path) -> tuple[float, int]:
    """Tokens a second, start-up included, and the peak MiB of `tag` on these sentences, over and over, as raw text."""
    tokens = sum(len(each.tokens) for each in sentences)
    copies = -(-_TIMED_TOKENS // tokens)
    lines = model.with_suffix(".txt")
    lines.write_text("".join(" ".join(each.tokens) + "\n" for each in sentences) * copies, "utf-8")
    seconds, memory = seconds_and_mebibytes("tag", "-f", lines, "-m", model)
    return tokens * copies / seconds, memory


def measure(case: Case, data: Path, split: str, epoch: float | None, folder: Path) -> list[object]:
    files = {file.name.partition(".")[0]: file for file in (data / case.corpus).iterdir()}
    train, test, valid = files["train"], files[split], ["--valid", files["dev"]] if "dev" in files else []
    model = folder / f"{case.corpus}.safetensors"
    seconds = train_for(case.stock_epochs * stock_epoch(epoch), model, train, "--task", "tagger", *valid)
    figure = objects("evaluate", test, "-m", model)[0][case.figure]
    speed, memory = speed_and_memory(read(train), model)
    peer, peer_seconds = crfsuite(case, train, test, folder / "crfsuite")
    return [
        *(case.corpus, "span F1" if case.figure == "f1" else "accuracy", case.stock_epochs, seconds),
        *(f"{figure:.2f}", f"{peer:.2f}", f"{peer_seconds:.0f}", f"{speed:,.0f}", memory),
    ]


def main() -> None:
    parser = parser_for(__doc__, [case.corpus for case in CASES])
    parser.add_argument("--split", choices=("test", "dev"), default="test", help="the files to measure on")
    given = parser.parse_args()
    epoch = given.stock_epoch
    header = [
        "Corpus",
        "Figure",
        "Stock epochs",
        "Seconds",
        "charlm",
        "CRFsuite",
        "Its seconds",
        "Tokens/s",
        "MiB in use",
    ]
    with tempfile.TemporaryDirectory() as folder:
        cases = (
            case
            for case in CASES
            if case.corpus in given.only and any((given.data / case.corpus).glob(f"{given.split}.*"))
        )
        print_table(header, (measure(case, given.data, given.split, epoch, Path(folder)) for case in cases))


if __name__ == "__main__":
    main()
