"""A damaged model or resume file either opens unchanged or raises `CharlmError`."""

import json
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from runs import MODEL, RESUME, Run, checkpoint

import charlm
from charlm import CharlmError
from charlm.storage import container

FORMATS = Path(__file__).parents[1] / "formats" / "1"
FILES = ["char.safetensors", "word.safetensors", "sentencepiece.safetensors", "run.safetensors.resume"]
NEWER = container.FORMAT_VERSION + 1
ODD_VALUES = [None, True, -1, 0, 1, 7, 2**40, 10**400, 0.5, -1e300, "", "x", "\ud800", [], [[]], [3, 2], {}, {"a": 1}]
GONE = object()
TRIES = 3  # wrong values for each field


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


def places(value, place=()):
    """The path to each value in a JSON tree, but for the middle of a long list or table."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    for key in keys if len(keys) < 30 else [keys[0], keys[-1]]:
        yield (*place, key)
        yield from places(value[key], (*place, key))


def changed(tree, place, value):
    branch = tree = json.loads(json.dumps(tree))
    for key in place[:-1]:
        branch = branch[key]
    if value is GONE:
        del branch[place[-1]]
    else:
        branch[place[-1]] = value
    return tree


def with_header(data, change):
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps(change(json.loads(data[8:end]))).encode()
    return len(header).to_bytes(8, "little") + header + data[end:]


def damage_bytes(data, draw):
    place = draw.randrange(draw.choice([16, int.from_bytes(data[:8], "little"), len(data)]))
    head, tail, noise = data[:place], data[place:], draw.randbytes(draw.randint(1, 64))
    flipped = head + bytes([tail[0] ^ 1 << draw.randrange(8)]) + tail[1:]
    overwritten, zeroed = head + noise + tail[len(noise) :], head + bytes(len(tail))
    return draw.choice([flipped, overwritten, zeroed, head, head + tail[1:], head + noise + tail, data + noise])


def damage_header(data, draw):
    def change(header):
        place = draw.choice(list(places(header)))
        odd = ["F16", "BF16", "F8_E4M3", "I32", "BOOL"] if place[-1] == "dtype" else [*ODD_VALUES, GONE]
        if place[-1] == "shape":
            shape = header[place[0]]["shape"]
            odd = [shape[::-1], [*shape, 1], [2**31, 2**31], []]
        return changed(header, place, draw.choice(odd))

    return with_header(data, change)


def everything_in(path):
    kind, sections, tensors, *_ = container.read(path)
    return kind, sections, {name: (tensor.dtype, tensor.shape, tensor.tobytes()) for name, tensor in tensors.items()}


@pytest.mark.parametrize("damage", [damage_bytes, damage_header])
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_opens_unchanged_or_is_refused(name, damage):
    data, intact, draw = (FORMATS / name).read_bytes(), everything_in(FORMATS / name), random.Random(name)
    refusals, load = 0, checkpoint if name.endswith(".resume") else charlm.load
    MODEL.write_bytes(data)
    load(MODEL)
    for _ in range(200):
        MODEL.write_bytes(damage(data, draw))
        try:
            load(MODEL)
        except CharlmError as error:
            assert str(MODEL) in str(error)
            refusals += 1
        else:
            assert everything_in(MODEL) == intact
    assert refusals > 150


def forgeries(contents, draw, chosen):
    """What a faulty writer might make: a wrong field or tensor under a checksum that matches."""
    for place in filter(lambda place: chosen(place[0]), places(contents.sections)):
        for value in draw.sample([*ODD_VALUES, GONE], TRIES):
            yield (place, value), contents._replace(sections=changed(contents.sections, place, value))
    for name in filter(chosen, sorted(contents.tensors)):
        tensor, others = contents.tensors[name], {key: each for key, each in contents.tensors.items() if key != name}
        wrong = [None, tensor[1:], tensor[:0], tensor[None], tensor.astype(np.float64), np.full_like(tensor, 255)]
        for index in draw.sample(range(len(wrong)), TRIES):
            tensors = others if wrong[index] is None else others | {name: wrong[index]}
            yield (name, index), contents._replace(tensors=tensors)


def check_forgeries(name, path, chosen, use):
    faults, sound = [], container.read(FORMATS / name)
    container.write(path, sound)
    use()  # or refusing every file would pass
    for change, contents in forgeries(sound, random.Random(name), chosen):
        container.write(path, contents)
        try:
            use()
        except CharlmError:
            pass
        except Exception as error:
            faults.append(f"{change!r:.100}: {error!r:.100}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("name", FILES[:3])
def test_a_model_with_a_wrong_field_works_or_is_refused(name):
    def use():
        model = charlm.load(MODEL)
        json.dumps([model.info(), model.score("anna ☃", threads=1).as_json()], allow_nan=False)
        model.sample(1, max_length=3, seed=1, threads=1)

    check_forgeries(name, MODEL, lambda part: True, use)


def test_a_resume_file_with_a_wrong_field_resumes_or_is_refused():
    def use():
        Run(FORMATS / "corpus.txt", stop_at=next_step, output=MODEL, resume=True, overwrite=True)

    next_step = checkpoint(FORMATS / FILES[3]).position.step + 1
    check_forgeries(FILES[3], RESUME, lambda part: part.startswith(("run", "valid", "training")), use)


@pytest.mark.parametrize(("place", "value"), [(("tokenizer", "tokens", 0), "\ud800"), (("run", "plan", "bptt"), True)])
def test_values_that_only_look_right_are_refused(place, value):
    contents = container.read(FORMATS / FILES[3])
    container.write(RESUME, contents)
    assert checkpoint(RESUME).plan.bptt == 8
    container.write(RESUME, contents._replace(sections=changed(contents.sections, place, value)))
    with pytest.raises(CharlmError, match="damaged"):
        checkpoint(RESUME)


def newer(header):
    return changed(header, ("__metadata__", "format_version"), str(NEWER))


def huge(header):
    return changed(header, ("embedding", "shape"), [2**20, 2**20])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-100], "truncated"),
        (lambda data: data[:100], "truncated"),
        (lambda data: b"", "empty"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum does not match"),
        (lambda data: b"anna\nemma\nolivia\n", "not a charlm model"),
        (lambda data: safetensors.numpy.save({"weight": np.zeros(3)}), "another program"),
        (lambda data: with_header(data, newer), f"newer format {NEWER}.*Upgrade"),
        (lambda data: with_header(data, huge), "header is invalid"),
        (lambda data: (2**60).to_bytes(8, "little") + data[8:], "claims a size"),
    ],
)
def test_a_refusal_says_what_is_wrong(damage, message):
    MODEL.write_bytes(data := (FORMATS / FILES[0]).read_bytes())
    charlm.load(MODEL)
    MODEL.write_bytes(damage(data))
    with pytest.raises(CharlmError, match=message):
        charlm.load(MODEL)


def test_huge_sizes_under_a_good_checksum_take_no_memory():
    contents = container.read(FORMATS / FILES[0])
    container.write(MODEL, contents)
    charlm.load(MODEL)
    contents.sections["architecture"] |= {"hidden": 8192, "layers": 16}
    container.write(MODEL, contents)
    tracemalloc.start()
    with pytest.raises(CharlmError, match=r"limit of .* parameters"):
        charlm.load(MODEL)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22
