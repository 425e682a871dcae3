"""A model small enough that every text can be listed, and its exact distribution, worked out from `score` alone."""

import functools
import itertools
import math
import random
from collections import Counter

import charlm

LONGEST = 7
LETTERS, WORDS = ("a", "b", "c"), ("go", "good", "ox")


def _corpus(tokens, between):
    """Each token depends on the two before it, and the end on the length, so no small Markov chain fits."""
    generator, lines = random.Random(0), []
    for _ in range(1500):
        line = generator.choices(range(3), [5, 3, 2])
        while len(line) < 6 and generator.random() > 0.12 * len(line):
            line += generator.choices(range(3), [(6, 3, 1), (1, 6, 2), (3, 1, 4)][sum(line[-2:]) % 3])
        lines.append(between.join(tokens[index] for index in line))
    return lines


@functools.cache
def tiny_model(tokenizer="char"):
    texts = _corpus(LETTERS, "") if tokenizer == "char" else _corpus(WORDS, " ")
    sizes = {"cell": "gru", "hidden": 16, "embedding": 8, "batch_size": 32, "bptt": 16, "steps": 150, "lr": 0.02}
    plain = {"layers": 1, "ngrams": False, "dropout": 0, "weight_decay": 0}
    return charlm.train(texts=texts, tokenizer=tokenizer, seed=1, threads=1, **sizes, **plain)


@functools.cache
def _next_log_probs(tokenizer):
    """For each sequence of tokens, the log probability of each next token. EOS is ""."""
    tokens, between = (LETTERS, "") if tokenizer == "char" else (WORDS, " ")
    sequences = [each for size in range(LONGEST + 2) for each in itertools.product(tokens, repeat=size)]
    scores = tiny_model(tokenizer).score([between.join(each) for each in sequences], tokens=True, threads=1)
    following = {sequence: {"": score.steps[-1].log_prob} for sequence, score in zip(sequences, scores, strict=True)}
    for sequence, score in zip(sequences[1:], scores[1:], strict=True):
        following[sequence[:-1]][sequence[-1]] = score.steps[-2].log_prob
    return following


def _filtered(log_probs, temperature, top_k, top_p):
    ranked = sorted(log_probs, key=log_probs.get, reverse=True)[:top_k]
    weights = {token: math.exp(log_probs[token] / temperature) for token in ranked}
    kept = {}
    for token in ranked:
        if sum(kept.values()) < top_p * sum(weights.values()):
            kept[token] = weights[token]
    return normalized(kept)


def exact_distribution(tokenizer="char", temperature=1.0, top_k=None, top_p=1.0):
    """The probability with which `sample` should draw each text of up to LONGEST tokens."""
    following, between = _next_log_probs(tokenizer), "" if tokenizer == "char" else " "
    texts, pending = {}, [((), 1.0)]
    while pending:
        sequence, reached = pending.pop()
        for token, prob in _filtered(following[sequence], temperature, top_k, top_p).items():
            if not token:
                texts[between.join(sequence)] = reached * prob
            elif len(sequence) < LONGEST:
                pending.append(((*sequence, token), reached * prob))
    return texts


def normalized(weights):
    total = sum(weights.values())
    return {key: weight / total for key, weight in weights.items()}


def distance(texts, expected):
    """The total variation distance between the frequencies of `texts` and a distribution."""
    seen = normalized(Counter(texts))
    return sum(abs(seen.get(text, 0) - expected.get(text, 0)) for text in seen | expected) / 2


def noise(expected, count):
    """The mean `distance` of `count` independent draws from the distribution itself."""
    generator = random.Random(0)
    draws = (generator.choices(list(expected), list(expected.values()), k=count) for _ in range(10))
    return sum(distance(each, expected) for each in draws) / 10
