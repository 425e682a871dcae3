"""The tagger beside CRFsuite, with no tuning flag but --time: accuracy, speed, memory, calibration and documents.

python -m benchmarks.tagging DATA [--only pos-korean] [--stock-epoch SECONDS] [--split dev]
"""

import gzip
import io
import tempfile
import textwrap
import time
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pycrfsuite
from seqeval.metrics import accuracy_score, f1_score
from udtools import udeval

from benchmarks.harness import charlm, objects, parser_for, print_table, seconds_and_mebibytes, stock_epoch, train_for
from charlm.kinds.tagger.pretokenizer import Pretokenizer
from charlm.text.features import shapes
from charlm.text.files import Reading
from charlm.text.spans import spans_of
from charlm.text.tagged import TaggedSentence, annotated_of, read_tagged, tokenized

_TIMED_TOKENS = 500_000
_PARAGRAPH_SENTENCES, _BINS = 100, 5
_HEADERS = (
    ["Corpus", "Figure", "Stock epochs", "Seconds", "charlm", "CRFsuite", "Its seconds", "Tokens/s", "MiB in use"],
    ["Corpus", "Sentences", "Paragraphs", "Raw sentences", "Raw paragraphs", "Calibration error, %", "CRFsuite's"],
)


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


def score(case: Case, sentences: list[TaggedSentence], tags: list[list[str]]) -> str:
    """The case's figure for tags that may be grouped in another way than the sentences are."""
    remaining, answers = chain.from_iterable(tags), [each.tags for each in sentences]
    given = [list(islice(remaining, len(each))) for each in answers]
    return f"{100 * (f1_score if case.figure == 'f1' else accuracy_score)(answers, given):.2f}"


def calibration_error(sentences: list[TaggedSentence], tags: list[list[str]], probs: list[float]) -> str:
    """The mean gap between the spans' probability and their precision, in bins that hold equal numbers of spans."""
    pairs = zip(sentences, tags, strict=True)
    gaps = np.array([span in spans_of(each.tags) for each, own in pairs for span in spans_of(own)]) - np.array(probs)
    return f"{100 * sum(abs(gaps[part].sum()) for part in np.array_split(np.argsort(probs), _BINS)) / len(gaps):.1f}"


def crfsuite(train: Path, sentences: list[TaggedSentence], model: Path) -> tuple[list[list[str]], list[float], float]:
    """Its tags, its spans' probabilities, and its seconds of training on one core.

    It has marginals only for single tokens, so a span gets the least of its tokens'.
    """
    began = time.perf_counter()
    trainer = pycrfsuite.Trainer(params={"c1": 0.05, "c2": 0.05, "max_iterations": 100}, verbose=False)
    for tokens, tags in read(train):
        trainer.append(window_features(tokens), tags)
    trainer.train(str(model))
    seconds = time.perf_counter() - began
    tagger, given, probs = pycrfsuite.Tagger(), [], []
    with tagger.open(str(model)):
        for tokens, _ in sentences:
            given.append(tags := tagger.tag(window_features(tokens)))
            probs += [min(tagger.marginal(tags[at], at) for at in range(*span[:2])) for span in spans_of(tags)]
    return given, probs, seconds


def laid_out(lines: list[str], unit: str, model: Path) -> list[object]:
    """The arguments that tag these sentences: one on each line, or in long paragraphs that are wrapped."""
    if unit == "paragraph":
        runs = (" ".join(lines[at : at + _PARAGRAPH_SENTENCES]) for at in range(0, len(lines), _PARAGRAPH_SENTENCES))
        lines = [textwrap.fill(run, break_long_words=False, break_on_hyphens=False) + "\n" for run in runs]
    model.with_suffix(".txt").write_text("\n".join(lines), "utf-8")
    return ["tag", "-f", model.with_suffix(".txt"), "-m", model, "--unit", unit]


