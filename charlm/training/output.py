"""A run's output path, the lock on it, and the record of runs from which commands take their default model."""

import contextlib
import itertools
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import safetensors

from charlm.errors import CharlmError, OptionError
from charlm.storage import container, corpus_file
from charlm.storage.stored_model import StoredModel
from charlm.text.files import STDIN, PathLike
from charlm.training.events import Note, Report
from charlm.training.options import MODEL_FOLDER, MODEL_SUFFIX, TrainOptions

COMPANION_SUFFIXES = (".resume", ".corpus")  # each is added to the name of its model
_RECORD = MODEL_FOLDER / ".trained.jsonl"


def resume_path(output: Path) -> Path:
    return output.with_name(output.name + ".resume")


def stem_of(corpus: PathLike) -> str:
    if os.fspath(corpus) == STDIN:
        return "stdin"
    name = Path(os.path.abspath(corpus)).name  # noqa: PTH100 - resolve() would follow a link to another name
    return Path(re.sub(r"(?i)\.(gz|bz2|xz)$", "", name)).stem.lstrip(".") or "corpus"


@contextmanager
def claim(paths: Sequence[PathLike], options: TrainOptions, name_by_corpus: bool) -> Iterator[Path | None]:
    """The model's path, which no other run can take while this is open. None if nothing is to be written."""
    if options.output is None and not name_by_corpus:
        if options.resume:
            raise OptionError("resume needs output=, the path that the interrupted run was given.")
        yield None
        return
    if options.output is not None:
        _check_explicit(options.output, paths, options)
    named = options.output is not None or options.resume
    for output in _candidates(paths, options):
        with _locked(output, named, options.resume) as ours:
            if ours and (named or _is_free(output)):
                container.remove_leftovers(output)
                container.remove_leftovers(resume_path(output))
                container.check_writable(resume_path(output))
                yield output
                return


def write_model(output: Path, stored: StoredModel, keep_resume: bool, with_corpus: bool) -> StoredModel:
    """The resume file is deleted only once the model is safely on disk."""
    try:
        written = corpus_file.write_model(output, stored, with_corpus)
    except CharlmError as error:
        # Checkpoints may have been failing too, so try to save the weights on another disk.
        rescue = Path(tempfile.gettempdir(), f"charlm-{os.urandom(4).hex()}{MODEL_SUFFIX}")
        advice = ["Once that is mended, --resume goes on from the last checkpoint."] * resume_path(output).exists()
        with contextlib.suppress(CharlmError):
            container.write(rescue, stored.pack(), private=True)
            advice.append(f"The model was saved as {rescue} instead.")
        raise CharlmError(" ".join([str(error), *advice])) from None
    if not keep_resume:
        resume_path(output).unlink(missing_ok=True)
    return written


def record_run(output: Path, failed: bool, report: Report) -> None:
    """Add a line to the record, if this folder has a checkpoints/. Runs that end together can both append."""
    try:
        if MODEL_FOLDER.is_dir():
            with _RECORD.open("a", encoding="ascii") as file:
                file.write(json.dumps({"model": os.fspath(output), "failed": failed}) + "\n")
    except OSError as error:
        report(Note(f"Cannot write {_RECORD}: {error.strerror}. Other commands will need -m to find this model."))


def recent_models() -> list[Path]:
    """The models trained in this folder, the latest first, and then the other files in checkpoints/ by age."""
    runs: dict[str, tuple[Path, bool]] = {}
    with contextlib.suppress(OSError):
        for line in reversed(_RECORD.read_bytes().splitlines()):
            with contextlib.suppress(ValueError, LookupError, TypeError):
                run = json.loads(line)
                runs.setdefault(os.path.realpath(run["model"]), (Path(run["model"]), run["failed"]))
    files = [path for path in MODEL_FOLDER.glob(f"[!.]*{MODEL_SUFFIX}") if os.path.realpath(path) not in runs]
    others = sorted(filter(os.path.isfile, files), key=os.path.getmtime, reverse=True)
    return [*filter(os.path.isfile, (path for path, failed in runs.values() if not failed)), *others]


def stored_metadata(path: Path) -> dict[str, str] | None:
    """The header of a model, corpus or resume file, without reading its tensors. None for any other file."""
    with contextlib.suppress(OSError, safetensors.SafetensorError):
        if path.is_file():
            with safetensors.safe_open(path, "numpy", backend="pread") as file:
                return file.metadata() or {}
    return None


