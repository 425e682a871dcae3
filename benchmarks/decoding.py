"""`complete` and `correct`, beside a word trigram, SymSpell and Kiwi.

The peers need `pip install symspellpy kiwipiepy`. With --models, a model that is in that folder is used as it is, and
any other is trained into it.
"""

import math
import random
import re
import statistics
import string
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from itertools import accumulate, chain, compress
from pathlib import Path

import numpy as np

import charlm
from benchmarks.harness import parser_for, print_table, stock_epoch, train_for
from charlm.kinds import of_kind
from charlm.text.files import Reading, files_in
from charlm.text.formats import read_sequences

# Each model's training files, its test files, and its budget in stock epochs
CORPORA = {
    "novels": ("novels/train", "novels/test.txt", 3, "none"),
    "korean": ("korean/train.*.txt", "korean/test.*.txt", 10, "none"),
    "small-korean": ("small/korean.train.txt", "small/korean.test.txt", 4, "auto"),
}
WORD = re.compile(r"\w+(?:['’]\w+)*")
TOKEN = re.compile(rf"{WORD.pattern}|\S")
DISCOUNT = 0.75


def lines_of(data: Path, pattern: str) -> list[str]:
    files = [file for path in sorted(data.glob(pattern)) for file in files_in(path)]
    return [line for file in files for batch in read_sequences(file, Reading(), "line", False) for line in batch]


def sentences_of(lines: Sequence[str]) -> list[str]:
    """Those of 20 to 120 characters without double quotation marks, shuffled."""
    cut = re.split(r"\n|(?<=[.!?])(?<!Mr\.)(?<!Mrs\.)(?<!Dr\.) +", "\n".join(lines))
    found = sorted({each for each in cut if 20 <= len(each) <= 120 and re.fullmatch(r'[A-Z][^"“”]*[.!?]', each)})
    random.Random(0).shuffle(found)
    return found


def with_typo(sentence: str, generator: random.Random) -> str:
    """In any word of three letters or more, one letter is dropped, replaced, added or swapped with the next."""
    while True:
        word = generator.choice(list(re.finditer("[A-Za-z]{3,}", sentence)))
        place, letter = generator.randrange(*word.span()), generator.choice(string.ascii_lowercase)
        one, rest = sentence[place], sentence[place + 1 : word.end()]
        typed = generator.choice([rest, letter + rest, letter + one + rest, rest[:1] + one + rest[1:]])
        if typed != one + rest:
            return sentence[:place] + typed + sentence[word.end() :]


