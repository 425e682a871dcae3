"""The compiled kernels. Arrays must be contiguous, and results are written into arrays that the caller gives."""

from typing import Any, NewType, TypeAlias

from numpy.typing import NDArray

from charlm.arrays import Flags, Floats, Ids

_PackedLayer = NewType("_PackedLayer", object)
_PackedLinear = NewType("_PackedLinear", object)
_Tape = NewType("_Tape", object)
# The input weight, hidden weight, bias and extra weight. Without an input weight, a layer looks its products up by id.
_Weights: TypeAlias = tuple[Floats | None, ...]
# A table, the rows of all the bags end to end, the bags' sizes, and a weight for each of those rows.
_Bags: TypeAlias = tuple[Floats, Ids, Ids, Floats | None]

def paths() -> list[str]:
    """The paths that this CPU can run, the fastest first."""

def has_amx(path: str, /) -> bool:
    """Whether this path trains wide layers in bfloat16, on Intel's matrix unit."""

def share_cores(share: bool, /) -> None:
    """Whether to use fewer threads than asked while other programs want the cores. At first it does."""

def pack_layer(path: str, cell: str, weights: _Weights, threads: int, /) -> _PackedLayer: ...
def scan_forward(
    layer: _PackedLayer,
    inputs_or_table: Floats,
    ids: Ids | None,
    resets: Flags | None,
    first_state: Floats,
    outputs: Floats,
    last_state: Floats,
    threads: int,
    keep_tape: bool,
    /,
) -> _Tape | None: ...
def scan_backward(
    tape: _Tape,
    weights: _Weights,
    d_outputs: Floats,
    d_last_state: Floats,
    d_inputs: Floats,
    d_first_state: Floats,
    d_weights: _Weights,
    threads: int,
    /,
) -> None:
    """This uses the tape up."""

def pack_linear(path: str, weight: Floats, bias: Floats | None, normalize: bool, threads: int, /) -> _PackedLinear: ...
def linear_forward(layer: _PackedLinear, inputs: Floats, outputs: Floats, threads: int, /) -> None: ...
def linear_backward(
    path: str,
    weight: Floats,
    inputs: Floats,
    d_outputs: Floats,
    d_inputs: Floats | None,
    d_weight: Floats,
    d_bias: Floats,
    threads: int,
    /,
) -> None: ...
def log_softmax(path: str, logits: Floats, threads: int, /) -> None: ...
def step(
    stack: tuple[_PackedLayer, ...],
    head: tuple[_PackedLinear, ...],
    inputs: Floats,
    index: int,
    state: Floats,
    outputs: Floats,
    log_softmax: bool,
    mixer_gains_index_embedding_text: tuple[Any, ...] = ...,
    end: int = ...,
    reach: int = ...,
    damped: Floats = ...,
    damping: float = ...,
    sure: float = ...,
    /,
) -> None:
    """Take `inputs[index]` through the stack and the head. The state is updated in place.

    With counts, what they say of the context that ends at `end` in the text joins the input and the logits.
    `damped` then gets the outputs less `damping` times the cache's boost, or as they are if one is above `sure`.
    """

def draw(path: str, logits: Floats, temperature: float, uniform: float, /) -> int: ...
def layer_norm(
    path: str, inputs: Floats, mask: Floats | None, d_outputs: Floats | None, out: Floats, threads: int, /
) -> None:
    """Write the normalised rows times the mask, or, given `d_outputs`, the gradient of the inputs."""

def cross_entropy(
    path: str, logits: Floats, targets: Ids, gradient: Floats, smoothing: float, threads: int, /
) -> float:
    """The mean over the rows whose target is not negative. The gradient may take the logits' place."""

def sum_of_squares(path: str, values: Floats, threads: int, /) -> float: ...
def adamw(
    path: str,
    gradient: Floats,
    weight: Floats,
    mean: Floats,
    variance: Floats,
    step: float,
    rate: float,
    decay: float,
    gradient_scale: float,
    betas_and_epsilon: tuple[float, float, float],
    threads: int,
    /,
) -> None:
    """The arrays are flat, and steps count from 1."""

def sum_bags(path: str, bags: _Bags, sums: Floats, threads: int, /) -> None: ...
def adagrad(
    path: str,
    bags: _Bags,
    gradients: Floats,
    squares: Floats,
    rate: float,
    epsilon: float,
    padding: bool,
    threads: int,
    /,
) -> None:
    """Update the table from the gradients of the bags' sums. With `padding`, row 0 stays as it is."""

# The suffix index. A text is [tokens, bytes of each id].
def deal_places(text: NDArray[Any], order: NDArray[Any], edges: Ids, /) -> None: ...
def sort_buckets(text: NDArray[Any], order: NDArray[Any], edges: Ids, threads: int, /) -> None: ...
def tally(
    path: str,
    index_and_settings: tuple[Any, ...],
    embedding: Floats,
    text: NDArray[Any],
    ends: Ids,
    reach: Ids,
    hidden: Ids | None,
    spans_tokens_features_mixed: tuple[Any, ...],
    threads: int,
    /,
) -> None: ...
def boost(
    logits: Floats,
    gains: Floats,
    spans: Ids,
    tokens: NDArray[Any],
    features: Floats,
    column_of_each_token: Ids | None,
    backward: bool,
    threads: int,
    /,
) -> None:
    """Backward, `logits` holds their gradient, and `gains` is given its own."""

# The hashed features. Texts lie end to end as int32 code points, and keys are given as int64.
def hash_words(codes: NDArray[Any], lengths: Ids, keys: NDArray[Any], /) -> None:
    """Each word is four texts, its `word_forms`."""

def hash_texts(
    codes: NDArray[Any],
    lengths: Ids,
    span: int,
    ngrams: int,
    jamo: bool,
    keys: NDArray[Any],
    sizes: NDArray[Any],
    tokens: Ids,
    /,
) -> None:
    """Fill each character's `keys`, the first `sizes` with those of the tokens, and each text's number of `tokens`."""
