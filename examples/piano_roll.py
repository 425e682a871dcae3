"""Piano rolls to text for `charlm train`, and the text of `charlm sample` to MIDI. docs/music.md has the recipe.

A piece is one line. Each time step is its notes from the lowest up, then a bar: `C3 E4 G4 | C3 F4 | |`.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path

import mido

Roll = list[list[int]]  # the MIDI pitches that sound at each time step

BAR = "|"
OCTAVE = ("C", "C#", "D", "D#", "E", "F", "F#", "G", "G#", "A", "A#", "B")
NAMES = [f"{OCTAVE[pitch % 12]}{pitch // 12 - 1}" for pitch in range(128)]
PITCHES = {name: pitch for pitch, name in enumerate(NAMES)}


def roll_from_json(line: str) -> Roll:
    roll = json.loads(line)
    if not isinstance(roll, list) or not all(isinstance(chord, list) for chord in roll):
        raise ValueError("a piece must be a list of time steps, each a list of pitches")
    if not all(pitch in range(len(NAMES)) for chord in roll for pitch in chord):
        raise ValueError("a pitch must be a whole number from 0 to 127")
    return [[int(pitch) for pitch in chord] for chord in roll]


def roll_to_text(roll: Roll) -> str:
    return " ".join(word for chord in roll for word in [*(NAMES[pitch] for pitch in sorted(set(chord))), BAR])


def roll_from_text(line: str) -> Roll:
    """A sample may have been cut in mid-chord, or in mid-name, so whatever follows the last bar is left out."""
    try:
        return [[PITCHES[name] for name in chord.split()] for chord in line.split(BAR)[:-1]]
    except KeyError as error:
        raise ValueError(f"{error} is not a note. Train with --tokenizer word --pretokenized") from None


def roll_to_midi(roll: Roll, tempo: int) -> mido.MidiFile:
    """One beat for each time step. A pitch that sounds in consecutive steps is one long note."""
    midi = mido.MidiFile()
    track = midi.add_track()
    track.append(mido.MetaMessage("set_tempo", tempo=mido.bpm2tempo(tempo)))
    sounding, ticks = set[int](), 0
    for chord in map(set, [*roll, []]):
        for kind, pitches in (("note_off", sounding - chord), ("note_on", chord - sounding)):
            for pitch in sorted(pitches):
                track.append(mido.Message(kind, note=pitch, time=ticks))
                ticks = 0
        sounding, ticks = chord, ticks + midi.ticks_per_beat
    return midi


def read_pieces(parse: Callable[[str], Roll]) -> list[Roll]:
    pieces = []
    for number, line in enumerate(sys.stdin.buffer.read().decode("utf-8-sig", "replace").splitlines(), 1):
        try:
            if line.strip():
                pieces.append(parse(line))
        except ValueError as error:
            sys.exit(f"Line {number} of the input: {error}.")
    if not any(map(any, pieces)):
        sys.exit("The input has no notes.")
    return pieces


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Convert between piano rolls, text and MIDI. Both commands read stdin."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("text", help="print JSON-lines piano rolls as text")
    midi = commands.add_parser("midi", help="write pieces of text, one after another, to a MIDI file")
    midi.add_argument("output", type=Path)
    midi.add_argument("--tempo", type=int, default=90, help="time steps a minute, from 4 to 6000 (default: 90)")
    arguments = parser.parse_args()
    if arguments.command == "text":
        print(*map(roll_to_text, read_pieces(roll_from_json)), sep="\n")
        return
    if not 4 <= arguments.tempo <= 6000:
        parser.error("--tempo must be from 4 to 6000")
    roll = [chord for piece in read_pieces(roll_from_text) for chord in piece]
    try:
        roll_to_midi(roll, arguments.tempo).save(arguments.output)
    except OSError as error:
        sys.exit(f"Cannot write {arguments.output}: {error.strerror}.")


if __name__ == "__main__":
    main()