class Trigram:
    """Words and punctuation, with interpolated Kneser-Ney smoothing."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.ids: dict[str, int] = defaultdict(lambda: len(self.ids), {"": 0})
        tokens = chain.from_iterable(("", "", *TOKEN.findall(line)) for line in lines)
        ids, self.size = np.fromiter(map(self.ids.__getitem__, tokens), np.int64), len(self.ids)
        trigrams = np.unique((ids[:-2] * self.size + ids[1:-1]) * self.size + ids[2:], return_counts=True)
        bigrams = np.unique(trigrams[0] % self.size**2, return_counts=True)
        self.tables, self.unigrams = (bigrams, trigrams), np.bincount(bigrams[0] % self.size) / len(bigrams[0])
        self.words, self.by_initial = list(self.ids), defaultdict(list)
        for word in self.words:
            self.by_initial[word[:1]].append(self.ids[word])

    def complete(self, text: str) -> list[str]:
        """The three likeliest words, after a text that ends in the first letter of one."""
        two, one = (self.ids.get(token, -(self.size**2)) for token in ["", "", *TOKEN.findall(text[:-1])][-2:])
        probs = self.unigrams.copy()
        for context, (keys, counts) in zip((one, two * self.size + one), self.tables, strict=True):
            seen = slice(*keys.searchsorted([max(-1, context) * self.size, (max(-1, context) + 1) * self.size]))
            if total := counts[seen].sum():
                probs *= DISCOUNT * len(counts[seen]) / total
                probs[keys[seen] % self.size] += (counts[seen] - DISCOUNT) / total
        fitting = self.by_initial[text[-1]]
        return [self.words[fitting[index]] for index in np.argsort(-probs[fitting])[:3]]


def symspell(counts: Counter[str]) -> Callable[[str], str]:
    """Replaces each word that the corpus lacks by the most frequent one that is one edit away."""
    peer = import_module("symspellpy")
    speller = peer.SymSpell(max_dictionary_edit_distance=1)
    for word, count in counts.items():
        speller.create_dictionary_entry(word, count)

    def respelt(word: re.Match[str]) -> str:
        if word[0].lower() in counts or not (found := speller.lookup(word[0].lower(), peer.Verbosity.TOP)):
            return word[0]
        return str.capitalize(found[0].term) if word[0][0].isupper() else str(found[0].term)

    return lambda text: WORD.sub(respelt, text)


def percent(hits: Iterator[bool]) -> str:
    return f"{100 * statistics.fmean(hits):.1f}"


def right(texts: Sequence[str], truths: Sequence[str]) -> str:
    return percent(text == truth for text, truth in zip(texts, truths, strict=True))


def corrected(model: charlm.LanguageModel, texts: Sequence[str], fix: str) -> tuple[list[str], str]:
    """The texts, and the characters corrected in a second of one core."""
    began = time.process_time()
    results = model.correct(texts, fix=fix, threads=1)
    return [each.text for each in results], f"{sum(map(len, texts)) / (time.process_time() - began):,.0f}"


def completion(model: charlm.LanguageModel, train: list[str], test: list[str], count: int) -> None:
    words = [(line[: word.start() + 1], word[0]) for line in test for word in WORD.finditer(line)]
    words = random.Random(0).sample(words, min(count, len(words)))
    rows = []
    for name, complete in {
        "charlm": lambda text: [each.text for each in model.complete(text, threads=1).completions],
        "word trigram": Trigram(train).complete,
    }.items():
        began = time.process_time()
        found = [(word, complete(text)) for text, word in words]
        milliseconds = 1000 * (time.process_time() - began) / len(words)
        rows.append([name, *(percent(word in top[:k] for word, top in found) for k in (1, 3)), f"{milliseconds:.1f}"])
    print_table([f"{len(words):,} words, after one letter", "First, %", "In the top three, %", "ms a call"], rows)


def correction(model: charlm.LanguageModel, train: list[str], test: list[str], count: int) -> None:
    counts = Counter(word for line in train for word in WORD.findall(line.lower()))
    truths, generator, peer = sentences_of(test)[:count], random.Random(1), symspell(counts)
    typos = [with_typo(each, generator) for each in truths]
    made = [
        Counter(WORD.findall(typo)) - Counter(WORD.findall(truth)) for typo, truth in zip(typos, truths, strict=True)
    ]
    is_word = [all(word.lower() in counts for word in words) for words in made]
    cases = [
        ("one typo", "spelling", typos),
        ("no error", "spelling", truths),
        ("all spaces removed", "spaces", [each.replace(" ", "") for each in truths]),
        ("all in lower case", "case", [each.lower() for each in truths]),
    ]
    rows = []
    for name, fix, sources in cases:
        texts, speed = corrected(model, sources, fix)
        theirs = list(map(peer, sources)) if fix == "spelling" else []
        rows.append([name, f"`{fix}`", right(texts, truths), right(theirs, truths) if theirs else "", speed])
        for kind, wanted in {"a non-word": False, "a word of the corpus": True}.items() if sources is typos else ():
            chosen = [each == wanted for each in is_word]
            figures = [right([*compress(each, chosen)], [*compress(truths, chosen)]) for each in (texts, theirs)]
            rows.append([f"... the {sum(chosen)} that make {kind}", f"`{fix}`", *figures, ""])
    print_table([f"{len(truths)} sentences", "`--fix`", "Wholly right, %", "SymSpell", "Characters/s"], rows)


def space_f1(texts: Sequence[str], truths: Sequence[str]) -> str:
    found, wanted = (
        {(row, place) for row, text in enumerate(each) for place in accumulate(map(len, text.split()[:-1]))}
        for each in (texts, truths)
    )
    return f"{200 * len(found & wanted) / (len(found) + len(wanted)):.1f}"


def spacing(name: str, model: charlm.LanguageModel, test: list[str], count: int) -> None:
    kiwi, rows = import_module("kiwipiepy").Kiwi(), []
    truths = [" ".join(line.split()) for line in test if line.count(" ") >= 3]
    truths = random.Random(0).sample(truths, min(count, len(truths)))
    for case, kept in {"no spaces": 0, "half of the spaces": 0.5, "all the spaces": math.inf}.items():
        draw = random.Random(1).random
        sources = ["".join(each for each in truth if each != " " or draw() < kept) for truth in truths]
        (ours, speed), theirs = corrected(model, sources, "spaces"), list(map(kiwi.space, sources))
        figures = [measure(texts, truths) for measure in (space_f1, right) for texts in (ours, theirs)]
        rows.append([case, *figures, speed])
    print_table([f"{name}, {len(truths)} lines", "Space F1", "Kiwi", "Wholly right, %", "Kiwi", "Characters/s"], rows)


def main() -> None:
    parser = parser_for(__doc__, list(CORPORA))
    parser.add_argument("--models", type=Path, metavar="FOLDER", help="holds NAME.safetensors for each name of --only")
    parser.add_argument("--count", type=int, default=500, help="sentences to correct; four times as many words")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.only:
            train, test, epochs, base = CORPORA[name]
            if not (path := (given.models or Path(scratch)) / f"{name}.safetensors").exists():
                files = sorted(given.data.glob(train))
                train_for(epochs * stock_epoch(given.stock_epoch), path, *files, "--base", base)
            model, test_lines = of_kind(charlm.load(path), charlm.LanguageModel, path), lines_of(given.data, test)
            if name == "novels":
                train_lines = lines_of(given.data, train)
                completion(model, train_lines, test_lines, 4 * given.count)
                correction(model, train_lines, test_lines, given.count)
            else:
                spacing(name, model, test_lines, given.count)


if __name__ == "__main__":
    main()
