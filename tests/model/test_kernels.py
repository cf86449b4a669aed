"""Attention keeps off cuDNN, which would build a graph for nearly every batch."""

import torch
import torch.nn.attention.varlen
from helpers import TOY

from chronoforge.model.acceleration import probe_batch
from chronoforge.model.kernels import attend

BATCH = probe_batch(TOY)
TOKENS = torch.ones(len(BATCH.positions), 16)


def test_the_variable_length_kernel_gets_a_window_that_hides_no_key(monkeypatch):
    """torch gives cuDNN only the calls that have no window."""
    windows = []

    def kernel(q, *_, window_size):
        windows.extend(window_size)
        return q

    monkeypatch.setattr(torch.nn.attention.varlen, "varlen_attn", kernel)
    attend(TOKENS, TOKENS, TOKENS, BATCH.rows, heads=2, varlen=True)
    assert min(windows) >= BATCH.rows.key_starts.diff().max() > 128


@torch.no_grad()
def test_buckets_run_with_cudnn_switched_off_and_leave_it_on(monkeypatch):
    allowed = set()

    def kernel(q, *_):
        allowed.add(torch.backends.cuda.cudnn_sdp_enabled())
        return q

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", kernel)
    attend(TOKENS, TOKENS, TOKENS, BATCH.rows, heads=2)
    assert allowed == {False} and torch.backends.cuda.cudnn_sdp_enabled()
