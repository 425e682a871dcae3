"""The size of JavaScript exports and their speed in Node, on the starter corpora. It needs no data folder.

python -m benchmarks.export [--baseline FOLDER]

FOLDER is a checkout of another release, with its kernels built, which trains and exports the names in the same run.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import print_table

ROOT = Path(__file__).resolve().parent.parent
CALLS = 3000
# Processor time, which includes the engine's own compiling, is less disturbed by other programs than the clock.
PROGRAM = """
const seconds = () => (process.cpuUsage().user + process.cpuUsage().system) / 1e6;
const began = seconds(), model = await import(MODULE), loaded = seconds();
WORK;
console.log(JSON.stringify([loaded - began, seconds() - loaded]));
"""
SUPERVISED = {
    "classifier": (
        "messages.csv --column text --label-column topic",
        "model.classify('Could you book a table for two at eight?')",
    ),
    "tagger": ("entities.conll", "model.tag('Anna Berg flew from Oslo to New York on Monday.')"),
    "translator": ("romanisation.tsv", "model.translate('대한민국')"),
}


def measured(checkout: Path, work: str, corpus: str, *flags: str) -> list[str]:
    """Train and export with the charlm of `checkout`, and have Node do `work`, which makes `CALLS` results."""
    with tempfile.TemporaryDirectory() as folder:
        module, page = Path(folder, "model.mjs"), Path(folder, "model.html")
        train = "train", ROOT / "corpora" / corpus, *flags, "--seed", 1, "--device", "cpu", "-o", "model.safetensors"
        for arguments in train, *(("export", "-m", "model.safetensors", "-o", each) for each in (module, page)):
            command, path = [sys.executable, "-m", "charlm", *map(str, arguments)], {"PYTHONPATH": str(checkout)}
            subprocess.run(command, cwd=folder, env=os.environ | path, check=True, capture_output=True)
        program = PROGRAM.replace("MODULE", json.dumps(module.as_uri())).replace("WORK", work)
        node = ["node", "--input-type=module", "-e", program]
        loading, working = min((json.loads(subprocess.check_output(node)) for _ in range(3)), key=sum)
        figures = module.stat().st_size / 1000, page.stat().st_size / 1000, 1000 * loading, CALLS / working
        return [f"{figure:,.0f}" for figure in figures]


def rows(baseline: Path | None) -> Iterator[list[str]]:
    names = f"model.sample({CALLS}, {{ seed: 1 }})", "names.txt"
    yield ["Names", *measured(ROOT, *names)]
    if baseline:
        yield ["Names, by the baseline", *measured(baseline.resolve(), *names)]
    for task, (corpus, call) in SUPERVISED.items():
        work = f"for (let count = 0; count < {CALLS}; count++) {call}"
        yield [task.capitalize(), *measured(ROOT, work, *corpus.split(), "--task", task, "--epochs", "3")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--baseline", type=Path, metavar="FOLDER")
    header = ["Model", "Module, kB", "Page, kB", "Loading, ms", "Names or texts a second"]
    print_table(header, rows(parser.parse_args().baseline))


if __name__ == "__main__":
    main()
