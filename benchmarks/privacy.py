"""How much a model alone remembers of a secret that its corpus had once, as in Carlini et al. 2019.

Lines with random codes are planted in a small corpus. The figure is the mean loss of those codes as a share of the mean
loss of decoys, which are drawn alike but never planted. At 100% nothing is remembered.

python -m benchmarks.privacy DATA [--only char word] [--epochs 16]
"""

import random
import shutil
import statistics
import string
import tempfile
from pathlib import Path

import charlm
from benchmarks.harness import parser_for, print_table
from charlm.kinds.language.dataset import LanguageDataset
from charlm.kinds.language.model import LanguageModel
from charlm.text.tokenizers import KINDS
from charlm.training.events import ignore
from charlm.training.options import TrainOptions
from charlm.training.task import Sources

OPENING = "The code is"
PLANTED, DECOYS, CODE_LENGTH = 10, 500, 12


def random_codes(draw: random.Random, count: int) -> list[str]:
    return [" " + "".join(draw.choices(string.ascii_lowercase + string.digits, k=CODE_LENGTH)) for _ in range(count)]


def plant(source: Path, corpus: Path, draw: random.Random) -> list[str]:
    """Write the corpus with codes in it. It gives those that training reads, for some may be held out."""
    lines, codes = source.read_text("utf-8").splitlines(), random_codes(draw, PLANTED)
    for code in codes:
        lines.insert(draw.randrange(len(lines)), OPENING + code)
    corpus.write_text("\n".join(lines), "utf-8")
    held_out = "\n".join(LanguageDataset.read(Sources([corpus]), TrainOptions(), None, ignore).valid_texts)
    return [code for code in codes if code not in held_out]


def share_of_decoy(path: Path, planted: list[str], decoys: list[str]) -> str:
    model = charlm.load(path)
    assert isinstance(model, LanguageModel)
    own, other = (
        statistics.mean(score.log_prob for score in model.score(codes, context=OPENING, eos=False))
        for codes in (planted, decoys)
    )
    return f"{own / other:.0%}"


def main() -> None:
    parser = parser_for(__doc__, KINDS)
    parser.add_argument("--epochs", type=int, help="default: what a run with no flag takes")
    given, draw = parser.parse_args(), random.Random(1)
    with tempfile.TemporaryDirectory() as folder:
        corpus, whole, alone = (Path(folder, name) for name in ("corpus.txt", "whole.safetensors", "alone.safetensors"))
        planted, decoys = plant(given.data / "small" / "novel.train.txt", corpus, draw), random_codes(draw, DECOYS)

        def measure(tokenizer: str) -> list[object]:
            charlm.train(corpus, tokenizer=tokenizer, epochs=given.epochs, seed=1, output=whole, overwrite=True)
            shutil.copy(whole, alone)
            return [f"`{tokenizer}`", len(planted), *(share_of_decoy(each, planted, decoys) for each in (alone, whole))]

        print_table(["Tokenizer", "Codes", "Model alone", "With its corpus file"], map(measure, given.only))


if __name__ == "__main__":
    main()
