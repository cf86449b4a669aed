"""Attention keeps off cuDNN, which would build a graph for nearly every batch."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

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


def test_cudnn_stays_off_until_the_last_of_overlapping_threads_ends(monkeypatch):
    entered, released, allowed = [Event(), Event()], [Event(), Event()], set()

    def kernel(q, *_):
        thread = int(q.flatten()[0])
        entered[thread].set()
        assert released[thread].wait(60)
        allowed.add(torch.backends.cuda.cudnn_sdp_enabled())
        return q

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", kernel)
    with ThreadPoolExecutor(2) as threads:
        calls = []
        for thread in (0, 1):
            calls.append(threads.submit(torch.no_grad()(attend), thread * TOKENS, TOKENS, TOKENS, BATCH.rows, 2))
            assert entered[thread].wait(60)
        for call, release in zip(calls, released, strict=True):
            release.set()
            call.result()
    assert allowed == {False} and torch.backends.cuda.cudnn_sdp_enabled()
