"""A translator's pairs of a source and a target."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from charlm.errors import CharlmError
from charlm.kinds.supervised.dataset import SupervisedDataset
from charlm.kinds.supervised.model import Example
from charlm.kinds.translator.config import StoredTranslator
from charlm.kinds.translator.model import Translator
from charlm.text import tokenizers
from charlm.text.pairs import targets_beside
from charlm.training.events import Report
from charlm.training.options import TrainOptions
from charlm.training.task import PriorModel, Sources


class TranslatorDataset(SupervisedDataset):
    model_class = Translator
    stored_class = StoredTranslator
    own_flags = (*Translator.reading_flags, "bidirectional", "attention", "tokenizer", "vocab_size")
    answers_keyword = Translator.answers_keyword

    @classmethod
    def read_corpus(
        cls, sources: Sources, options: TrainOptions, earlier: PriorModel | None, report: Report
    ) -> Iterable[list[Example]]:
        if options.tokenizer:
            tokenizers.class_of(options.tokenizer).check_options(options.vocab_size, False)
        if earlier:
            _check_flags(
                options, earlier.stored, "the run to resume" if earlier.resuming else "the model given to --init"
            )
        return super().read_corpus(sources, options, earlier, report)

    @classmethod
    def read_valid(cls, options: TrainOptions, examples: list[Example]) -> list[Example]:
        if not (options.valid and options.target_file):
            return super().read_valid(options, examples)
        targets = targets_beside(options.valid, options.target_file)
        try:
            return super().read_valid(replace(options, target_file=targets), examples)
        except CharlmError as error:
            if targets:
                raise
            cause = str(error).partition(" If the targets")[0]
            sibling = options.valid.stem + Path(options.target_file).suffix
            raise CharlmError(
                f"{cause} Give --valid a file of pairs, or put its targets beside it, in {sibling}."
            ) from None


def _check_flags(options: TrainOptions, stored: StoredTranslator, name: str) -> None:
    """A model keeps the way that it cuts its text."""
    source, target = stored.source.tokenizer.kind, stored.target.tokenizer.kind
    if options.tokenizer and {source, target} != {options.tokenizer}:
        raise CharlmError(
            f"--tokenizer {options.tokenizer} contradicts {name}, which has {source} for its sources and {target} for "
            "its targets. Leave that flag out."
        )
    if stored.source.features and options.feature_column is None:
        raise CharlmError(f"The sources need features, because {name} has them. Add --feature-column.")
    if options.feature_column is not None and not stored.source.features:
        raise CharlmError(f"--feature-column contradicts {name}, which has no features. Leave that flag out.")