def from_raw_text(test: Path, unit: str, model: Path) -> str:
    """The F1 for UPOS that UD's evaluator gives, when charlm has to find the tokens too."""
    if ".conllu" not in test.suffixes:
        return ""
    gold = (gzip.decompress(test.read_bytes()) if test.suffix == ".gz" else test.read_bytes()).decode()
    lines = [line.removeprefix("# text = ") for line in gold.split("\n") if line.startswith("# text = ")]
    system = charlm(*laid_out(lines, unit, model), "--format", "conllu")
    scores = udeval.evaluate(*(udeval.load_conllu(io.StringIO(text), "", {}) for text in (gold, system)))
    return f"{100 * scores['UPOS'].f1:.2f}"


def on_documents(case: Case, test: Path, model: Path) -> list[str]:
    """The figure for sentences and for paragraphs, in the file's tokens and from raw text, then calibration error."""
    sentences, units = read(test), ("line", "paragraph")
    lines = [" ".join("".join(token.split()) or "_" for token in each.tokens) for each in sentences]
    by_line, by_paragraph = (objects(*laid_out(lines, unit, model), "--pretokenized") for unit in units)
    tags = [[each["tags"] for each in results] for results in (by_line, by_paragraph)]
    probs = [span["prob"] for each in by_line for span in each["spans"]]
    return [
        *(score(case, sentences, each) for each in tags),
        *(from_raw_text(test, unit, model) for unit in units),
        calibration_error(sentences, tags[0], probs) if probs else "",
    ]


def speed_and_memory(sentences: list[TaggedSentence], model: Path) -> tuple[float, int]:
    """Tokens a second, start-up included, and the peak MiB of `tag` on these sentences, over and over, as raw text."""
    tokens = sum(len(each.tokens) for each in sentences)
    copies = -(-_TIMED_TOKENS // tokens)
    lines = model.with_suffix(".txt")
    lines.write_text("".join(" ".join(each.tokens) + "\n" for each in sentences) * copies, "utf-8")
    seconds, memory = seconds_and_mebibytes("tag", "-f", lines, "-m", model)
    return tokens * copies / seconds, memory


def measure(case: Case, data: Path, split: str, epoch: float | None, folder: Path) -> list[list[object]]:
    """A row for each table."""
    files = {file.name.partition(".")[0]: file for file in (data / case.corpus).iterdir()}
    train, test, valid = files["train"], files[split], ["--valid", files["dev"]] if "dev" in files else []
    model = folder / f"{case.corpus}.safetensors"
    seconds = train_for(case.stock_epochs * stock_epoch(epoch), model, train, "--task", "tagger", *valid)
    figure = objects("evaluate", test, "-m", model)[0][case.figure]
    speed, memory = speed_and_memory(read(train), model)
    sentences = read(test)
    peer_tags, peer_probs, peer_seconds = crfsuite(train, sentences, folder / "crfsuite")
    peer_error = calibration_error(sentences, peer_tags, peer_probs) if case.figure == "f1" else ""
    return [
        [
            *(case.corpus, "span F1" if case.figure == "f1" else "accuracy", case.stock_epochs, seconds),
            *(f"{figure:.2f}", score(case, sentences, peer_tags), f"{peer_seconds:.0f}", f"{speed:,.0f}", memory),
        ],
        [case.corpus, *on_documents(case, test, model), peer_error],
    ]


def main() -> None:
    parser = parser_for(__doc__, [case.corpus for case in CASES])
    parser.add_argument("--split", choices=("test", "dev"), default="test", help="the files to measure on")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cases = (
            case
            for case in CASES
            if case.corpus in given.only and any((given.data / case.corpus).glob(f"{given.split}.*"))
        )
        rows = [measure(case, given.data, given.split, given.stock_epoch, Path(folder)) for case in cases]
    for place, header in enumerate(_HEADERS):
        print_table(header, (each[place] for each in rows))


if __name__ == "__main__":
    main()
