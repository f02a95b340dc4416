"""The dropout mask of every backend. It is recomputed from a counter and never stored.

An element is kept if mix(mix(mix(row) ^ seed) + column * STRIDE) >> 8 >= threshold, in 32 bits.
`mix` is three xor-shifts (16, 15, 15) around two multiplications.

A seed is one int64. Its upper half is the number of the first row, so that a block of rows gets the
mask that it has in the whole matrix.
"""

MULTIPLIER_1, MULTIPLIER_2, STRIDE = 0x21F0AAAD, 0x735A2D97, 0x61C88647
NORM_EPSILON = 1e-5  # as in torch.nn.LayerNorm


def threshold_and_gain(probability: float) -> tuple[int, float]:
    return round(probability * 2**24), 1 / (1 - probability)
