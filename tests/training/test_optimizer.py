import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from chronoforge.config.schema import TrainConfig
from chronoforge.training.learning.optimizer import BETAS, MuonAdamW, orthogonalised, owners_of
from chronoforge.training.learning.schedule import rate_factor


@pytest.mark.parametrize("shape", [(16, 16), (16, 48), (48, 16)])
def test_steps_match_torchs_muon_and_adamw_after_clipping(shape):
    generator = torch.Generator().manual_seed(0)
    start = [torch.randn(size, generator=generator) for size in (shape, shape, (7,))]
    ours, theirs = ([torch.nn.Parameter(x.clone()) for x in start] for _ in range(2))
    optimizer = MuonAdamW(ours, lr=0.01, weight_decay=0.1, clip=20, muon_dtype=torch.float32)
    muon = torch.optim.Muon(theirs[:2], lr=0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    adamw = torch.optim.AdamW(theirs[2:], lr=0.01, betas=BETAS, weight_decay=0.1)
    for size in (0.1, 5, 0.3, 1):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = size * torch.randn(mine.shape, generator=generator)
            other.grad = mine.grad.clone()
        norm = torch.nn.utils.clip_grad_norm_(theirs, 20)
        for stepped in (optimizer, muon, adamw):
            stepped.step()
        assert optimizer.gradient_norm == pytest.approx(norm.item(), rel=1e-5)
    torch.testing.assert_close(ours[2], theirs[2])
    for first, mine, other in zip(start, ours, theirs, strict=True):
        assert (mine - other).norm() < 0.03 * (other - first).norm()  # torch's Muon rounds to bfloat16


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_step_with_a_non_finite_gradient_changes_nothing(bad):
    parameters = [torch.nn.Parameter(torch.ones(size)) for size in ((4, 4), (7,))]
    optimizer = MuonAdamW(parameters, lr=0.01, weight_decay=0.1, clip=None, muon_dtype=torch.float32)
    states = []
    for value in (1.0, bad):
        for parameter in parameters:
            parameter.grad = torch.full_like(parameter, 0.5)
        parameters[0].grad[0, 0] = value
        optimizer.step()
        states.append([x.detach().clone() for x in (*parameters, *optimizer.moments().values())])
    assert (states[0][0] != 1).all()
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_schedule_warms_up_holds_and_decays():
    factors = [rate_factor(step, TrainConfig(steps=100, warmup_steps=4, decay_share=0.5)) for step in range(100)]
    assert factors[:5] == pytest.approx([0.2, 0.4, 0.6, 0.8, 1])
    assert set(factors[4:51]) == {1}
    assert (factors[75], factors[99]) == pytest.approx((0.5, 0.02))


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_ranks_get_nearly_equal_work_from_the_small_models_matrices(ranks):
    shapes = [(512, 512)] * 48 + [(2048, 512), (512, 2048)] * 7
    owners, work = owners_of(dict(enumerate(shapes)), ranks), [0] * ranks
    for index, shape in enumerate(shapes):
        with FlopCounterMode(display=False) as counter:
            orthogonalised(torch.empty(1, *shape, device="meta"))
        work[owners[index]] += counter.get_total_flops()
    assert max(work) < 1.1 * sum(work) / ranks


@pytest.mark.parametrize("shape", [(300, 300), (400, 300)])
def test_a_large_matrix_is_orthogonalised_alike_in_bands_and_whole(shape):
    matrices = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(orthogonalised(matrices), orthogonalised(matrices.double()).float(), rtol=0, atol=1e-5)
