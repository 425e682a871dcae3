"""What `charlm outliers` finds in logs, beside Drain3; its false alarms; and the planted junk that it finds.

No constant of `outliers` was chosen on these corpora. Keep it so: try changes on other text. It needs drain3.

python -m benchmarks.outliers DATA [--only log novel korean surnames]
"""

import gzip
import random
import re
import string
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

import charlm
from benchmarks.harness import parser_for, print_table

TIMESTAMP = r"^\S+ \S+ "
PROJECTS = ("web-shop", "billing", "search-api", "mobile-app")
WRONG_WORDS = ("failed", "denied", "lost", "the", "not", "from", "disk", "user")
LOG_LINES, NEW_LINES, TEST_LINES, PLANTED, REPEATS = 2000, 3000, 1000, 10, 3
CORPUS_LINES = {"novel": 800, "korean": 1500, "surnames": 3000}


def log_line(draw: random.Random, month: int) -> str:
    """A line of a made-up build server's log."""
    number, project = draw.randint, draw.choice(PROJECTS)
    events = {
        f"runner {number(1, 12)} picked up build {number(1000, 99999)} of {project}": 28,
        f"tests of {project} ended with {number(20, 900)} passed in {draw.uniform(1, 300):.1f} seconds": 26,
        f"checked out commit {draw.getrandbits(32):08x} on branch {draw.choice(['main', 'next', 'stable'])}": 22,
        f"restored {number(1, 800)} MB from the cache of {project}": 14,
        f"pushed image with digest {draw.getrandbits(128):032x} to the store": 5,
        "scheduler is idle": 3,
        f"runner {number(1, 12)} is low on space with {number(1, 9)} GB left": 1.5,
        f"build {number(1000, 99999)} was cancelled by its owner": 0.5,
    }
    time = f"2026-{month:02}-{number(1, 28):02} {number(0, 23):02}:{number(0, 59):02}:{number(0, 59):02}"
    return f"{time} {draw.choices(list(events), list(events.values()))[0]}"


def with_wrong_word(line: str, draw: random.Random) -> tuple[str, int]:
    """The line with one word changed, and where that word starts."""
    word = draw.choice(list(re.finditer(r"(?<= )[a-z]+(?= |$)", line)))
    wrong = draw.choice([each for each in WRONG_WORDS if each != word[0]])
    return line[: word.start()] + wrong + line[word.end() :], word.start()


def with_wrong_value(line: str, draw: random.Random) -> tuple[str, int] | None:
    """The line with a number that is a thousand times too large."""
    if not (numbers := list(re.finditer(r"(?<= )\d+(?= )", line))):
        return None
    number = draw.choice(numbers)
    return f"{line[: number.end()]}{draw.randint(100, 999)}{line[number.end() :]}", number.start()


def drain(lines: Sequence[str], masks: bool) -> Callable[[str], bool]:
    """Whether a line matches none of the templates that Drain3 mined. It too is spared the timestamp."""
    config = import_module("drain3.template_miner_config").TemplateMinerConfig()
    if masks:
        mask = import_module("drain3.masking").MaskingInstruction(r"\b[0-9a-f]{8,}\b|\b\d+\b", "NUM")
        config.masking_instructions = [mask]
    miner = import_module("drain3").TemplateMiner(config=config)
    for line in lines:
        miner.add_log_message(re.sub(TIMESTAMP, "", line))
    return lambda line: miner.match(re.sub(TIMESTAMP, "", line), "fallback") is None


def is_marked_alone(outlier: charlm.Outlier, place: int) -> bool:
    return outlier.start <= place < outlier.end and " " not in outlier.text[outlier.start : outlier.end]


def log_rows(model: charlm.LanguageModel, lines: Sequence[str], draw: random.Random) -> Iterator[list[str]]:
    """Each fault goes into 10 of 1,000 lines of the next month, three times over."""
    peers, total = [drain(lines, masks) for masks in (False, True)], PLANTED * REPEATS
    for name, fault in {"one word changed": with_wrong_word, "a number far too large": with_wrong_value}.items():
        counts = [0] * 5
        for _ in range(REPEATS):
            planted = dict(islice(filter(None, (fault(log_line(draw, 4), draw) for _ in count())), PLANTED))
            test = [log_line(draw, 4) for _ in range(TEST_LINES - PLANTED)] + list(planted)
            top = [each for each in charlm.outliers(model, test, k=PLANTED) if each.text in planted]
            marked = sum(is_marked_alone(each, planted[each.text]) for each in top)
            flagged = len(list(charlm.outliers(model, list(planted))))
            found = len(top), marked, flagged, *(sum(map(peer, planted)) for peer in peers)
            counts = [sum(pair) for pair in zip(counts, found, strict=True)]
        yield [name, *(f"{each} of {total}" for each in counts)]
    test = [log_line(draw, 4) for _ in range(NEW_LINES)]
    alarms = len(list(charlm.outliers(model, test))), *(sum(map(peer, test)) for peer in peers)
    yield ["none (false alarms)", "", "", *(f"{each} of {len(test):,}" for each in alarms)]


