"""The dense float64 definition of ALL-IN on one graph. Every backend is tested against it."""

import torch
from torch import Tensor


def weights(edge_index: Tensor, num_nodes: int, edge_weight: Tensor | None = None) -> Tensor:
    """W[target, source]. Parallel edges add up."""
    source, target = edge_index
    values = torch.ones_like(source) if edge_weight is None else edge_weight
    empty = torch.zeros(num_nodes, num_nodes, dtype=torch.float64, device=source.device)
    return empty.index_put((target, source), values.double(), accumulate=True)


def normalised(w: Tensor) -> Tensor:
    """D^-½ W D^-½, where degree 0 gives the factor 0."""
    degree = w.sum(1)
    factor = degree.where(degree > 0, 1).rsqrt() * (degree > 0)
    return factor[:, None] * w * factor


def adjacency(
    edge_index: Tensor,
    num_nodes: int,
    edge_weight: Tensor | None = None,
    add_self_loops: bool = True,
    normalize: bool = True,
) -> Tensor:
    w = weights(edge_index, num_nodes, edge_weight)
    if add_self_loops:
        w = w + (weights(edge_index, num_nodes).diag() == 0).diag()
    return normalised(w) if normalize else w


def covariances(
    x: Tensor, a: Tensor, projection: Tensor | None, hops: int = 2, scale: str = "frobenius"
) -> list[Tensor]:
    """K₀ … Kₖ. Without a projection, the expected operators."""
    if scale == "whitened":
        return whitened(x.detach().double(), a.detach(), projection, hops)
    r = x.double() if projection is None else x.double() @ projection.double()
    h = 1 if projection is None else projection.shape[1]
    operators = []
    for _ in range(hops + 1):
        centred = r - r.mean(0)
        k = centred @ centred.T / h
        if scale == "frobenius":
            is_noise = centred.norm() <= 1e-6 * r.norm()
            k = k * 0 if is_noise else k / (k.norm() + 1e-9 * r.square().sum() / h)
        operators.append(k)
        r = a @ r
    return operators


def whitened(x: Tensor, a: Tensor, projection: Tensor | None, hops: int) -> list[Tensor]:
    """K (K + λ)⁻¹ for each hop, from a turned C, with its diagonal evened out."""
    (n, d), r, operators = x.shape, x, []
    identity, rank = torch.eye(n).to(x), d if projection is None else min(projection.shape)
    if projection is not None and rank < d:
        far = a.matrix_power(hops) @ x
        m = x.T if n <= rank else far.T @ (far - far.mean(0)) @ projection.double()
        ridge = (1e-2 * m.square().sum() / rank + 1e-300) * torch.eye(m.shape[1]).to(x)
        r = x @ m @ torch.linalg.cholesky(m.T @ m + ridge).inverse().T
    for _ in range(hops + 1):
        k = (r - r.mean(0)) @ (r - r.mean(0)).T
        shift = (0.3 * k.trace() + 1e-6 * r.square().sum()) / rank + 1e-300
        k = torch.linalg.solve(k + shift * identity, k)
        lengths = k.diag().clamp(min=0).sqrt()
        typical = lengths.square().mean().sqrt()
        gains = typical / (lengths + 0.1 * typical + 1e-300)
        operators.append(gains[:, None] * k * gains)
        r = a @ r
    return operators


def edge_means(edge_index: Tensor, num_nodes: int, edge_attr: Tensor) -> Tensor:
    """The mean over each node's incoming edges: the features behind the edge operators."""
    incoming = torch.arange(num_nodes, device=edge_index.device)[:, None] == edge_index[1]
    return incoming.double() @ edge_attr.double() / incoming.sum(1, keepdim=True).clamp(min=1)


def layer(h: Tensor, operators: list[Tensor], weight: Tensor, gates: Tensor | None) -> Tensor:
    """Each operator's O H W, concatenated, or summed if there are gates. No bias."""
    slices = weight.double().tensor_split(len(operators), dim=1)
    outputs = [o @ h.double() @ w for o, w in zip(operators, slices, strict=True)]
    return torch.cat(outputs, 1) if gates is None else torch.stack(outputs, 2) @ gates.double()


def shared_layer(h: Tensor, operators: list[Tensor], weight: Tensor, gates: Tensor) -> Tensor:
    """The gated sum of H W₀, and of O H W for the operators after I. `weight` is [W₀ | W]."""
    own, z = (h.double() @ weight.double()).chunk(2, 1)
    return torch.stack([own, *(o @ z for o in operators[1:])], 2) @ gates.double()


def gathering(
    edge_index: Tensor, sizes: tuple[int, int], edge_weight: Tensor | None, normalize: bool = True
) -> Tensor:
    """A between two sets of nodes, [targets, sources]: each target's mean over its edges."""
    (sources, targets), nodes = sizes, max(sizes)
    w = weights(edge_index, nodes, edge_weight)[:targets, :sources]
    if not normalize:
        return w
    magnitudes = None if edge_weight is None else edge_weight.abs()
    totals = weights(edge_index, nodes, magnitudes)[:targets].sum(1, keepdim=True)
    return w / totals.where(totals > 0, 1)


def between_sets(
    x_source: Tensor, x_target: Tensor, a: Tensor, projection: Tensor | None, hops: int, scale: str
) -> list[Tensor]:
    """What each operator's weight multiplies: the targets' features, U = A X_source, and K U.

    K is the covariance of U among the targets. No walk goes on from a target, so all hops have it.
    """
    u, identity = a @ x_source.double(), torch.eye(len(a)).to(a)
    operators = covariances(u, identity, projection, hops, scale)
    return [x_target.double(), u, *(k @ u for k in operators)]


def return_probabilities(
    edge_index: Tensor, num_nodes: int, length: int, edge_weight: Tensor | None = None
) -> Tensor:
    """diag(Sᵗ) for t = 1 … length, on the symmetrised graph without loops."""
    magnitudes = None if edge_weight is None else edge_weight.abs()
    w = weights(edge_index, num_nodes, magnitudes).fill_diagonal_(0)
    s = normalised(torch.maximum(w, w.T))
    return torch.stack([s.matrix_power(t).diag() for t in range(1, length + 1)], 1)
