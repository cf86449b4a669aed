import numpy as np
import pytest
import torch
from helpers import TOY, random_network
from hypothesis import given
from hypothesis import strategies as st

from chronoforge.batch import Windows, pack
from chronoforge.model.acceleration import probe_batch
from chronoforge.model.pruning import pruned
from chronoforge.model.regression import Regression


def lone_rows(seed):
    rows = np.arange(300)
    values = np.random.default_rng(seed).normal(size=(len(rows), 56)).cumsum(axis=1)
    return pack([Windows(values, 40, rows, rows < 0, rows >= 0)], TOY)


@pytest.mark.parametrize(("fitted_on", "tolerance"), [(probe_batch(TOY), 1e-4), (lone_rows(0), 1e-3)])
def test_pruning_nothing_keeps_the_forecast_even_of_groups_it_never_saw(fitted_on, tolerance):
    teacher, batch = random_network(), probe_batch(TOY)
    student, _ = pruned(teacher, TOY, fitted_on)
    torch.testing.assert_close(student(batch), teacher(batch), atol=tolerance, rtol=tolerance)


@torch.no_grad()
def test_pruning_removes_exactly_the_parts_that_do_nothing():
    teacher, batch = random_network(TOY.but(blocks=3)), probe_batch(TOY)
    teacher.reg[::4] = 0
    for name, layer in teacher.projections().items():
        if name.endswith((".o", ".wo", "embed.output_layer", "embed.residual_layer")):
            layer.weight[::4] = 0  # a quarter of the residual stream
            if layer.bias is not None:
                layer.bias[::4] = 0
        if name.endswith(".o"):
            layer.weight[:, :12] = 0
        if name.endswith((".wo", "output_layer")):
            layer.weight[:, 1::2] = 0
    expected = teacher(batch)
    student, _ = pruned(teacher, TOY.but(width=24, heads=1, feed_forward=32, blocks=3), batch)
    torch.testing.assert_close(student(batch), expected, atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_the_block_that_stays_makes_up_for_one_that_goes():
    teacher, batch = random_network(), lone_rows(1)
    student, unfitted = pruned(teacher, TOY.but(blocks=1), lone_rows(0))[0], random_network()
    for name in ("time.o", "group.o", "mlp.wo"):
        unfitted.projections()[f"blocks.0.{name}"].weight.zero_()
    assert (student(batch) - teacher(batch)).norm() < 0.7 * (unfitted(batch) - teacher(batch)).norm()


@torch.no_grad()
def test_a_students_matrices_have_sizes_that_suit_one_rate():
    teacher = random_network()
    teacher.blocks[0].group.v.weight /= 100
    teacher.blocks[0].group.o.weight *= 100
    sizes = [layer.weight.std() for layer in pruned(teacher, TOY, probe_batch(TOY))[0].projections().values()]
    assert max(sizes) < 10 * min(sizes)


@given(st.integers(0, 2**32), st.sampled_from([1, 3]))
def test_a_cut_keeps_one_of_two_loud_twins_and_the_quiet_input(seed, run):
    loud, quiet, idle = torch.randn(3, 500, run, generator=torch.Generator().manual_seed(seed))
    inputs, outputs = torch.cat([loud, loud, idle, quiet], dim=1), 6 * loud + quiet
    prior = torch.cat([size * torch.eye(run) for size in (3, 3, 0, 1)], dim=1)
    kept, matrix = Regression.of(inputs, outputs, prior, torch.ones(500, 1), ridge=1e-3).cut(2, run)
    torch.testing.assert_close(inputs[:, kept] @ matrix.T, outputs, atol=0.05, rtol=0)
