from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import TOY, random_network
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from chronoforge.batch import Scaling, Windows, pack
from chronoforge.config.architecture import Architecture
from chronoforge.config.loading import size_dimensions
from chronoforge.forecast.inference import predict_windows
from chronoforge.model import products
from chronoforge.model.attention import Rotation
from chronoforge.model.block import Execution
from chronoforge.model.cost import forward_flops
from chronoforge.model.layers import RMSNorm
from chronoforge.model.loss import pinball
from chronoforge.model.network import Network

NETWORK = random_network()
LEVELS = torch.tensor(TOY.quantiles)


@st.composite
def windows(draw):
    """Two to four ragged groups, each a target and any mix of targets and covariates."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    history, horizon = draw(st.integers(4, 70)), draw(st.integers(1, 20))
    groups = draw(st.lists(st.text("tkp", max_size=3).map(lambda rest: "t" + rest), min_size=2, max_size=4))
    roles = np.array(list("".join(groups)))
    values = rng.normal(size=(len(roles), history + horizon))
    values[np.arange(history + horizon) < rng.integers(0, history - 2, (len(roles), 1))] = np.nan
    numbers = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    return Windows(values, history, numbers, roles == "k", roles == "t")


def mean_loss(part, network=NETWORK):
    batch = pack([part], TOY)
    return pinball(network(batch), batch.labels, LEVELS).sum() / (~batch.labels.isnan()).sum()


@given(windows())
def test_changing_another_group_changes_an_output_by_exactly_zero(part):
    others = (part.groups > 0)[:, None]
    changed = replace(part, values=np.where(others, np.sin(part.values * 9), part.values))
    before, after = predict_windows(NETWORK, part), predict_windows(NETWORK, changed)
    own = part.groups[part.scored] == 0
    assert np.array_equal(before[own], after[own])
    assert not np.allclose(before[~own], after[~own])


@given(windows(), st.randoms())
def test_reordering_rows_only_reorders_outputs(part, random):
    part = replace(part, scored=np.ones_like(part.scored))
    order = np.array(random.sample(range(len(part.groups)), len(part.groups)))
    np.testing.assert_allclose(
        predict_windows(NETWORK, part.select(order)), predict_windows(NETWORK, part)[order], rtol=1e-4, atol=1e-4
    )


@given(windows())
def test_the_future_of_targets_and_past_covariates_is_no_input(part):
    values = part.values.copy()
    values[~part.known, part.history :] = 1e6
    before, after = pack([part], TOY), pack([replace(part, values=values)], TOY)
    torch.testing.assert_close(before.patches, after.patches, rtol=0, atol=0, equal_nan=True)
    assert not torch.equal(before.labels.nan_to_num(), after.labels.nan_to_num())


def test_a_known_future_reaches_the_target():
    values = np.random.default_rng(0).normal(size=(2, 40))
    part = Windows(values, 32, np.zeros(2, int), np.array([False, True]), np.array([True, False]))
    changed = replace(part, values=values + 3 * (np.arange(40) >= 32))
    assert not np.allclose(predict_windows(NETWORK, part), predict_windows(NETWORK, changed), atol=1e-3)


@given(windows())
def test_covariate_rows_and_missing_labels_do_not_dilute_the_loss(part):
    fresh = Network.fresh(TOY, seed=0)  # its forecast ignores the inputs, so only the counting can differ
    targets = part.select(part.scored)
    unlabelled = targets.values.copy()
    unlabelled[:, part.history :] = np.nan
    doubled = replace(
        targets.select(np.tile(np.arange(len(unlabelled)), 2)), values=np.vstack([targets.values, unlabelled])
    )
    expected = mean_loss(targets, fresh)
    torch.testing.assert_close(mean_loss(part, fresh), expected)
    torch.testing.assert_close(mean_loss(doubled, fresh), expected)


@given(windows(), windows())
def test_parts_packed_together_forecast_as_they_do_apart(first, second):
    apart = torch.cat([NETWORK(pack([part], TOY)) for part in (first, second)])
    torch.testing.assert_close(NETWORK(pack([first, second], TOY)), apart, rtol=1e-4, atol=1e-4)


def test_pinball_loss_by_hand():
    quantiles = torch.tensor([[[0.0, 0.0], [2.0, 2.0]]])
    loss = pinball(quantiles, torch.tensor([[1.5, torch.nan]]), torch.tensor([0.1, 0.9]))
    torch.testing.assert_close(loss, torch.tensor([[0.1 * 1.5 + 0.1 * 0.5, 0.0]]))


def test_a_jump_after_a_flat_history_cannot_dominate():
    flags = np.zeros(1, int), np.zeros(1, bool), np.ones(1, bool)
    flat = np.concatenate([np.full(32, 0.1), np.full(8, 1e6)])[None]
    assert pack([Windows(flat, 32, *flags)], TOY).labels.isnan().all()
    flat[0, 0] += 1e-6
    assert mean_loss(Windows(flat, 32, *flags), Network.fresh(TOY, 0)) < 5.01


@given(st.sampled_from([1e-200, 1e-9, 1.0, 1e12, 1e200]), st.sampled_from([0.0, 1e9]))
def test_scaling_is_exact_at_any_magnitude(size, offset):
    plain = np.random.default_rng(0).normal(size=(1, 50))
    values = (plain + offset) * size
    np.testing.assert_allclose(Scaling.of(values).standardise(values), (plain - plain.mean()) / plain.std(), atol=1e-5)


def test_small_model_has_the_published_parameter_count():
    with torch.device("meta"):
        network = Network(Architecture(**size_dimensions("small")))
    unused_padding_token = 512
    assert sum(parameter.numel() for parameter in network.parameters()) + unused_padding_token == 28_262_560


def test_norm_gradient_matches_autograd():
    norm, x, upstream = RMSNorm(16, 1e-6), torch.randn(9, 16, requires_grad=True), torch.randn(9, 16)
    norm.weight.data.uniform_(0.5, 2)
    ours = torch.autograd.grad(norm(x, torch.float32), [x, norm.weight], upstream)
    theirs = torch.autograd.grad(torch.nn.functional.rms_norm(x, [16], norm.weight, 1e-6), [x, norm.weight], upstream)
    torch.testing.assert_close(ours, theirs)


def test_rotation_gradient_matches_finite_differences():
    rotation = Rotation.at(torch.arange(-3, 2), Architecture(8, 8, 1, heads=2, head_dim=4), torch.float64)
    assert torch.autograd.gradcheck(rotation.turn, torch.randn(5, 8, dtype=torch.float64, requires_grad=True))


@given(st.integers(1, 200), st.booleans(), st.sampled_from([torch.float32, torch.bfloat16]))
def test_the_fast_product_and_its_gradients_match_torchs(tokens, relu, dtype):
    generator = torch.Generator().manual_seed(tokens)
    # Small whole numbers are exact in either dtype.
    x, weight, bias, upstream = (
        torch.randint(-1, 2, shape, generator=generator).to(dtype).requires_grad_()
        for shape in [(tokens, 24), (40, 24), (40,), (tokens, 40)]
    )
    ours, theirs = products.linear(x, weight, bias, relu), torch.nn.functional.linear(x, weight, bias)
    theirs = theirs.relu() if relu else theirs
    assert torch.equal(ours, theirs)
    assert torch.equal(products.linear(x.detach(), products.prepacked(weight, dtype), bias.detach(), relu), theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y, [x, weight, bias], upstream) for y in (ours, theirs)))


def example(rows=6, history=60):
    values = np.random.default_rng(0).normal(size=(rows, history + 16))
    known = np.arange(rows) == 1
    return Windows(values, history, np.maximum(np.arange(rows) - 2, 0), known, ~known)


def gradients(network, part):
    return torch.cat([g.flatten() for g in torch.autograd.grad(mean_loss(part, network), list(network.parameters()))])


def test_gradient_matches_finite_differences():
    network = random_network()
    gradient, weights = gradients(network, example()), torch.nn.utils.parameters_to_vector(network.parameters())
    losses = []
    for sign in (1, -1):
        torch.nn.utils.vector_to_parameters(weights + sign * 1e-4 * gradient / gradient.norm(), network.parameters())
        losses.append(mean_loss(example(), network).item())
    assert (losses[0] - losses[1]) / 2e-4 == pytest.approx(gradient.norm().item(), rel=0.01)


def test_activation_checkpointing_leaves_gradients_as_they_are():
    network = random_network()
    plain = gradients(network, example())
    network.execution = Execution(recompute=True)
    assert torch.equal(gradients(network, example()), plain)


@pytest.mark.parametrize("part", [example(), example(rows=12, history=2048)], ids=["small", "large"])
def test_bf16_gradients_follow_fp32(part):
    network = random_network()
    exact = gradients(network, part)
    network.execution = Execution(torch.bfloat16)
    assert torch.cosine_similarity(gradients(network, part), exact, dim=0) > 0.995


def test_merged_adapters_forecast_as_the_adapted_network():
    network = random_network()
    network.add_adapters(rank=2, alpha=6, seed=0)
    for layer in network.projections().values():
        layer.up.data.normal_(std=0.02, generator=torch.Generator().manual_seed(0))
    merged = Network(TOY)
    merged.load_state_dict(network.merged(network.state_dict()))
    adapted = predict_windows(network, example())
    np.testing.assert_allclose(predict_windows(merged, example()), adapted, atol=1e-4)
    assert not np.allclose(predict_windows(NETWORK, example()), adapted, atol=1e-2)


def test_flop_count_matches_torch(monkeypatch):
    monkeypatch.setattr(products, "_ONEDNN", set())  # whose products the counter does not know
    batch = pack([example()], TOY)
    with FlopCounterMode(display=False) as counter, torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        NETWORK(batch)
    assert forward_flops(TOY, batch) == counter.get_total_flops()
