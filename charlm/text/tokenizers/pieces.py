"""Sentencepiece pieces, set up so that no text is lost."""

import base64
import io
import math
import re
import struct
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import sentencepiece

from charlm.errors import CharlmError, OptionError
from charlm.text.tokenizers.base import EOS, UNK, Encoded, SharedTokens, Tokenizer, chunks, most_frequent, privacy_units
from charlm.text.tokenizers.char import count_characters

_SPACE_MARK = "\u2581"
# The library would turn its own space mark into a space, so that goes as bytes, like a line break.
_AS_BYTES = re.compile(f"([\n{_SPACE_MARK}])")
_RESERVED = 258  # EOS, UNK and the bytes
SMALLEST_SIZE = _RESERVED + 2
_MOST_USUAL_PIECES = 16_000
_SAMPLE_CHARACTERS = 2_000_000
_TRAINING_CHUNK = 1000  # the trainer skips lines over 4,192 bytes
_ENCODING_CHUNK = 2**16
# Sums of multiples of this are exact in float32. So rounding, which differs between versions of the library, never
# decides between two cuts of equal score, such as those of "...". The longer last piece wins.
_SCORE_STEP = 1 / 8
_PIECE_TAG = 0x0A
_Token = TypeVar("_Token", bound=Hashable)


class PieceTokenizer(Tokenizer):
    kind = "sentencepiece"
    has_bytes = True
    can_grow = False

    def __init__(self, model: str) -> None:
        """`model` is the library's model, in base64."""
        self._model = model
        try:
            self._processor = sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(model))
            super().__init__(self._processor.get_piece_size())
            self._texts = [self._processor.id_to_piece(token) for token in range(self.size)]
        except (RuntimeError, UnicodeError):
            raise ValueError("the pieces cannot be read as UTF-8 text") from None
        self._byte_ids = [self._processor.piece_to_id(f"<0x{byte:02X}>") for byte in range(256)]
        if self._byte_ids != list(range(2, _RESERVED)):
            raise ValueError("the byte pieces are not all there")

    @classmethod
    def check_options(cls, size: int | None, pretokenized: bool) -> None:
        super().check_options(size, pretokenized)
        if size and size < SMALLEST_SIZE:
            raise OptionError(f"--vocab-size {size} is too small for sentencepiece. Give {SMALLEST_SIZE} or more.")

    @classmethod
    def learn(
        cls,
        batches: Iterable[Sequence[str]],
        characters: int,
        size: int | None,
        pretokenized: bool,
        parent: Self | None,
    ) -> Self:
        """Pieces from an even sample of the corpus, or those of `parent` as they are.

        By default, only the pieces that several sequences use are kept.
        """
        if parent is not None:
            return parent
        owned = list(_even_sample(privacy_units(batches, characters), _SAMPLE_CHARACTERS / characters))
        sample, is_default = [chunk for chunk, _ in owned], not size
        counts = count_characters([sample])
        # A character that is not worth a piece is left to the bytes.
        worthy = _shared(owned) if is_default else {each for each, count in counts.items() if count > 1} or set(counts)
        repeated = {character: counts[character] for character in worthy}
        size = size or _RESERVED + len(repeated) + min(round(3 * math.sqrt(characters)), _MOST_USUAL_PIECES)
        alphabet = set(most_frequent(repeated, size - _RESERVED - 1))
        cuts = str.maketrans(dict.fromkeys(counts.keys() - alphabet, "\n"))
        parts = [part for chunk in sample for part in chunk.translate(cuts).split("\n") if part]
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                # The library needs at least one piece, which a corpus of tabs would not give.
                sentence_iterator=iter([*parts, " "]),
                model_writer=model,
                vocab_size=size,
                hard_vocab_limit=False,
                character_coverage=1.0,
                byte_fallback=True,
                normalization_rule_name="identity",
                remove_extra_whitespaces=False,
                add_dummy_prefix=False,
                allow_whitespace_only_pieces=True,
                eos_id=EOS,
                unk_id=UNK,
                bos_id=-1,
                # The trainer cuts its special tokens' names out of the text, so they must be names that no text has.
                eos_piece="\n<EOS>",
                unk_piece="\n<UNK>",
                num_threads=2,  # fixed, because the pieces depend on it
                minloglevel=2,
            )
        except RuntimeError as error:
            raise CharlmError(f"sentencepiece could not learn this corpus ({error}). Use --tokenizer char.") from None
        trained = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        used = _shared((trained.encode(chunk), owner) for chunk, owner in owned) if is_default else range(size)
        kept = _rewritten(model.getvalue(), lambda token: token in used or len(trained.id_to_piece(token)) == 1)
        return cls(base64.b64encode(kept).decode())

    def encode(self, texts: Sequence[str]) -> Encoded:
        ids = array("i")
        for text in texts:
            for index, part in enumerate(_AS_BYTES.split(text)):
                if index % 2:
                    ids.extend(self._byte_ids[byte] for byte in part.encode())
                else:
                    for chunk in chunks(part, _ENCODING_CHUNK):
                        ids.extend(self._processor.encode(chunk))
            ids.append(EOS)
        return Encoded(np.array(ids, np.int32), [])

    def describe(self) -> dict[str, Any]:
        return {"model": self._model}

    @property
    def vocab_size(self) -> int:
        return self.size

    @cached_property
    def alphabet(self) -> frozenset[str]:
        return frozenset(b"".join(self.pieces[_RESERVED:]).decode() + "\n")

    def _pieces(self) -> list[bytes]:
        learnt = [text.replace(_SPACE_MARK, " ").encode() for text in self._texts[_RESERVED:]]
        return [*(bytes([byte]) for byte in range(256)), *learnt]


def _even_sample(texts: Iterable[str], share: float) -> Iterator[tuple[str, int]]:
    """Chunks for the trainer, each with the hash of its sequence."""
    credit = 0.0
    for text in texts:
        for line in _AS_BYTES.split(text)[::2]:
            for chunk in chunks(line, _TRAINING_CHUNK):
                credit += share * len(chunk)
                if credit > 0:
                    credit -= len(chunk)
                    yield chunk, hash(text)


def _shared(sample: Iterable[tuple[Iterable[_Token], int]]) -> set[_Token]:
    shared = SharedTokens[_Token]()
    for tokens, owner in sample:
        shared.add(tokens, owner)
    return shared.found


def _rewritten(model: bytes, is_kept: Callable[[int], bool]) -> bytes:
    """The library's model with only some of its pieces, and their scores rounded to `_SCORE_STEP`.

    The model is a protocol buffer that starts with the pieces. Each is a tag, a length under 128, and then the fields:
    a tag, a length and the text; a tag and the score; and perhaps a type.
    """
    kept, start, token = bytearray(), 0, 0
    while model[start] == _PIECE_TAG:
        piece = bytearray(model[start : start + 2 + model[start + 1]])
        if token >= _RESERVED:
            (score,) = struct.unpack_from("<f", piece, place := 5 + piece[3])
            struct.pack_into("<f", piece, place, round(score / _SCORE_STEP) * _SCORE_STEP)
        if token < _RESERVED or is_kept(token):
            kept += piece
        start, token = start + len(piece), token + 1
    return bytes(kept) + model[start:]
