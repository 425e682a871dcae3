"""The translator on pronunciation, dates and whole sentences, with no tuning flag but --time, and what attention adds.

python -m benchmarks.translation DATA [--only french dates] [--stock-epoch SECONDS] [--catalogues FOLDER]
"""

import datetime
import gettext
import random
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import charlm
from benchmarks.harness import objects, parser_for, print_table, seconds_and_mebibytes, stock_epoch, train_for
from charlm.text.pairs import Pair

STOCK_EPOCHS = {"korean": 5, "french": 5, "english": 20, "dates": 1, "messages": 5}
SPELLINGS = (
    *("%-d %B %Y", "%B %-d, %Y", "%d.%m.%Y", "%m/%d/%Y", "%-d %b %Y", "%b %-d %Y", "%A, %-d %B %Y", "%a %b %d %Y"),
    *("%Y%m%d", "%Y년 %-m월 %-d일", "%d-%b-%Y", "day %-d of %B, %Y"),
)
LENGTHS = (5, 10, 20, 30)
_TIMED_CHARACTERS = 200_000


def dates() -> list[Pair]:
    chance = random.Random(0)
    days = [datetime.date(1900, 1, 1) + datetime.timedelta(day) for day in chance.sample(range(55_000), 12_000)]
    return [(day.strftime(chance.choice(SPELLINGS)), day.isoformat()) for day in days]


def messages(folder: Path) -> list[Pair]:
    """The English and Korean of the one-line messages in gettext's catalogues."""
    pairs: dict[str, str] = {}
    for path in sorted(folder.glob("*.mo")):
        with path.open("rb") as file:
            pairs |= gettext.GNUTranslations(file)._catalog  # type: ignore[attr-defined]
    plain = [(" ".join(en.split()), " ".join(ko.split())) for en, ko in pairs.items() if isinstance(en, str)]
    sentences = {en: ko for en, ko in plain if 2 <= en.count(" ") < 20 and en.isprintable() and not ko.isascii()}
    return random.Random(0).sample(sorted(sentences.items()), len(sentences))


def written(pairs: Sequence[Pair], folder: Path) -> list[Path]:
    """The files to train, validate and test on. The last two have 1,000 pairs each."""
    paths = [folder / f"{split}.tsv" for split in ("train", "dev", "test")]
    for path, part in zip(paths, (pairs[2000:], pairs[1000:2000], pairs[:1000]), strict=True):
        path.write_text("".join(f"{source}\t{target}\n" for source, target in part), "utf-8")
    return paths


def measure(name: str, files: Sequence[Path], model: Path, epoch: float | None) -> list[object]:
    train, dev, test = files
    seconds = train_for(STOCK_EPOCHS[name] * stock_epoch(epoch), model, train, "--task", "translator", "--valid", dev)
    (figures,) = objects("evaluate", test, "-m", model)
    sources = "".join(line.partition("\t")[0] + "\n" for line in test.read_text("utf-8").splitlines())
    sources *= _TIMED_CHARACTERS // len(sources) + 1
    model.with_suffix(".txt").write_text(sources, "utf-8")
    translating, memory = seconds_and_mebibytes("translate", "-f", model.with_suffix(".txt"), "-m", model)
    errors = [f"{100 - figures['accuracy']:.1f}", f"{figures['cer']:.2f}", f"{figures['chrf']:.1f}"]
    return [name, STOCK_EPOCHS[name], seconds, *errors, f"{sources.count(chr(10)) / translating:,.0f}", memory]


def attention_rows() -> Iterator[list[str]]:
    """Copying random letters, where the whole source must reach the output."""
    chance = random.Random(0)

    def words(lengths: Sequence[int], count: int) -> list[str]:
        return ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.choice(lengths))) for _ in range(count)]

    corpus, tests = words(range(1, max(LENGTHS) + 1), 20_000), [words([length], 200) for length in LENGTHS]
    for attention in (True, False):
        model = charlm.train(
            texts=corpus, targets=corpus, task="translator", attention=attention, steps=1500, seed=1, device="cpu"
        )
        right = [f"{model.evaluate(texts=test, targets=test).accuracy:.0f}%" for test in tests]
        yield ["with attention" if attention else "`--no-attention`", *right]


def main() -> None:
    parser = parser_for(__doc__, [*STOCK_EPOCHS, "attention"])
    parser.add_argument("--catalogues", type=Path, default=Path("/usr/share/locale/ko/LC_MESSAGES"), metavar="FOLDER")
    given = parser.parse_args()
    epoch = given.stock_epoch
    with tempfile.TemporaryDirectory() as folder:

        def files_of(name: str) -> list[Path]:
            if name in ("dates", "messages"):
                return written(dates() if name == "dates" else messages(given.catalogues), Path(folder))
            return [given.data / "pronunciation" / f"{name}.{split}.tsv" for split in ("train", "dev", "test")]

        model = Path(folder, "model.safetensors")
        print_table(
            ["Set", "Stock epochs", "Seconds", "Wrong, %", "CER, %", "chrF", "Sources/s", "MiB in use"],
            (measure(name, files_of(name), model, epoch) for name in STOCK_EPOCHS if name in given.only),
        )
    if "attention" in given.only:
        print_table(["Copied exactly", *(f"{length} letters" for length in LENGTHS)], attention_rows())


if __name__ == "__main__":
    main()
