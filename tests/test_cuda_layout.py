"""A GPU's buckets, packed rows and split products, on the CPU. `make gpu-check` has the real kernels and graphs."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from benchmarks.peers import relative_error
from igserve.runtime.attribution.path import IntegrationPath, Points, baseline_of
from igserve.runtime.backends.in_torch import TorchBackend
from igserve.runtime.bundle.files import TOKENIZER, WEIGHTS, Bundle
from igserve.runtime.inputs.reader import Reader
from igserve.runtime.inputs.window import Readout
from igserve.runtime.lanes.gradients import GradientLane
from igserve.runtime.models.bert.model import BertModel
from igserve.runtime.models.model import Block, Pass
from igserve.runtime.models.ops import varlen
from igserve.runtime.models.ops.cuda_graphs import in_buckets
from igserve.runtime.models.precision import SPLIT, Dtypes
from igserve.runtime.scheduling.scheduler import Rows
from igserve.v1 import explainer_pb2 as pb
from tests.examples import HTML


class Poisoned(torch.autograd.Function):
    """As the kernels do, this leaves garbage past the last bound, forward and backward."""

    @staticmethod
    def forward(ctx, tensor, end):
        ctx.end = end
        return torch.cat([tensor[:end], torch.full_like(tensor[end:], torch.nan)])

    @staticmethod
    def backward(ctx, gradient):
        return Poisoned.apply(gradient, ctx.end), None


def kernel(query, key, value, layout, scale):
    query_bounds, key_bounds, most_queries, most_keys = layout
    assert (query_bounds.diff().max() <= most_queries, key_bounds.diff().max() <= most_keys) == (True, True)
    assert (most_queries <= len(query), most_keys <= len(key)) == (True, True)
    assert (query.shape[2] % 8, query_bounds.dtype, key_bounds.dtype) == (0, torch.int32, torch.int32)
    query, key, value = map(Poisoned.apply, (query, key, value), (query_bounds[-1], key_bounds[-1], key_bounds[-1]))
    rows = [
        F.scaled_dot_product_attention(*(t.transpose(0, 1) for t in (query[a:b], key[c:d], value[c:d])), scale=scale)
        for (a, b), (c, d) in zip(pairwise(query_bounds), pairwise(key_bounds), strict=True)
        if a < b
    ]
    return Poisoned.apply(
        torch.cat([*(row.transpose(0, 1) for row in rows), query[query_bounds[-1] :]]), query_bounds[-1]
    )


@pytest.fixture(params=[False, True], ids=["rows", "tokens"])
def sides(bundles, monkeypatch, request):
    """A model as on a CPU, one as on a GPU, and a page's windows."""
    monkeypatch.setattr(varlen, "_kernel", kernel)
    monkeypatch.setattr(torch, "mm", lambda left, right, out_dtype: left.to(out_dtype) @ right.to(out_dtype))
    bundle = Bundle.open(bundles["visible"])
    shape = replace(bundle.manifest.architecture, labels_tokens=request.param)
    plain, bucketed = (BertModel(shape, load_file(bundle.folder / WEIGHTS)) for _ in range(2))

    def run(work):
        arrays, longest = in_buckets(work)
        bounds, *tensors = map(torch.from_numpy, arrays)
        outputs = work.function(bucketed, work.setting, varlen.VarlenBatch(bounds, longest), *tensors)
        return [output.numpy() for output in outputs]

    bucketed.run = run
    reader = Reader((bundle.folder / TOKENIZER).read_text("utf-8"), bundle.manifest.inputs)
    windows = reader.read(pb.Input(page=pb.Page(html=HTML)), pb.ReadOptions()).windows
    readout = Readout(np.array([1, 2]), np.array([[0, 1, 2], [2, 0, 1]])) if shape.labels_tokens else None
    return plain, bucketed, [replace(window, readout=readout) for window in windows], reader.format


@pytest.mark.parametrize(
    ("dtypes", "value_bound", "slope_bound"),
    [(Dtypes(torch.float32, torch.float32), 1e-5, 1e-4), (Dtypes(SPLIT, torch.bfloat16), 2e-4, 0.03)],
)
def test_padding_never_reaches_a_real_rows_gradients(sides, dtypes, value_bound, slope_bound):
    plain, bucketed, windows, input_format = sides
    paths = [
        IntegrationPath(baseline_of(w, pb.BASELINE_MASK, input_format.special), w, np.eye(3)[1], 1) for w in windows
    ]
    slices = [Rows(Points(path, np.linspace(0, 1, 5)), 2 + index % 2, 1, start=1) for index, path in enumerate(paths)]
    expected = GradientLane(plain, Dtypes(torch.float32, torch.float32)).compute(slices)
    for ours, theirs in zip(GradientLane(bucketed, dtypes).compute(slices), expected, strict=True):
        assert ours.value == pytest.approx(theirs.value, abs=value_bound)
        assert relative_error(ours.slopes, theirs.slopes) < slope_bound


@pytest.mark.parametrize("output", ["logits", "hidden_states"])
def test_padding_never_reaches_a_real_rows_outputs(sides, output):
    *models, windows, _ = sides
    expected, ours = (getattr(TorchBackend(each, len(each.layers)), output)(windows) for each in models)
    np.testing.assert_allclose(np.concatenate(ours), np.concatenate(expected), atol=1e-4)


@pytest.mark.parametrize("rows", [1, 3, 65])
def test_buckets_hold_their_pass_and_satisfy_the_kernels(rows):
    for length in range(3, 513):
        (bounds, tokens), longest = in_buckets(Pass(None, None, [Block(rows, length)], [np.ones(rows * length)], []))
        assert length <= longest <= len(tokens) <= max(rows * length + 127, rows * length * 1.125)
        assert rows <= len(bounds) - 1
