"""How a tagger learns: its loss, its validation and what a run shows."""

import math
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from torch import Tensor

from charlm.arrays import Ids
from charlm.kinds.supervised.dataset import runs
from charlm.kinds.supervised.model import in_runs
from charlm.kinds.supervised.planner import SupervisedPlan
from charlm.kinds.supervised.train import SupervisedTask, weighted
from charlm.kinds.tagger.config import StoredTagger
from charlm.kinds.tagger.dataset import TaggerDataset, in_pieces
from charlm.kinds.tagger.features import features_of
from charlm.kinds.tagger.model import Tagger
from charlm.kinds.tagger.network import TaggerNetwork
from charlm.kinds.tagger.planner import initialize
from charlm.kinds.tagger.torch_network import TrainableTagger
from charlm.layers.features import FeatureIndex
from charlm.layers.ops import log_softmax
from charlm.storage.stored_model import StoredModel
from charlm.training.distributed import Ranks
from charlm.training.events import counted
from charlm.training.nn.compiled_scan import cross_entropy
from charlm.training.task import Cursor, Validation

_FEATURE_DROPOUT = 0.15
_SMOOTHING = 0.05
_SCORED_SENTENCES = 200  # for the learning curve
_CALIBRATED_TOKENS = 2**14
_OLD_WORD_FEATURES = 19  # of runs that do not record their number
_PREVIEWED_TOKENS = 12


class TaggerTask(SupervisedTask):
    initialize = staticmethod(initialize)
    network: TrainableTagger

    def __init__(
        self,
        examples: TaggerDataset,
        plan: SupervisedPlan,
        stored: StoredTagger,
        cursor: Cursor,
        ranks: Ranks,
        threads: int,
    ) -> None:
        _, self._words, _, lengths = examples.features
        super().__init__(examples, plan, stored, cursor, ranks, threads, lengths)
        self.network, self._tagset = TrainableTagger(stored, plan.lr), stored.tagset
        self.blind_loss = math.log(len(stored.tagset.states) + 1)
        index, sentences = FeatureIndex(stored.tensors["feature_keys"]), [tokens for tokens, _ in examples.train]
        # The first axis is the letter case: lower, upper, and as written.
        cases = [features_of(sentences, str.lower), features_of(sentences, str.upper), examples.features]
        # A resumed run keeps the settings of the release that began it.
        columns = stored.training.get("word_features", _OLD_WORD_FEATURES)
        hiding_count = stored.training.get("hiding_count", 1)
        self._word_ids = np.stack([index.ids(case.of_words[:, :columns]) for case in cases])
        self._token_ids = np.stack([index.ids(case.of_tokens) for case in cases])
        self._case_limits = np.cumsum([stored.training.get(share, 0) for share in ("lowercased", "uppercased")])
        self._starts, self._mean_length = lengths.cumsum() - lengths, lengths.mean()
        self._answers = stored.tagset.ids(tags for _, tags in examples.train)
        rows = len(stored.tensors["features"])
        counts = np.bincount(self._word_ids[-1].ravel(), np.bincount(self._words).repeat(columns), rows)
        counts += np.bincount(self._token_ids[-1].ravel(), minlength=rows)
        self._chance_unseen = (hiding_count / (hiding_count + counts)).astype(np.float32)
        self._chance_unseen[0] = 1

    def batch_loss(self, places: Ids, progress: float) -> Tensor:
        lengths, network = self.lengths[places], self.network
        tokens = runs(self._starts[places], lengths)
        draws = self.random.random(len(places)) if self._case_limits.any() else np.ones(len(places))
        cases = np.searchsorted(self._case_limits, draws).repeat(lengths)
        ids = np.hstack([self._word_ids[cases, self._words[tokens]], self._token_ids[cases, tokens]])
        # One draw for each token hides all its rarest features together, which is how a new word looks.
        kept = self.random.random((len(ids), 1), np.float32) >= self._chance_unseen[ids]
        kept &= self.random.random(ids.shape, np.float32) >= _FEATURE_DROPOUT
        inputs = network.features(self.tensor(ids[kept]), self.tensor(kept.sum(axis=1)))
        loss = cross_entropy(network(inputs, lengths, self.drop), self.tensor(self._answers[tokens]), _SMOOTHING)
        return weighted(loss, lengths.mean() / self._mean_length)

    def validate(self, stored: Any) -> Validation | None:
        if not self.examples.valid:
            return None
        sentences, tags = zip(*self.examples.valid[:_SCORED_SENTENCES], strict=True)
        answers, log_probs = self._tagset.ids(tags), log_softmax(TaggerNetwork(stored).scores(sentences, self.threads))
        loss = float(np.where(answers < 0, self.blind_loss, -log_probs[np.arange(len(answers)), answers]).mean())
        evaluation = self.evaluation(stored)
        return Validation(loss, error=100 - (evaluation.accuracy if evaluation.f1 is None else evaluation.f1))

    def finish(self, stored: StoredTagger) -> tuple[StoredModel, dict[str, Any] | None]:
        if self._tagset.scheme and self.examples.valid:
            pieces = chain.from_iterable(in_pieces(*sentence) for sentence in self.examples.valid)
            sentences, tags = zip(*next(in_runs(pieces, _CALIBRATED_TOKENS, lambda piece: len(piece[0]))), strict=True)
            scale = TaggerNetwork(stored).fitted_scale(sentences, self._tagset.ids(tags), self.threads)
            stored = replace(stored, span_scale=scale)
        return super().finish(stored)

    def describe_kind(self) -> dict[str, str]:
        labels, scheme = self._tagset.labels, self._tagset.scheme
        listed = ", ".join(label[:20] for label in labels[:8]) + ", ..." * (len(labels) > 8)
        what = f"{scheme} spans with {counted(len(labels), 'label')}" if scheme else counted(len(labels), "tag")
        return {"Tags": f"{what}: {listed}" if listed else what}

    def preview(self, stored: Any, count: int) -> list[str]:
        return [
            " ".join(map("{}/{}".format, result.tokens[:_PREVIEWED_TOKENS], result.tags))
            + " ..." * (len(result.tokens) > _PREVIEWED_TOKENS)
            for result in Tagger(stored).tag(self.previewed(count), threads=self.threads)
        ]
