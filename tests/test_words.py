"""Words and tokens, in order, cover a text's visible characters once, whatever the tokenizer."""

import unicodedata
from functools import cache
from itertools import pairwise

import pytest
from hypothesis import example, given, reject, settings
from hypothesis import strategies as st
from sentencepiece import SentencePieceNormalizer, sentencepiece_model_pb2
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from igserve.runtime.bundle.manifest import InputFormat, SpecialTokens
from igserve.runtime.errors import InvalidInputError
from igserve.runtime.inputs.reader import Reader
from igserve.runtime.rpcs.units import Units
from igserve.v1 import explainer_pb2 as pb

UNSPACED = ["今天天气很好我们去公园", "きょうはいいてんきですね", "วันนี้อากาศดีมาก"]
CORPUS = ["A fine film today, isn't it?", "café naïve", "नमस्ते दुनिया", *UNSPACED]
PIECES = [
    *("A", "fine", "film", "today", "é", "e\u0301", "ž", "ß", "İ", "ﬁ", "Ｗ", "½", "™", "…", "!", "'s", "12", "▁", "Ġ"),
    *(" ", "  ", "\n", "\t", "\r\n", "\xa0", "\u3000", "\x10", "\0", "\x7f", "\u200b", "\ufeff", "\xad", "\u200d"),
    *(
        "👍",
        "👍🏽",
        "👨\u200d👩\u200d👧",
        "🇩🇪",
        "\ufffd",
        "\ue000",
        "\u0301",
        "天气",
        "き",
        "ｶﾞ",
        "วันนี้",
        "น้ำ",
        "한",
        "नमस्ते",
    ),
    *("[E1]", "<s>"),
]
KINDS = "wordpiece", "cased wordpiece", "byte-level", "trimmed byte-level", "unigram", "unsplit unigram"


def sentencepiece_normalizer():
    spec = sentencepiece_model_pb2.ModelProto.FromString(
        SentencePieceNormalizer(rule_name="nmt_nfkc").serialized_model_proto()
    )
    return normalizers.Precompiled(spec.normalizer_spec.precompiled_charsmap)


@cache
def reader_of(kind, max_length=10**6):
    settings = {
        "special_tokens": ["<s>", "<unk>"],
        "vocab_size": 330 if "byte" in kind else 120,
        "show_progress": False,
    }
    if "wordpiece" in kind:
        tokenizer, trainer = Tokenizer(models.WordPiece(unk_token="<unk>")), trainers.WordPieceTrainer(**settings)
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase="cased" not in kind)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    elif "byte" in kind:
        tokenizer = Tokenizer(models.BPE())
        trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **settings)
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space="trimmed" in kind)
        tokenizer.post_processor = processors.ByteLevel(trim_offsets="trimmed" in kind)
    else:
        tokenizer, trainer = Tokenizer(models.Unigram()), trainers.UnigramTrainer(unk_token="<unk>", **settings)
        tokenizer.normalizer = normalizers.Sequence([sentencepiece_normalizer()])
        steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        tokenizer.pre_tokenizer = (
            pre_tokenizers.Sequence(steps) if kind == "unigram" else pre_tokenizers.Metaspace(split=False)
        )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_tokens(["[E1]"])
    reader = Reader(tokenizer.to_str(), InputFormat(max_length, SpecialTokens(0, (0,), 0, 0, None, 0), None))
    return reader, tokenizer


def read(kind, text, max_length=10**6):
    """Its words, and its content tokens."""
    reading = reader_of(kind, max_length)[0].read(pb.Input(text=text), pb.ReadOptions(truncate=True))
    return list(Units(reading).words()), list(Units(reading).tokens(str))[1:-1]


def visible(text):
    return "".join(c for c in text if not c.isspace() and unicodedata.category(c) not in ("Cc", "Cf"))


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from(PIECES) | st.characters(codec="utf-8", exclude_categories=["Cn"]), min_size=1, max_size=12
    ).map("".join)
)
@example("ž 👍")
def test_words_and_tokens_cover_the_text_once(kind, text):
    try:
        words, tokens = read(kind, text)
    except InvalidInputError:  # the tokenizer drops all of it
        reject()
    assert [token.id for token in tokens] == reader_of(kind, 10**6)[1].encode(text).ids or "<s>" in text
    assert visible("".join(word.text for word in words)) == visible(text)
    assert visible("".join(token.text for token in tokens)) == visible(text)
    assert all(word.text == text[word.start : word.end] for word in words)
    assert all(before.end <= after.start for before, after in pairwise(words))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("start", ["", "\x10", "\x10\x11\x12 ", "[E1]\x10\x10 "])
def test_what_the_tokenizer_drops_shifts_no_word(kind, start):
    words, _ = read(kind, f"{start}A fine film today")
    assert [word.text for word in words][-4:] == ["A", "fine", "film", "today"]


@pytest.mark.parametrize("kind", ["cased wordpiece", "byte-level", "unigram"])
@pytest.mark.parametrize("text", UNSPACED)
def test_a_sentence_without_spaces_has_several_words_and_none_starts_with_a_mark(kind, text):
    words, _ = read(kind, text[3:] + text[:3] if text != UNSPACED[2] else "วันดีอากาศนี้มาก")
    assert len(words) > 1 or "wordpiece" in kind
    assert not any(unicodedata.category(word.text[0]).startswith("M") for word in words)


def test_a_bare_word_mark_does_not_show_as_the_next_letter():
    assert [token.text for token in read("unigram", "ž")[1]] == ["", "ž"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_text_shows_only_what_was_read(kind):
    words, tokens = read(kind, "A fine film today " * 9, max_length=8)
    assert visible("".join(word.text for word in words)) == visible("".join(token.text for token in tokens))
    assert words[-1].end < 30


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_text_is_encoded_in_pieces_and_gets_the_same_tokens(kind):
    text = "".join(PIECES[(index * index + index // 7) % (len(PIECES) - 1)] for index in range(30_000))
    words, tokens = read(kind, text)
    assert [token.id for token in tokens] == reader_of(kind, 10**6)[1].encode(text).ids
    assert visible("".join(word.text for word in words)) == visible(text)


@pytest.mark.parametrize("kind", KINDS)
def test_a_decomposed_accent_splits_no_word(kind):
    text = unicodedata.normalize("NFD", "crème brûlée नमस्ते")
    assert [word.text for word in read(kind, text)[0]] == text.split()
