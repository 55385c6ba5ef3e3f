"""The gradient path below the server: its operators, precisions and placement."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch._subclasses.fake_tensor import FakeTensorMode

from benchmarks.peers import relative_error
from igserve.runtime.attribution.fixed import FixedRule
from igserve.runtime.attribution.path import TOTAL, IntegrationPath, Points, baseline_of
from igserve.runtime.bundle.files import TOKENIZER, WEIGHTS, Bundle
from igserve.runtime.inputs.reader import Reader
from igserve.runtime.inputs.window import pad
from igserve.runtime.lanes.gradients import GradientLane
from igserve.runtime.models.bert.model import BertModel
from igserve.runtime.models.bert.packed import PackedBatch
from igserve.runtime.models.frozen import FrozenProducts
from igserve.runtime.models.ops import onednn
from igserve.runtime.models.ops.attention import attend
from igserve.runtime.models.precision import Arithmetic, Dtypes
from igserve.runtime.models.weights import Affine
from igserve.runtime.scheduling.scheduler import Rows
from igserve.v1 import explainer_pb2 as pb
from tests.examples import HTML

RULES = [rule for rule in pb.Rule.values() if rule not in (pb.RULE_UNSPECIFIED, pb.RULE_ADAPTIVE, pb.RULE_SECANT)]
FLOAT32 = Dtypes(torch.float32, torch.float32)
MIXED = Dtypes(torch.float32, torch.bfloat16)
BFLOAT16, FLOAT16 = Dtypes(torch.bfloat16, torch.bfloat16), Dtypes(torch.float16, torch.float16)


@pytest.fixture(scope="module")
def model(bundles):
    """The page model's shape and weights, and the paths of a page's windows."""
    bundle = Bundle.open(bundles["visible"])
    reader = Reader((bundle.folder / TOKENIZER).read_text("utf-8"), bundle.manifest.inputs)
    windows = reader.read(pb.Input(page=pb.Page(html=HTML)), pb.ReadOptions()).windows
    paths = [
        IntegrationPath(baseline_of(w, pb.BASELINE_MASK, reader.format.special), w, np.eye(3)[1], 1) for w in windows
    ]
    return bundle.manifest.architecture, load_file(bundle.folder / WEIGHTS), paths


def integrate(bert, paths, dtypes=FLOAT32, rule=pb.RULE_GAUSS_LEGENDRE):
    lane, fixed = GradientLane(bert, dtypes), FixedRule(paths, rule, 4, pb.PRECISION_FLOAT32)
    for points in fixed.next_round().points:
        fixed.record(points, lane.compute([Rows(points, 4, 1)]), pb.PRECISION_FLOAT32)
    return fixed.integral().scores[TOTAL]


@pytest.mark.parametrize("rule", RULES)
def test_the_closed_form_for_a_linear_model(model, rule):
    """F(x) = sum over tokens of w . x, so each token's score is w . (x - b) under any rule."""
    shape, weights, paths = model
    slope = torch.randn(shape.hidden_size, 3, generator=torch.Generator().manual_seed(0))

    def logits(hidden, batch, arithmetic):
        blocks = zip(hidden.split(batch.token_counts), batch.blocks, strict=True)
        return torch.cat([tokens.view(*block, -1).sum(1) for tokens, block in blocks]) @ slope

    bert = BertModel(shape, weights)
    bert.logits = logits
    ends = [bert.embedder(*map(torch.from_numpy, pad([path.window, path.baseline])[0])) for path in paths]
    expected = torch.cat([(x - b) @ slope[:, 1] for x, b in ends])
    assert relative_error(integrate(bert, paths, rule=rule), expected.numpy()) < 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [1, 7, 600])