def _is_free(output: Path) -> bool:
    return not (os.path.lexists(output) or os.path.lexists(resume_path(output)))


def _candidates(paths: Sequence[PathLike], options: TrainOptions) -> Iterator[Path]:
    if options.output is not None:
        yield options.output
        return
    stem = stem_of(paths[0])
    if options.resume:
        pattern = re.compile(rf"{re.escape(stem)}(-\d+)?{MODEL_SUFFIX}\.resume")
        found = [path for path in MODEL_FOLDER.glob("*.resume") if pattern.fullmatch(path.name)]
        if not found:
            raise CharlmError(
                f"There is no {MODEL_FOLDER / stem}*{MODEL_SUFFIX}.resume to go on from. Leave out --resume."
            )
        yield max(found, key=lambda path: path.stat().st_mtime_ns).with_suffix("")
        return
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    yield from filter(_is_free, (MODEL_FOLDER / f"{name}{MODEL_SUFFIX}" for name in names))


def _check_explicit(output: Path, paths: Sequence[PathLike], options: TrainOptions) -> None:
    try:
        exists, unfinished = output.exists(), bool(output.name) and resume_path(output).exists()
    except OSError as error:
        raise CharlmError(f"Cannot write {output}: {error.strerror}. Choose another -o.") from None
    if exists and not output.is_file():
        raise CharlmError(f"{output} is a folder or a device. Give -o the name of a file.")
    if exists and output.suffix in COMPANION_SUFFIXES and stored_metadata(output) is not None:
        raise CharlmError(f"{output} belongs to the model {output.with_suffix('')}. Choose another -o.")
    inputs = [value for name, value in vars(options).items() if isinstance(value, Path) and name != "output"]
    for written in (output, *(output.with_name(output.name + suffix) for suffix in COMPANION_SUFFIXES)):
        if any(_is_read_from(source, written) for source in [*paths, *inputs]):
            raise CharlmError(f"{written} is an input of this run, and stays unchanged. Choose another -o.")
    if options.resume:
        if not unfinished:
            raise CharlmError(f"There is no {resume_path(output)} to go on from. Leave out --resume.")
    elif unfinished and not options.overwrite:
        raise CharlmError(f"{resume_path(output)} holds an unfinished run. Add --resume, or --overwrite to start anew.")
    elif exists and not options.overwrite:
        raise CharlmError(f"{output} exists. Add --overwrite to replace it, or choose another -o.")


def _is_read_from(source: PathLike, file: Path) -> bool:
    """Whether `file` is an input. In a folder, every file is, except charlm's own."""
    with contextlib.suppress(OSError):
        if file.samefile(source):
            return True
        return any(folder.samefile(source) for folder in file.resolve().parents) and stored_metadata(file) is None
    return False


@contextmanager
def _locked(output: Path, needed: bool, resuming: bool) -> Iterator[bool]:
    """Try for a lock, which the system frees if the process dies. A `needed` lock that is taken is refused."""
    import filelock

    path = output.with_name(f".{output.name}.lock")
    new_folders = [folder for folder in output.parents if not os.path.lexists(folder)]
    lock, ours, advice = filelock.FileLock(path, blocking=False), False, "Wait for it, or choose another -o."
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        if _can_lock_in(output.parent):
            lock.acquire()
        else:
            # The file's presence is then the lock. A killed run leaves it behind, which must not stop --resume.
            advice += f" If that run was killed, delete {path}."
            path.touch(exist_ok=resuming)
        ours = True
    except filelock.Timeout:
        pass
    except OSError as error:
        if not (isinstance(error, FileExistsError) and output.parent.is_dir()):
            raise CharlmError(f"Cannot write {output}: {error.strerror}. Choose another -o.") from None
    if needed and not ours:
        raise CharlmError(f"Another run is writing {output}. {advice}")
    try:
        yield ours
    finally:
        if ours:
            with contextlib.suppress(OSError):
                path.unlink(missing_ok=True)
                # A refused run leaves no empty folder behind.
                for folder in new_folders:
                    folder.rmdir()
            lock.release()


def _can_lock_in(folder: Path) -> bool:
    """NFS and Lustre may have no flock. filelock then raises, or takes the lock for busy, depending on its version."""
    if sys.platform != "win32":
        import fcntl

        with tempfile.TemporaryFile(dir=folder, prefix=".") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                return False
    return True
