from charlm.cells import reference
from charlm.cells.reference import Floats


def log_softmax(logits: Floats, threads: int = 1) -> Floats:
    reference.log_softmax(logits)
    return logits


def draw(logits: Floats, temperature: float, uniform: float) -> int:
    return reference.draw(logits, temperature, uniform)
