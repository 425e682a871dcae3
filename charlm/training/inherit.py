"""What --resume and --init take from an earlier model, and the flags that would contradict it."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Tensors
from charlm.errors import CharlmError
from charlm.kinds.language.modelfile import ModelParts
from charlm.options import flag_of
from charlm.text.files import Reading
from charlm.text.tokenizers import UNK
from charlm.training.checkpoints import Checkpoint
from charlm.training.options import TrainOptions

_NEW_TOKENS_SHARE = 0.01  # of the probability of UNK, for all new tokens together


def options_for_init(options: TrainOptions, base: ModelParts) -> TrainOptions:
    fixed = _fixed_by(base)
    if base.tokenizer.kind == "sentencepiece":
        fixed["vocab_size"] = base.tokenizer.size
    _refuse_contradictions(options, fixed, "the model given to --init")
    return replace(options, **fixed)


def options_for_resume(options: TrainOptions, checkpoint: Checkpoint) -> tuple[TrainOptions, list[str]]:
    """The run's own options, and the flags given now that its plan overrides."""
    best = checkpoint.best
    fixed: dict[str, Any] = _fixed_by(best) | {"unit": best.corpus.unit, "carry": best.corpus.carry}
    asked = best.training["asked"]
    _refuse_contradictions(options, fixed | {"vocab_size": asked.get("vocab_size")}, "the run to resume")
    planned = {"time", "epochs", "steps", "batch_size", "bptt", "lr", "dropout", "weight_decay", "clip", "seed"}
    overridden = [
        flag_of(name)
        for name in sorted(planned)
        if getattr(options, name) not in (None, asked.get(name), getattr(checkpoint.plan, name, None))
    ]
    if all(getattr(options, declared.name) == declared.default for declared in fields(Reading)):
        fixed |= checkpoint.origin.reading
    # The weights depend on these two. A run from a GPU may still go on where there is none.
    fixed["threads"] = options.threads or checkpoint.origin.threads
    fixed["device"] = options.device or ("cpu" if best.training.get("device") == "cpu" else None)
    return replace(options, **fixed, valid=None, fingerprints=False, vocab_size=None), overridden


def grown_weights(base: Tensors, counts: NDArray[np.int64], seed: int) -> dict[str, NDArray[Any]]:
    """The weights with rows for new tokens. Each starts as a rare copy of UNK, which is what it was before."""
    weights = dict(base)
    new_counts = counts[len(base["output_bias"]) :] + 1.0
    if not len(new_counts):
        return weights
    random = np.random.default_rng([seed, 4])
    for name in sorted({"embedding", "output_weight"} & weights.keys()):
        noise = random.normal(0, 0.1 * base[name].std(), (len(new_counts), base[name].shape[1]))
        weights[name] = np.concatenate([base[name], base[name][UNK] + noise], dtype=np.float32)
    if "recall_vectors" in base:
        weights["recall_vectors"] = np.pad(base["recall_vectors"], [(0, len(new_counts)), (0, 0)])
    biases = base["output_bias"][UNK] + np.log(_NEW_TOKENS_SHARE * new_counts / new_counts.sum())
    weights["output_bias"] = np.concatenate([base["output_bias"], biases], dtype=np.float32)
    return weights


def _fixed_by(model: ModelParts) -> dict[str, Any]:
    architecture = model.architecture
    return {
        **{name: getattr(architecture, name) for name in ("cell", "layers", "hidden", "embedding")},
        "ngrams": bool(architecture.ngram_orders),
        "recall": bool(architecture.recall_orders),
        "tokenizer": model.tokenizer.kind,
        "pretokenized": model.tokenizer.pretokenized,
    }


def _refuse_contradictions(options: TrainOptions, fixed: dict[str, Any], source: str) -> None:
    defaults = TrainOptions()
    for name, value in fixed.items():
        if (given := getattr(options, name)) not in (getattr(defaults, name), value):
            here, there = _as_typed(name, given), _as_typed(name, value)
            raise CharlmError(f"{here} contradicts {source}, which has {there}. Leave that flag out.")


def _as_typed(name: str, value: object) -> str:
    if value is None or (value is False and name == "pretokenized"):
        return f"no {flag_of(name)}"
    if isinstance(value, bool):
        return flag_of(name if value else f"no_{name}")
    return f"{flag_of(name)} {value}"
