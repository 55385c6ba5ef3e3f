"""Each secant, against the two properties that define it: it gives the change exactly, and tends to the derivative."""

import pytest
import torch
import torch.nn.functional as F

from igserve.runtime.errors import UnsupportedError
from igserve.runtime.models.ops.attention import attend
from igserve.runtime.models.precision import Arithmetic
from igserve.runtime.models.secants.runs import EndRun, StartRun, operators_without_secant

SHAPE = 3, 2, 4, 6, 8  # three operands of (rows, heads, length, size)
MASK = torch.tensor([True, True, False, True, False, False]).expand(6, 6)
GAIN = torch.linspace(-1, 2, 8)
FUNCTIONS = {
    "gelu": lambda a, b, c: F.gelu(a),
    "tanh": lambda a, b, c: a.tanh(),
    "gate": lambda a, b, c: F.silu(a) * b,
    "quotient": lambda a, b, c: a / (1 + b**2),
    "rms_norm": lambda a, b, c: a * torch.rsqrt(a.pow(2).mean(-1, keepdim=True) + 1e-6),
    "layer_norm": lambda a, b, c: F.layer_norm(a, [8], GAIN, GAIN),
    "softmax": lambda a, b, c: a.softmax(-2),
    "eager_attention": lambda a, b, c: (a @ b.mT).masked_fill(~MASK, -torch.inf).softmax(-1) @ c,
    "einsum_changed_in_place": lambda a, b, c: torch.einsum("rhqd,rhkd->rqhk", a, b).add_(1),
    "masked_attention": lambda a, b, c: F.scaled_dot_product_attention(a, b, c, MASK, scale=0.5),
    "causal_attention": lambda a, b, c: F.scaled_dot_product_attention(a, b, c, is_causal=True),
    "grouped_attention": lambda a, b, c: F.scaled_dot_product_attention(a, b[:, :2], c[:, :2], enable_gqa=True),
    "packed_attention": lambda a, b, c: attend(a, b, c, Arithmetic()),
}


def noise(seed, shape=SHAPE):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def gradient(output, inputs):
    return torch.autograd.grad(output, inputs, noise(9, output.shape))[0]


def secant(function, start, end):
    """The gradient of a random mix of the outputs, and the terms of that mix's change."""
    start, end = start.clone().requires_grad_(), end.clone().requires_grad_()
    with StartRun() as run:
        before = function(*start)
    with EndRun(run.recording, torch.float32):
        after = function(*end)
    assert operators_without_secant(after) == []
    return gradient(after, end), (noise(9, after.shape) * (after - before)).detach()


@pytest.mark.parametrize(("start_scale", "end_scale"), [(1, 1), (0, 1), (30, 30), (1, 100)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_secant_gives_the_change_exactly(name, start_scale, end_scale):
    start, end = start_scale * noise(0), end_scale * noise(1)
    slopes, changes = secant(FUNCTIONS[name], start, end)
    scores = slopes * (end - start)
    assert abs(scores.sum() - changes.sum()) < 1e-4 * (scores.abs().sum() + changes.abs().sum())


@pytest.mark.parametrize("gap", [0, 1e-7, 1e-4])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_where_the_ends_meet_it_is_the_derivative(name, gap):
    point = noise(0).requires_grad_()
    expected = gradient(FUNCTIONS[name](*point), point)
    slopes, _ = secant(FUNCTIONS[name], point.detach() + gap * noise(1), point.detach())
    assert (slopes - expected).norm() < 5e-3 * expected.norm()


@pytest.mark.parametrize("length", [330, 520])
def test_attention_one_head_at_a_time(length):
    start, end, mask = noise(0, (3, 1, 2, length, 8)), noise(1, (3, 1, 2, length, 8)), noise(2, (length, length)) > 0
    slopes, _ = secant(lambda *each: F.scaled_dot_product_attention(*each, mask), start, end)
    eager, _ = secant(lambda a, b, c: (a @ b.mT / 8**0.5).masked_fill(~mask, -torch.inf).softmax(-1) @ c, start, end)
    torch.testing.assert_close(slopes, eager, atol=1e-4, rtol=1e-3)


def test_a_token_with_nothing_to_attend_to_gives_no_nan():
    mask = MASK & MASK.T
    assert secant(lambda *each: F.scaled_dot_product_attention(*each, mask), noise(0), noise(1))[0].isfinite().all()


def test_operators_without_a_secant_are_named():
    inputs = noise(0).requires_grad_()
    with StartRun():
        output = inputs.sin().tanh() + (2 * inputs).cumprod(-1)
    assert operators_without_secant(output) == ["cumprod", "sin"]


def test_runs_that_take_different_branches_are_refused():
    with pytest.raises(UnsupportedError, match="the same operators on every input"):
        secant(lambda a, b, c: a.tanh() if a.any() else a.sigmoid(), 0 * noise(0), noise(1))
