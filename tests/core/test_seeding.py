import torch

from allin_fast.core.seeding import seeded


def test_draws_depend_on_the_seed_alone_and_leave_the_generator_as_it_was():
    before = torch.get_rng_state()
    with seeded(5):
        drawn = torch.rand(3)
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(drawn, torch.rand(3, generator=torch.Generator().manual_seed(5)))
