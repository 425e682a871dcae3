"""Time and memory to prepare a large corpus, for each tokenizer and for a classifier. Linux only: it reads /proc.

python -m benchmarks.preparation DATA [--sizes 50 500] [--labelled-sizes 33 330] [--only classifier]
"""

import argparse
import contextlib
import itertools
import random
import re
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import print_table

SOURCES = ("shakespeare/train.txt", "nbest/train.txt", "korean/train.positive.txt", "korean/train.negative.txt")
TOKENIZERS = ("char", "word", "sentencepiece")
CLASSIFIER = "classifier"
FIXED_RUN = "--steps 1 --device cpu --seed 1"
POLL_SECONDS = 0.01


def endless_lines(data: Path, labelled: bool) -> Iterator[str]:
    """The sources' lines, shuffled again and again. Each gains a made-up word, so new words never stop coming.

    A line's label is the number of its source, in fastText's form.
    """
    lines = [
        f"__label__{number} " * labelled + line
        for number, source in enumerate(SOURCES)
        for line in (data / source).read_text("utf-8").split("\n")
        if line
    ]
    generator = random.Random(0)
    while True:
        generator.shuffle(lines)
        for line in lines:
            yield f"{line} {''.join(generator.choices(string.ascii_lowercase, k=generator.randint(2, 7)))}\n"


def write_corpus(data: Path, path: Path, megabytes: float, labelled: bool = False) -> None:
    lines = endless_lines(data, labelled)
    with path.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            file.write("".join(itertools.islice(lines, 1000)).encode())


def private_mib(process: int) -> float:
    """Anonymous memory only: the system can drop the pages of the mapped token file whenever it likes."""
    with contextlib.suppress(OSError):
        if found := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process}/status").read_text()):
            return int(found[1]) / 1024
    return 0.0


def measure(corpus: Path, flag: str) -> tuple[float, float]:
    """Seconds and peak private MiB of a whole command that trains for one step."""
    command = [sys.executable, "-m", "charlm", "train", str(corpus), flag, *FIXED_RUN.split()]
    began, peak = time.monotonic(), 0.0
    with tempfile.TemporaryFile("w+", encoding="utf-8") as log:
        process = subprocess.Popen([*command, "-o", f"{corpus}.safetensors", "--overwrite"], stdout=log, stderr=log)
        while process.poll() is None:
            peak = max(peak, private_mib(process.pid))
            time.sleep(POLL_SECONDS)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read())
    return time.monotonic() - began, peak


def rows(data: Path, sizes: list[float], names: list[str], labelled: bool) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        corpora = [Path(folder) / f"{megabytes:g}.txt" for megabytes in sizes]
        for corpus, megabytes in zip(corpora, sizes, strict=True):
            write_corpus(data, corpus, megabytes, labelled)
        for name in names:
            flag = f"--task={name}" if labelled else f"--tokenizer={name}"
            (short, low), (long, high) = (measure(corpus, flag) for corpus in corpora)
            yield [f"`{name}`", f"{short:.0f}", f"{long:.0f}", f"{low:.0f}", f"{high:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help=f"the folder that holds {', '.join(SOURCES)}")
    parser.add_argument("--sizes", type=float, nargs=2, default=[50, 500], metavar="MB", help="default: 50 500")
    parser.add_argument(
        "--labelled-sizes", type=float, nargs=2, default=[33, 330], metavar="MB", help="default: 33 330"
    )
    everything = [*TOKENIZERS, CLASSIFIER]
    parser.add_argument("--only", "--tokenizers", nargs="+", choices=everything, default=everything)
    arguments = parser.parse_args()
    if missing := [source for source in SOURCES if not (arguments.data / source).is_file()]:
        parser.error(f"{arguments.data} lacks {', '.join(missing)}")
    for heading, sizes, labelled in (("Tokenizer", arguments.sizes, False), ("Task", arguments.labelled_sizes, True)):
        if names := [name for name in arguments.only if (name == CLASSIFIER) == labelled]:
            seconds, memory = ([f"{unit}, {size:g} MB" for size in sizes] for unit in ("Seconds", "MiB"))
            print_table([heading, *seconds, *memory], rows(arguments.data, sizes, names, labelled))


if __name__ == "__main__":
    main()
