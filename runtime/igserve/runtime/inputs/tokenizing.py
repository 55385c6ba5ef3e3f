"""Fragments of text to a table of tokens, a batch at a time, as an Encoding takes hundreds of bytes for each token."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import chain, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from tokenizers import Encoding, Regex, Tokenizer, normalizers

from igserve.runtime.arrays import Flags, Ints

# In characters.
_SHORTEST_FOR_THREADS = 1000  # waking the tokenizer's threads takes longer than encoding these
_PIECE, _BATCH = 2**14, 2**18
_AROUND_A_CUT = 128


@dataclass(frozen=True)
class Tokens:
    """Columns, a row for each content token."""

    ids: Ints
    fragments: Ints
    starts_word: Flags  # as the tokenizer sees words
    spans: Ints  # (tokens, 2), in the fragment, as the tokenizer gives them: they may overlap, and leave gaps
    is_outermost: Flags  # (tokens, 2): whether it is the first of its whole fragment, and whether the last

    def __getitem__(self, rows: slice | Ints) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))


class _Piece(NamedTuple):
    fragment: int
    start: int
    text: str


def open_tokenizer(tokenizer_json: str) -> Tokenizer:
    tokenizer = Tokenizer.from_str(tokenizer_json)
    tokenizer.no_padding()
    tokenizer.no_truncation()  # windows are cut by the reader: some releases of tokenizers lose their overflow
    tokenizer.encode_special_tokens = True  # a literal "[SEP]" stays text
    if tokenizer.normalizer is not None:
        tokenizer.normalizer = normalizers.Sequence(list(_steps_with_true_offsets(tokenizer.normalizer)))
    return tokenizer


def tokenize(tokenizer: Tokenizer, fragments: Sequence[str], most: float = math.inf) -> tuple[Tokens, Ints]:
    """The first `most` tokens, and each fragment's count of all its tokens."""
    counts, tables = np.zeros(len(fragments), np.int64), []
    for batch in _batches(tokenizer, fragments):
        encodings = _encode(tokenizer, [piece.text for piece in batch], with_offsets=most > 0)
        lengths = np.array([len(encoding) for encoding in encodings])
        np.add.at(counts, [piece.fragment for piece in batch], lengths)
        if most > 0:
            tables.append(_columns(batch, encodings, int(min(most, lengths.sum()))))
            most -= int(lengths.sum())
    first, *rest = tables or [_columns([], [], 0)]
    ids, owners, starts_word, spans = map(np.concatenate, zip(*tables, strict=True)) if rest else first
    followers = counts.cumsum()[owners] - np.arange(len(ids)) - 1
    is_outermost = np.column_stack([followers == counts[owners] - 1, followers == 0])
    return Tokens(ids, owners, starts_word, spans, is_outermost), counts


def _encode(tokenizer: Tokenizer, texts: list[str], with_offsets: bool) -> list[Encoding]:
    if sum(map(len, texts)) < _SHORTEST_FOR_THREADS:
        return [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    encode = tokenizer.encode_batch if with_offsets else tokenizer.encode_batch_fast  # unlike `encode`, free of the GIL
    encodings: list[Encoding] = encode(texts, add_special_tokens=False)
    return encodings


def _columns(pieces: list[_Piece], encodings: list[Encoding], count: int) -> tuple[Any, ...]:
    """Of the first `count` tokens: ids, fragments, word starts and spans."""
    ids = np.fromiter(chain.from_iterable(each.ids for each in encodings), np.int32, count)
    words = np.fromiter(chain.from_iterable(each.word_ids for each in encodings), np.int32, count)
    offsets = chain.from_iterable(chain.from_iterable(each.offsets for each in encodings))
    piece_of = np.repeat(np.arange(len(pieces)), [len(each) for each in encodings])[:count]
    places = np.array([piece[:2] for piece in pieces], np.int32).reshape(-1, 2)[piece_of]
    starts_word = np.ones(count, bool)
    starts_word[1:] = (words[1:] != words[:-1]) | (piece_of[1:] != piece_of[:-1])
    return ids, places[:, 0], starts_word, np.fromiter(offsets, np.int32, 2 * count).reshape(-1, 2) + places[:, 1:]


def _batches(tokenizer: Tokenizer, fragments: Sequence[str]) -> Iterator[list[_Piece]]:
    batch, size = [], 0
    for index, text in enumerate(fragments):
        cuts = (_safe_cut(tokenizer, text, near) for near in range(_PIECE, len(text) - _AROUND_A_CUT, _PIECE))
        for start, end in pairwise([0, *filter(None, cuts), len(text)]) if len(text) > _PIECE else [(0, len(text))]:
            batch.append(_Piece(index, start, text[start:end]))
            if (size := size + end - start) >= _BATCH:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _safe_cut(tokenizer: Tokenizer, text: str, near: int) -> int | None:
    """A place between two words, where cutting the text changes none of its tokens."""
    context = text[(origin := near - _AROUND_A_CUT) : near + _AROUND_A_CUT]
    whole = tokenizer.encode(context, add_special_tokens=False)
    word_ends = dict(zip(whole.word_ids, (end for _, end in whole.offsets), strict=True))
    for cut in word_ends.values():
        if abs(cut - _AROUND_A_CUT) < _AROUND_A_CUT / 2:
            left, right = _encode(tokenizer, [context[:cut], context[cut:]], with_offsets=False)
            if left.ids + right.ids == whole.ids:
                return origin + int(cut)
    return None


def _steps_with_true_offsets(normalizer: Any) -> Iterator[Any]:
    """When SentencePiece's table drops a text's first characters, all offsets shift. So those go before it runs."""
    if isinstance(normalizer, normalizers.Sequence):
        for step in normalizer:  # type: ignore[attr-defined]
            yield from _steps_with_true_offsets(step)
        return
    if isinstance(normalizer, normalizers.Precompiled):
        dropped = "".join(rf"\x{{{code:x}}}" for code in range(0xA0) if not normalizer.normalize_str(f"a{code:c}")[1:])
        if dropped:
            yield normalizers.Replace(Regex(rf"\A[{dropped}]+"), "")
    yield normalizer