def flagged_shares(model: charlm.LanguageModel, lines: Sequence[str]) -> list[str]:
    """At --rate 0.01, of all the lines, the shorter half and the longer half; then at the default rate."""
    p = np.array([each.p for each in charlm.outliers(model, sorted(lines, key=len), rate=1)])
    return [*(f"{(part <= 0.01).mean():.1%}" for part in (p, *np.array_split(p, 2))), f"{(p <= 0.001).mean():.2%}"]


def junk_lines(lines: Sequence[str], foreign: Sequence[str], draw: random.Random) -> Iterator[str]:
    """Keyboard mash, HTML, another language and shuffled letters, in turn."""
    while True:
        line, (first, second) = draw.choice(lines), (draw.choice(draw.choice(lines).split()) for _ in range(2))
        yield "".join(draw.choices(string.ascii_lowercase + " ;", k=max(len(line), 8))).strip()
        tags = f'<div class="{first}">{second}</div>', f'<a href="/{first}/{draw.randint(1, 999)}">{second}</a>'
        yield draw.choice([*tags, f'<img src="/{first}.png" alt="{second}">'])
        yield draw.choice(foreign)
        yield "".join(draw.sample(line, len(line))).strip()


def junk_shares(
    lines: Sequence[str], foreign: Sequence[str], draw: random.Random, settings: dict[str, Any]
) -> list[str]:
    """With 5% of the corpus junk, its share of that many top lines: by `outliers`, and by `filter`."""
    source = junk_lines(lines, foreign, draw)
    junk = [next(source) for _ in range(len(lines) // 19)]
    corpus = draw.sample([*lines, *junk], len(lines) + len(junk))
    model, planted = charlm.train(texts=corpus, **settings), set(junk) - set(lines)
    worst = [each.text for each in charlm.outliers(model, corpus, k=len(junk))]
    dropped = list(charlm.filter(model, corpus, keep=len(lines), invert=True))
    return [f"{sum(line in planted for line in top) / len(junk):.0%}" for top in (worst, dropped)]


def ordinary_lines(data: Path, name: str) -> list[str]:
    """Distinct lines, of text that no pretrained base has read."""
    if name == "novel":
        lines = re.split(r"(?<=[a-z]{3}[.?!]) +|\n", (data / "novels" / "test.txt").read_text("utf-8"))
    else:
        files = sorted(data.glob("korean/train.*.txt" if name == "korean" else "surnames/train/*.txt"))
        lines = [line for file in files for line in file.read_text("utf-8").split("\n")]
    return sorted({line.strip() for line in lines} - {""})


def main() -> None:
    parser = parser_for(__doc__, ["log", *CORPUS_LINES])
    parser.add_argument("--threads", type=int, help="default: that of `charlm train`")
    arguments, rows = parser.parse_args(), []
    settings = {"unit": "line", "seed": 1, "threads": arguments.threads}
    if "log" in arguments.only:
        draw = random.Random(0)
        lines = [log_line(draw, 3) for _ in range(LOG_LINES)]
        model = charlm.train(texts=lines, strip=TIMESTAMP, **settings)
        header = ["Fault", "in the top 10", "and marked", "at the default rate", "Drain3", "Drain3, numbers masked"]
        print_table(header, log_rows(model, lines, draw))
        rows.append(["log", *flagged_shares(model, [log_line(draw, 4) for _ in range(NEW_LINES)]), "", ""])
    with gzip.open(arguments.data / "ner-danish" / "train.iob2.gz", "rt", encoding="utf-8") as file:
        danish = [line.removeprefix("# text = ").strip() for line in file if line.startswith("# text = ")]
    for name, size in CORPUS_LINES.items():
        if name in arguments.only:
            draw, texts = random.Random(0), ordinary_lines(arguments.data, name)
            draw.shuffle(texts)
            lines, new = texts[:size], texts[size : size + NEW_LINES]
            model = charlm.train(texts=lines, **settings)
            rows.append([name, *flagged_shares(model, new), *junk_shares(lines, danish, draw, settings)])
    header = [
        "Corpus",
        "flagged at --rate 0.01",
        "shorter half",
        "longer half",
        "at 0.001",
        "junk found",
        "by `filter`",
    ]
    print_table(header, rows)


if __name__ == "__main__":
    main()
