"""A sentence-transformers folder, against that library."""

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, LayerNorm, Normalize, Pooling, Transformer

from benchmarks.server import running_server
from igserve.client import Client, IgserveError, Text
from igserve.export.exporter import export
from igserve.runtime.models.sentence_head import POOLINGS
from tests.examples import edit_json

TEXTS = ["A dog runs.", "a man and a car " * 30]


def saved(checkpoints, folder, *modules):
    SentenceTransformer(modules=[Transformer(str(checkpoints["bert"]), max_seq_length=40), *modules]).save(str(folder))
    return folder


def test_vectors_are_the_librarys_short_and_long(checkpoints, tmp_path):
    dense = Dense(48 * len(POOLINGS), 16), Dense(16, 8, bias=False, activation_function=torch.nn.Identity())
    folders = {
        "dense": saved(checkpoints, tmp_path / "d", Pooling(48, tuple(POOLINGS)), *dense, Normalize()),
        "older": saved(checkpoints, tmp_path / "o", Pooling(48)),
    }
    older = {"pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}
    edit_json(folders["older"] / "1_Pooling/config.json", pooling_mode=None, **older)
    edit_json(folders["older"] / "sentence_bert_config.json", max_seq_length=20)
    for name, folder in folders.items():
        export(str(folder), tmp_path / name, with_graphs=False)
    with running_server(*(tmp_path / name for name in folders)) as server, Client(server.address) as client:
        for name, folder in folders.items():
            short, long = client.embed(map(Text, TEXTS), model=name, level="input")
            expected = SentenceTransformer(str(folder)).encode(TEXTS)
            np.testing.assert_allclose([short.vectors[0], long.vectors[0]], expected, atol=1e-4)
            assert (long.pooling, long.coverage.tokens_read < long.coverage.tokens_total) == ("model", True)
        assert client.embed(Text("a"), model="dense", level="input", pooling="mean").vectors.shape == (1, 48)
        with pytest.raises(IgserveError, match="for whole inputs"):
            client.embed(Text("a"), model="dense", pooling="model")


def test_a_part_that_would_be_left_out_is_refused_by_name(checkpoints, tmp_path, igserve):
    normed = saved(checkpoints, tmp_path / "n", Pooling(48), LayerNorm(48))
    prompted = saved(checkpoints, tmp_path / "p", Pooling(48))
    edit_json(prompted / "config_sentence_transformers.json", prompts={"query": "q: "}, default_prompt_name="query")
    for folder, cause in (normed, "LayerNorm"), (prompted, "a default prompt"):
        status, _, complaint = igserve("export", folder, "--out", tmp_path / "bundle")
        assert (status, cause in complaint) == (2, True)
