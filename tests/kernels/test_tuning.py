"""Choosing among candidates, in Triton's interpreter and with a made-up clock."""

import pytest
import torch
from conftest import interpreted, needs_gpu
from helpers import assert_close

from allin_kernels import checks, choices

pytest.importorskip("triton")
from allin_kernels import gpu
from allin_kernels.gpu import tuning
from allin_kernels.gpu.common import Rows


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(choices, "made", {})
    monkeypatch.setattr(tuning, "is_tuned", lambda like: True)
    monkeypatch.setattr(tuning, "_card", str)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)


@pytest.fixture
def race(tuned, monkeypatch):
    """Adds 1 in place. More warps are faster, but Rows(2, 2), the fastest, may misbehave."""
    clock = []

    def seconds(run):
        clock.append(run())
        return 1 / (clock[-1].rows + 2 * clock[-1].warps)

    def call(misbehave=lambda out: None, library=None):
        def run(config, out):
            out += 1
            if config == Rows(2, 2):
                misbehave(out)
            return config

        x = torch.ones(5)
        winner = tuning.fastest("add", run, Rows(1, 1), x, x, library=library, reads_out=True)
        assert x.tolist() == [2] * 5
        return winner

    monkeypatch.setattr(tuning, "_seconds", seconds)
    call.timed = clock
    return call


def test_the_fastest_wins_and_a_later_process_times_nothing(race):
    assert race() == Rows(2, 2) and len(race.timed) == 4
    choices.made.clear()
    assert race() == Rows(2, 2) and len(race.timed) == 4


@pytest.mark.parametrize(
    "misbehave",
    [lambda out: out.mul_(2), lambda out: 1 / 0, lambda out: out.add_(torch.rand(5) / 1000)],
    ids=["wrong", "unbuilt", "other bits each time"],
)
def test_a_faulty_candidate_never_wins(race, misbehave):
    assert race(misbehave) == Rows(1, 2)


def test_nothing_is_timed_in_a_step_or_a_capture(race, monkeypatch):
    with choices.held():
        assert race() == Rows(1, 1)
    assert race() == Rows(1, 1)  # the run's rounding must not change midway
    choices.made.clear()
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    assert race() == Rows(1, 1) and not race.timed


def test_a_restored_choice_goes_before_the_cache(race):
    race()
    choices.made.update(dict.fromkeys(choices.made, str(Rows(2, 1))))
    assert race() == Rows(2, 1)


@interpreted
@pytest.mark.parametrize("kernel", ["gram", "expand", "propagate", "input_layer"])
def test_the_libraries_give_the_kernels_results(tuned, monkeypatch, kernel):
    monkeypatch.setattr(tuning, "_chosen", lambda key, candidates, *_: [*candidates][-1])
    check = checks.checks_for("triton", "fp32")[kernel]
    assert checks.difference(check, gpu, torch.device("cpu"), "fp32", rows=75) == ""
    assert "library" in choices.made.values()


@interpreted
def test_timing_leaves_a_sum_in_place_whole(tuned, monkeypatch):
    from allin_kernels.gpu.expand import add_product

    times = iter([5, 4, 3, 2, 1])
    monkeypatch.setattr(tuning, "_seconds", lambda run: (run(), next(times))[1])
    out, left, right = torch.randn(40, 9), torch.randn(40, 7), torch.randn(7, 9)
    expected = out + left @ right
    add_product(out, left, right, out)
    assert_close(out, expected)
    assert [*choices.made.values()] == ["library"]


@needs_gpu
def test_gpu_a_tuned_product_gives_the_same_bits_in_a_rerun(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(choices, "made", {})
    left = torch.randn(tuning.LEAST_ROWS, 64, device="cuda")
    first, made = gpu.gram(left, left, 1), dict(choices.made)
    choices.made.clear()
    assert torch.equal(gpu.gram(left, left, 1), first) and choices.made == made != {}
