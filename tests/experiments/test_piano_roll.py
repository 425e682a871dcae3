"""The music recipe, from piano rolls to a MIDI file."""

import json
import subprocess
import sys
from pathlib import Path

import mido
import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "piano_roll.py"
PIECE = [[48, 64], [48, 66], [], [43, 59, 74], [36]]


def convert(*arguments, stdin, status=0):
    done = subprocess.run([sys.executable, SCRIPT, *arguments], input=stdin.encode(), capture_output=True)
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).decode()


def notes(path):
    """Each note's pitch, and its start and end in seconds."""
    now, starts, found = 0, {}, []
    for message in mido.MidiFile(path):
        now += message.time
        if message.type == "note_on":
            starts[message.note] = now
        elif message.type == "note_off":
            found.append((message.note, round(starts.pop(message.note), 3), round(now, 3)))
    assert not starts
    return sorted(found)


def test_a_model_of_one_piece_plays_it_back(cli):
    text = convert("text", stdin="\ufeff" + f"{json.dumps(PIECE)}\r\n" * 40 + "\r\n")
    assert text.splitlines() == ["C3 E4 | C3 F#4 | | G2 B3 D5 | C2 |"] * 40
    Path("piece.txt").write_text(text)
    recipe = "--cell gru --hidden 32 --batch-size 8 --bptt 16 --lr 0.02 --steps 100 --seed 1 --threads 1"
    cli("train", "piece.txt", "--tokenizer", "word", "--pretokenized", *recipe.split())
    convert("midi", "new.mid", "--tempo", "60", stdin=cli("sample", "--temperature", 0).stdout)
    assert notes("new.mid") == [(36, 4, 5), (43, 3, 4), (48, 0, 2), (59, 3, 4), (64, 0, 1), (66, 1, 2), (74, 3, 4)]


def test_a_cut_sample_loses_only_its_last_chord():
    convert("midi", "cut.mid", "--tempo", "120", stdin="A4 | A4 | C4 F#\n")
    assert notes("cut.mid") == [(69, 0, 1)]


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["text"], "[[60]]\n[[128]]\n", "Line 2 of the input: a pitch must be"),
        (["text"], "[60, 64]\n", "a list of time steps"),
        (["midi", "new.mid"], "C4 H4 |\n", "'H4' is not a note"),
        (["midi", "new.mid"], "| |\n", "no notes"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(arguments, stdin, message):
    assert message in convert(*arguments, stdin=stdin, status=1)
    assert not Path("new.mid").exists()
