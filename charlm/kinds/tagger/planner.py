"""A new tagger's features, sizes, rates and first weights, which follow from the corpus and the budget."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from charlm.arrays import Tensors
from charlm.kinds.supervised.planner import Size, SupervisedPlan, first_weights, plan_fields, sized
from charlm.kinds.tagger.config import StoredTagger, weight_shapes
from charlm.kinds.tagger.dataset import SentencePart, TaggerDataset, check_tag_count, cut_sentences
from charlm.kinds.tagger.features import LEAST_EXAMPLES, features_of, shared_keys
from charlm.kinds.tagger.pretokenizer import Pretokenizer
from charlm.kinds.tagger.schemes import Tagset
from charlm.layers.features import FeatureIndex
from charlm.text.features import Keys
from charlm.text.spans import OUTSIDE
from charlm.training import hardware
from charlm.training.events import Report
from charlm.training.options import TrainOptions

if TYPE_CHECKING:
    from charlm.training.distributed import Ranks

_BATCH_TOKENS = 500
RATE = 0.006
_SIZES = [Size(1, 64, 64), Size(1, 96, 96), Size(1, 128, 128), Size(2, 128, 128)]  # the last is a guess
_LARGE_CORPUS = 100_000  # tokens; a smaller one has no use for the larger sizes
_FEWEST_EPOCHS = 10
_FEATURE_COST = 1000  # of one column of a token's features, in weights
_DROPOUT, _MOST_DROPOUT = 0.075, 0.35  # for each doubling of the epochs
_RECASED = {"lowercased": 0.1, "uppercased": 0.03}  # shares of the sentences, so that names are found in any case
# Training hides a feature half of the time if the corpus has it `hiding_count` times, and a rarer one more often.
# In a small corpus every feature is rare, so the count grows with the tokens.
_MOST_HIDING_COUNT, _TOKENS_PER_HIDING_COUNT = 4, 12_000


def _vocabulary(
    sentences: list[list[str]], parent: StoredTagger | None, looks_ahead: bool
) -> tuple[Keys, Pretokenizer, bool]:
    """The keys, the pretokenizer, and whether every key is one that several examples had."""
    keys = shared_keys(sentences, looks_ahead)
    if parent is None:
        return keys, Pretokenizer.learn(sentences), True
    inherited = parent.tensors["feature_keys"]
    if parent.training.get("least_examples") == LEAST_EXAMPLES:
        return np.union1d(keys, inherited), parent.pretokenizer, True
    # A file of format 2 has words that were seen once, and only its own corpus can tell their keys from the others.
    features = features_of(sentences)
    is_own_corpus = bool(np.isin(inherited, np.append(features.of_words, features.of_tokens)).mean() > 0.8)
    return (
        keys if is_own_corpus else np.union1d(keys, inherited),
        parent.pretokenizer.limited_to(sentences),
        is_own_corpus,
    )


def _take_over(weights: Tensors, parent: StoredTagger, keys: Keys, tagset: Tagset) -> None:
    """Write the weights of --init over the fresh ones, for the features and the states that both models have."""
    rows = {state: row for row, state in enumerate(parent.tagset.states)}
    shared = [(row, rows[state]) for row, state in enumerate(tagset.states) if state in rows]
    for name, weight in parent.tensors.items():
        if name.startswith("encoder."):
            weights[name][:] = weight
        for row, old_row in shared if name.startswith("output.") else ():
            weights[name][row] = weight[old_row]
    weights["features"][FeatureIndex(keys).ids(parent.tensors["feature_keys"])] = parent.tensors["features"][1:]


def initialize(
    dataset: TaggerDataset, options: TrainOptions, seed: int, parent: Any, ranks: "Ranks", report: Report
) -> tuple[SupervisedPlan, StoredTagger]:
    tokens = len(dataset.features.words)
    batch_size = max(1, round(min(_BATCH_TOKENS, 2 * tokens**0.5) * len(dataset.train) / tokens))
    architecture, epochs = sized(
        dataset,
        options,
        ranks,
        _SIZES if tokens >= _LARGE_CORPUS else _SIZES[:2],
        lambda shape: tokens * shape.encoder_parameters,
        batch_size=batch_size,
        fewest_epochs=_FEWEST_EPOCHS,
        cpu_cost=lambda shape: tokens * _FEATURE_COST * shape.embedding,
    )
    most = min(40, max(10, 8000 / math.sqrt(tokens)))
    dropout = min(_MOST_DROPOUT, _DROPOUT * math.log2(1 + min(epochs, most)))
    fields = plan_fields(
        dataset, options, seed, ranks, most_epochs=most, batch_size=batch_size, lr=RATE, dropout=dropout
    )
    plan = SupervisedPlan(**fields)

    tagset, sentences = _tagset(dataset, parent, options.drop_labels), _counted_sentences(dataset)
    check_tag_count(len(tagset.states))
    keys, pretokenizer, is_private = _vocabulary(sentences, parent, architecture.bidirectional)
    if dataset.kept_valid:
        dataset.valid = dataset.kept_valid = cut_sentences(dataset.kept_valid, pretokenizer)
    shapes = weight_shapes(architecture, len(keys), len(tagset.states))
    floats_a_token = 12 * architecture.width * architecture.layers + 3 * len(tagset.states)
    activations = plan.batch_size * int(dataset.features.lengths.max()) * floats_a_token
    hardware.check_memory(sum(map(math.prod, shapes.values())), activations, ranks)
    weights = first_weights(architecture, shapes, seed, {"features": 0.01})
    if parent is not None:
        _take_over(weights, parent, keys, tagset)
    weights["features"][0] = 0
    return plan, StoredTagger(
        tensors=weights | {"feature_keys": keys},
        training={
            "least_examples": LEAST_EXAMPLES if is_private else 1,
            "word_features": dataset.features.of_words.shape[1],
            "hiding_count": min(_MOST_HIDING_COUNT, 1 + tokens // _TOKENS_PER_HIDING_COUNT),
            **_RECASED,
        },
        architecture=architecture,
        corpus=dataset.facts,
        tagset=tagset,
        pretokenizer=pretokenizer,
        conllu_column=dataset.conllu_column or (parent and parent.conllu_column),
    )


def _tagset(dataset: TaggerDataset, parent: StoredTagger | None, drop_labels: bool) -> Tagset:
    """With --init, new tags follow that model's own, and are written as those are."""
    own = dataset.own_tagset
    if parent is None or bool(own.scheme) != bool(parent.tagset.scheme):
        return own
    states = dict.fromkeys(parent.tagset.states + own.states)
    return replace(
        parent.tagset, states=tuple(each for each in states if not drop_labels or each in (OUTSIDE, *own.states))
    )


def _counted_sentences(dataset: TaggerDataset) -> list[list[str]]:
    """The sentences to count words in. A long one counts once, and so does one with a few copies."""
    sentences = (dataset.train[first][0] for first in np.unique(dataset.copy_sets()).tolist())
    wholes = (tokens.sentence if isinstance(tokens, SentencePart) else tokens for tokens in sentences)
    return list({id(tokens): tokens for tokens in wholes}.values())
