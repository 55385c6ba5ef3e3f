"""The gradient path below the server: its operators, precisions and placement."""

import asyncio
from contextlib import closing

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch._subclasses.fake_tensor import FakeTensorMode

from benchmarks.peers import relative_error
from igserve.runtime.attribution.fixed import integrate_fixed
from igserve.runtime.attribution.path import Path, Points, baseline_of
from igserve.runtime.attribution.quadrature import points_and_weights
from igserve.runtime.backends.device import gpu_token_budget
from igserve.runtime.backends.gradients import GradientLane, GradientModel
from igserve.runtime.bundle import TOKENIZER, WEIGHTS, Bundle
from igserve.runtime.inputs.reader import Reader
from igserve.runtime.manifest import Architecture
from igserve.runtime.model import onednn
from igserve.runtime.model.weights import Affine
from igserve.runtime.scheduler import Scheduler
from igserve.v1 import explainer_pb2 as pb
from tests.examples import HTML

RULES = [rule for rule in pb.Rule.values() if rule]


@pytest.fixture(scope="module")
def model(bundles):
    """The page model's shape and weights, and the paths of a page's windows."""
    bundle = Bundle.open(bundles["visible"])
    reader = Reader((bundle.folder / TOKENIZER).read_text("utf-8"), bundle.manifest.inputs)
    windows = reader.read(pb.Input(page=pb.Page(html=HTML)), pb.ReadOptions()).windows
    paths = [Path(baseline_of(w, pb.BASELINE_MASK, reader.format.special), w, np.eye(3)[1]) for w in windows]
    return bundle.manifest.architecture, load_file(bundle.folder / WEIGHTS), paths


def integrate(lane, paths, rule=pb.RULE_GAUSS_LEGENDRE, steps=8):
    with closing(Scheduler()) as scheduler:
        integral = asyncio.run(integrate_fixed(scheduler, lane, paths, *points_and_weights(rule, steps)))
    return np.concatenate(integral.scores)


@pytest.mark.parametrize("rule", RULES)
def test_the_closed_form_for_a_linear_model(model, rule):
    """F(x) = sum over tokens of w . x, so each token's score is w . (x - b) under any rule."""
    shape, weights, paths = model
    slope = torch.randn(shape.hidden_size, 3, generator=torch.Generator().manual_seed(0))

    def pooled(hidden, batch):
        blocks = zip(hidden.split(batch.token_counts), batch.blocks, strict=True)
        return torch.cat([tokens.view(*block, -1).sum(1) for tokens, block in blocks])

    lane = GradientLane(shape, weights, torch.float32, token_budget=80)
    lane._model._stack, lane._model._head = pooled, lambda sums: sums @ slope
    expected = torch.cat([lane._model.embed(Points(path, np.zeros(1))).direction @ slope[:, 1] for path in paths])
    assert relative_error(integrate(lane, paths, rule, steps=3), expected.numpy()) < 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [1, 7, 600])
def test_prepacked_products_equal_plain_ones_forward_and_backward(dtype, rows):
    if not onednn.supports(dtype):
        pytest.skip(f"oneDNN has no {dtype} on this CPU")
    torch.manual_seed(0)
    weight, bias, upstream = torch.randn(96, 40).to(dtype), torch.randn(96).to(dtype), torch.randn(rows, 96).to(dtype)
    inputs = torch.randn(rows, 40).to(dtype).float().requires_grad_()
    ours, expected = (
        onednn.PrepackedLinear(Affine(weight, bias))(inputs),
        F.linear(inputs, weight.float(), bias.float()),
    )
    gradients = [torch.autograd.grad(outputs, inputs, upstream)[0] for outputs in (ours, expected)]
    tolerance = {"rtol": 10 * torch.finfo(dtype).eps, "atol": 1e-4}
    torch.testing.assert_close(ours.float(), expected, **tolerance)
    torch.testing.assert_close(*gradients, **tolerance)


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.float16, 0.01), (torch.bfloat16, 0.08)])
def test_the_products_that_a_gpu_uses_agree_with_the_prepacked_ones(model, monkeypatch, dtype, bound):
    shape, weights, paths = model
    expected = integrate(GradientLane(shape, weights, torch.float32, 512), paths)
    monkeypatch.setattr(onednn, "supports", lambda dtype: False)
    assert relative_error(integrate(GradientLane(shape, weights, dtype, 512), paths), expected) < bound


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_pass_stays_on_the_weights_device(model, dtype):
    """Fake tensors refuse to mix devices. They are on `meta`, as autograd on `cuda` needs a real driver."""
    shape, weights, paths = model
    with FakeTensorMode(allow_non_fake_inputs=True):
        elsewhere = {name: torch.empty(tensor.shape, device="meta") for name, tensor in weights.items()}
        gradients = GradientModel(shape, elsewhere, dtype)
        values, slopes = gradients.differentiate([gradients.embed(Points(p, np.linspace(0, 1, 50))) for p in paths])
    assert {(values.device.type, values.dtype), (slopes.device.type, slopes.dtype)} == {("meta", torch.float32)}
    assert (len(values), len(slopes)) == (50 * len(paths), 50 * sum(len(path.window) for path in paths))


def test_a_gpu_budget_holds_fifty_full_windows_where_memory_allows():
    base, large = Architecture(12, 12, 768, 3072, 1e-12, "tanh"), Architecture(24, 16, 1024, 4096, 1e-12, "tanh")
    assert gpu_token_budget(22 * 10**9, base) >= 50 * 512 > gpu_token_budget(8 * 10**9, base)
    assert gpu_token_budget(75 * 10**9, large) >= 50 * 512