def test_prepacked_products_equal_plain_ones_forward_and_backward(dtype, rows):
    if not onednn.supports(dtype):
        pytest.skip(f"oneDNN has no {dtype} on this CPU")
    torch.manual_seed(0)
    weight, bias, upstream = torch.randn(96, 40).to(dtype), torch.randn(96).to(dtype), torch.randn(rows, 96).to(dtype)
    inputs = torch.randn(rows, 40).to(dtype).float().requires_grad_()
    ours, expected = (
        FrozenProducts().linear(Affine(weight, bias))(inputs, Arithmetic(dtype, dtype)),
        F.linear(inputs, weight.float(), bias.float()),
    )
    gradients = [torch.autograd.grad(outputs, inputs, upstream)[0] for outputs in (ours, expected)]
    tolerance = {"rtol": 10 * torch.finfo(dtype).eps, "atol": 1e-4}
    torch.testing.assert_close(ours.float(), expected, **tolerance)
    torch.testing.assert_close(*gradients, **tolerance)


@pytest.mark.parametrize(("dtypes", "bound"), [(FLOAT32, 1e-5), (FLOAT16, 0.01), (MIXED, 0.02), (BFLOAT16, 0.08)])
def test_the_products_that_a_gpu_uses_agree_with_the_prepacked_ones(model, monkeypatch, dtypes, bound):
    shape, weights, paths = model
    expected = integrate(BertModel(shape, weights), paths)
    monkeypatch.setattr(onednn, "supports", lambda dtype: False)
    assert relative_error(integrate(BertModel(shape, weights), paths, dtypes), expected) < bound


@pytest.mark.parametrize("length", [130, 330])  # all heads at once, and one at a time
@pytest.mark.parametrize(("backward", "bound"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
def test_attention_as_products_equals_the_fused_kernel(backward, bound, length, monkeypatch):
    if length > 320 and not onednn.supports(backward):
        pytest.skip(f"oneDNN has no {backward} on this CPU")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    torch.manual_seed(0)
    *inputs, upstream = (torch.randn(2, 3, length, 16, requires_grad=True) for _ in range(4))
    arithmetic = Arithmetic(torch.float32, torch.bfloat16)
    ours, expected = attend(*inputs, arithmetic), F.scaled_dot_product_attention(*inputs)
    torch.testing.assert_close(ours, expected)
    arithmetic.backward = backward
    gradients = [torch.stack(torch.autograd.grad(context, inputs, upstream)).numpy() for context in (ours, expected)]
    assert 0 < relative_error(*gradients) < bound


def test_a_probe_gives_the_slopes_of_both_precisions(model):
    shape, weights, paths = model
    bert, piece = BertModel(shape, weights), Rows(Points(paths[0], np.array([0.4])), 1, 1)
    exact, mixed, probe = (
        GradientLane(bert, *dtypes).compute([piece])[0] for dtypes in ([FLOAT32], [MIXED], [FLOAT32, MIXED])
    )
    np.testing.assert_array_equal([probe.slopes, probe.rounded_slopes], [exact.slopes, mixed.slopes])
    assert exact.value == mixed.value
    assert not np.array_equal(exact.slopes, mixed.slopes)


@pytest.mark.parametrize("dtypes", [[FLOAT32], [BFLOAT16], [FLOAT16], [FLOAT32, MIXED]])
def test_a_pass_stays_on_the_weights_device(model, dtypes):
    """Fake tensors refuse to mix devices, or to reach the host. They are on `meta`, as `cuda` needs a real driver."""
    shape, weights, paths = model
    with FakeTensorMode(allow_non_fake_inputs=True):
        elsewhere = {name: torch.empty(tensor.shape, device="meta") for name, tensor in weights.items()}
        lane = GradientLane(bert := BertModel(shape, elsewhere), *dtypes)
        work = lane.plan([Rows(Points(path, np.linspace(0, 1, 50)), 50, 1) for path in paths])
        values, slopes = work.function(bert, work.setting, PackedBatch(work.blocks), *work.tensors(bert.device))
    assert {(values.device.type, values.dtype), (slopes.device.type, slopes.dtype)} == {("meta", torch.float32)}
    assert (len(values), slopes.shape[2]) == (50 * len(paths), 50 * sum(len(path.window) for path in paths))
