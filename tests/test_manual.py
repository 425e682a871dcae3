"""The commands in the manual's console blocks run as they are written, and its links resolve."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import CORPORA

ROOT = CORPORA.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SMALL = ["--steps=100", "--hidden=32", "--threads=1"]
BUDGETS = {"train": SMALL, "compare": ["--steps=5", "--params=2000", "--threads=1"]}
BUDGETS["audit"] = ["--steps=20", "--hidden=8", "--threads=1"]
# Even tiny models print what these pages show. On the others, only the number of lines is compared.
EXACT = {"filtering.md", "reranking.md", "export.md", "inspect.md", "long-runs.md"}


def examples(page):
    """Each command, with the output that the page shows for it."""
    blocks = "".join(re.findall(r"```console\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", blocks, re.MULTILINE)


def in_shell(command):
    prelude = f'set -o pipefail; charlm() {{ {shlex.quote(sys.executable)} -X importtime -m charlm "$@"; }}; '
    done = subprocess.run(["bash", "-c", prelude + command], capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == 0, (command, done.stderr[-2000:])
    assert not re.search(r"\| +torch$", done.stderr, re.MULTILINE), command
    return done.stdout


@pytest.fixture(scope="module")
def models():
    """The file that each `train` command wrote, so that pages which share a command train only once."""
    return {}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_commands_run(page, cli, models):
    shutil.copytree(CORPORA, "corpora")
    Path("checkpoints").mkdir()
    for command, shown in examples(page):
        if command in models:
            for path in models[command].parent.glob(models[command].name + "*"):
                shutil.copy(path, Path(shown.strip()).parent)
            continue
        if not command.startswith("charlm") or re.search("[|<>]", command):
            printed = in_shell(command)
        else:
            name, *arguments = shlex.split(re.sub(r" --(steps|epochs) \d+", "", command))[1:]
            budget = ["--steps=5"] if "--init" in arguments else BUDGETS.get(name, [])
            printed = cli(name, *arguments, *budget).stdout
        if command.startswith("charlm train"):
            models[command] = Path(printed.strip()).resolve()
        if page.name in EXACT or command.startswith("charlm train"):
            assert printed == shown, command
        assert printed.count("\n") == shown.count("\n"), command


def prose(page):
    return re.sub(r"```.*?```|`[^`\n]*\]\([^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_resolve_and_reach_every_page():
    broken, reached = [], {ROOT / "README.md"}
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            reached.add(target := (page.parent / name).resolve() if name else page)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []
    assert set(PAGES) <= reached
