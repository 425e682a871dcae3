"""Where a run writes, and its claim on that name."""

import contextlib
import itertools
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock

from charlm.errors import CharlmError, OptionError
from charlm.storage import container, corpus_file
from charlm.storage.parts import Parts
from charlm.text.files import STDIN, PathLike
from charlm.training.options import MODEL_FOLDER, MODEL_SUFFIX, TrainOptions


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
        with _locked(output) as ours:
            if named and not ours:
                raise CharlmError(f"Another run is writing {output}. Wait for it, or choose another -o.")
            if ours and (named or _is_free(output)):
                container.remove_leftovers(output)
                container.remove_leftovers(resume_path(output))
                container.check_writable(resume_path(output))
                yield output
                return


def write_model(output: Path, parts: Parts, keep_resume: bool, with_corpus: bool) -> Parts:
    """The resume file goes only once the model is safely on disk."""
    try:
        written = corpus_file.write_model(output, parts, with_corpus)
    except CharlmError as error:
        # The last checkpoint may be as old as the fault, so the weights are worth a try on another disk.
        rescue = Path(tempfile.gettempdir(), f"charlm-{os.urandom(4).hex()}{MODEL_SUFFIX}")
        advice = ["Once that is mended, --resume goes on from the last checkpoint."] * resume_path(output).exists()
        with contextlib.suppress(CharlmError):
            container.write(rescue, parts.pack(), private=True)
            advice.append(f"The model was saved as {rescue} instead.")
        raise CharlmError(" ".join([str(error), *advice])) from None
    if not keep_resume:
        resume_path(output).unlink(missing_ok=True)
    return written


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
    sources = filter(None, [*paths, options.valid, options.init])
    for source, written in itertools.product(sources, [output, resume_path(output), corpus_file.corpus_path(output)]):
        with contextlib.suppress(OSError):
            if written.samefile(source):
                raise CharlmError(f"{written} is an input of this run, and stays unchanged. Choose another -o.")
    if options.resume:
        if not unfinished:
            raise CharlmError(f"There is no {resume_path(output)} to go on from. Leave out --resume.")
    elif unfinished and not options.overwrite:
        raise CharlmError(f"{resume_path(output)} holds an unfinished run. Add --resume, or --overwrite to start anew.")
    elif exists and not options.overwrite:
        raise CharlmError(f"{output} exists. Add --overwrite to replace it, or choose another -o.")


@contextmanager
def _locked(output: Path) -> Iterator[bool]:
    """Try for a lock, which the system frees if the process dies."""
    path = output.with_name(f".{output.name}.lock")
    new_folders = [folder for folder in output.parents if not os.path.lexists(folder)]
    lock = filelock.FileLock(path, blocking=False)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        pass
    except OSError as error:
        raise CharlmError(f"Cannot write {output}: {error.strerror}. Choose another -o.") from None
    try:
        yield lock.is_locked
    finally:
        if lock.is_locked:
            with contextlib.suppress(OSError):
                path.unlink(missing_ok=True)
                # A refused run leaves no empty folder behind.
                for folder in new_folders:
                    folder.rmdir()
            lock.release()
