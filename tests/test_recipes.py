"""Every command in docs/recipes.md runs as it is written."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from conftest import CORPORA

RECIPES = (CORPORA.parent / "docs" / "recipes.md").read_text("utf-8")
SMALL = ["--steps=100", "--hidden=32", "--seed=1", "--threads=1"]


def test_the_recipes_run_and_their_pipelines_import_no_torch(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    shutil.copytree(CORPORA, "corpora")
    prelude = f'set -o pipefail; charlm() {{ {shlex.quote(sys.executable)} -m charlm "$@"; }}; '
    commands = "".join(re.findall(r"```sh\n(.*?)```", RECIPES, re.DOTALL)).splitlines()
    printed = ""
    for command in commands:
        if command.startswith("charlm") and not re.search("[|<>]", command):
            # Only pipelines and redirections need a shell and real processes.
            arguments = shlex.split(command)[1:]
            printed += (done := cli(*arguments, *SMALL * (arguments[0] == "train"))).stdout
            assert done.stdout, command
            continue
        done = subprocess.run(["bash", "-c", prelude + command], capture_output=True, encoding="utf-8", timeout=120)
        assert done.returncode == 0, (command, done.stderr[-2000:])
        assert not re.search(r"\| +torch$", done.stderr, re.MULTILINE), command
        assert done.stdout or "charlm" not in command, command
        printed += done.stdout
    assert "polite\t내일 다시 올게요.\nplain\t내일 다시 올게.\n" in printed
    assert "b\twe sail on the sea\n" in printed
    assert 'id,name,city\n1,marisol,"Lima, Peru"\n3,elowen,Truro\n' in printed
    assert Path("checkpoints/names.onnx").is_file()
