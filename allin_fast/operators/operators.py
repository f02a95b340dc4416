"""The operators {I, A, K₀ … Kₖ} of one set of features on one graph."""

import copy
from collections.abc import Callable
from typing import Any, Literal, Self

import torch
from torch import Tensor

from allin_kernels.layout import HALF_GAIN

from ..core import checks
from ..core.tensors import dense
from ..graph.base import GraphLike
from ..migrations.pickles import upgraded
from ..ops import backends, listed
from ..ops.covariance import covariance
from ..ops.sparse import SparseMatrix
from .factors import SCALES, centred_hops, projected, scaled
from .projection import EDGE_STREAM, NODE_STREAM, basis, draw, resolve_seed
from .whitening import whitened_factors


def check_settings(hops: int, projection_dim: int | None, scale: str, backend: str) -> None:
    checks.whole_number("hops", hops, 0)
    if projection_dim is not None:
        checks.whole_number("projection_dim", projection_dim, 1)
    checks.one_of("scale", scale, SCALES)
    backends.check_name(backend)


class Operators:
    """An immutable snapshot of features, graph and projection. It goes where `edge_index` goes.

    Args:
        x: [num_nodes, d] features, dense or sparse. Gradients reach them.
        graph: Their `Graph`.
        hops: Covariances are built for A⁰ … A^hops.
        projection_dim: The width h of C. None gives the expected operator, the mean over C.
            "auto" is 512, or the width of `projection` if that is given.
        scale: "frobenius" gives each graph's Kₚ unit norm; "none" leaves it; "whitened" evens out
            its leading components, and passes no gradient to `x`.
        seed: Determines C on every device, dtype and release. None takes one from torch.
        projection: Your own C, [d, h], instead. It sets `projection_dim`.
        edge_attr: [num_edges, e] edge features, for `edge_covariance`.
        backend: "auto", "triton", "cpu" or "torch".

    Attributes:
        x: The features, which `AllIn` must be given beside these operators.
        graph: Their graph.
        projection: C, [d, h], or None for the expected operator.
        backend: The backend that was chosen.
        backend_reason: Why. Members that are not named here or in the manual serve our layers.

    Raises:
        ValueError: A setting is out of range, or `x` has the wrong shape, or NaN.
        TypeError: `x` is not floating point, or `graph` is no `Graph`.

    Examples:
        >>> Operators(x, graph, projection_dim=16).projection.shape
        torch.Size([8, 16])
    """

    sparse_x: SparseMatrix | None = None  # x again, where a layer found it to be mostly zeros

    def __init__(
        self,
        x: Tensor,
        graph: GraphLike,
        *,
        hops: int = 2,
        projection_dim: int | Literal["auto"] | None = "auto",
        scale: str = "frobenius",
        seed: int | None = 0,
        projection: Tensor | None = None,
        edge_attr: Tensor | None = None,
        backend: str = "auto",
    ) -> None:
        edge_attr = checked_features(x, edge_attr, graph, check_values=True)
        if projection is not None:
            checks.float_matrix("projection", projection, x.shape[1], None)
        if projection_dim == "auto":
            projection_dim = 512 if projection is None else projection.shape[1]
        check_settings(hops, projection_dim, scale, backend)
        seed, is_own = resolve_seed(seed), projection is not None
        with checks.reusable():
            if projection is not None:
                projection = _checked_projection(projection, x, projection_dim)
            edge_projection = None
            if projection_dim is not None:
                if projection is None:
                    projection = draw(seed, NODE_STREAM, x.shape[1], projection_dim).to(x.device)
                if edge_attr is not None:
                    edge_projection = draw(seed, EDGE_STREAM, edge_attr.shape[1], projection_dim)
                    edge_projection = edge_projection.to(x.device)
            self._build(x, edge_attr, graph, hops, scale, projection, edge_projection, backend)
        self.seed = None if is_own else seed
        self._versions = _versions(x, edge_attr)

    @classmethod
    def from_projections(
        cls,
        x: Tensor,
        graph: GraphLike,
        projections: tuple[Tensor | None, Tensor | None],
        *,
        edge_attr: Tensor | None,
        hops: int,
        scale: str,
        backend: str,
        sparse_x: SparseMatrix | None,
    ) -> Self:
        """For one call of a layer, with its C for nodes and for edges. It checks nothing."""
        operators = object.__new__(cls)
        operators.sparse_x = sparse_x
        operators._build(x, edge_attr, graph, hops, scale, *projections, backend)
        return operators

    def with_features(self, x: Tensor) -> Self:
        """For other values of x, which are taken to be finite, so that no GPU is waited for."""
        changed = self._with(x=x, _versions=_versions(x, self.edge_attr))
        changed.factors = [changed.node_factors(), *self.factors[1:]]
        return changed

    def with_factors(self, factors: list[Tensor]) -> Self:
        """The same operators, with their factors held elsewhere."""
        return self._with(factors=factors, cache=dict(self.cache))

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update({"cache": {}} | changes)
        return changed

    def _build(
        self,
        x: Tensor,
        edge_attr: Tensor | None,
        graph: GraphLike,
        hops: int,
        scale: str,
        projection: Tensor | None,
        edge_projection: Tensor | None,
        backend: str,
    ) -> None:
        self.x, self.edge_attr, self.graph, self.hops, self.scale = x, edge_attr, graph, hops, scale
        self.projection, self.edge_projection = projection, edge_projection
        self.projection_dim = None if projection is None else projection.shape[1]
        self._requested_backend = backend
        self.backend, self.backend_reason = backends.choose(backend, x.device, x.dtype)
        self.cache: dict[Any, Any] = {}  # what a model computes once from these operators

        dtype = torch.promote_types(x.dtype, torch.float32)
        self.adjacency_matrix = graph.adjacency(dtype)

        self.factors = [self.node_factors()]
        if edge_attr is not None:
            self.factors.append(self._factors_of(self.edge_means(dtype), edge_projection, dtype))

    def node_factors(self) -> Tensor:
        """[nodes, (hops + 1) · rank], computed afresh from x."""
        dtype = torch.promote_types(self.x.dtype, torch.float32)
        if self.sparse_x is not None and self.projection is not None:
            features, width = self.projection.shape
            if features > width:
                return self._factors_of(self.sparse_x, self.projection, dtype)
        return self._factors_of(self.sorted_x().to(dtype), self.projection, dtype)

    def _factors_of(self, x: Tensor | SparseMatrix, c: Tensor | None, dtype: torch.dtype) -> Tensor:
        graph, hops, backend = self.graph, self.hops, self.backend
        with torch.autocast(graph.device.type, enabled=False):
            if self.scale == "whitened":
                return whitened_factors(x, c, self.adjacency_matrix, graph, hops, backend)
            r, sums = projected(x, None if c is None else basis(c, dtype), backend)
            centred, mean = centred_hops(r, sums, self.adjacency_matrix, graph, hops, backend)
            return scaled(centred, mean, graph, hops, self.scale, backend)

    def adjacency(self, h: Tensor) -> Tensor:
        """Multiply node features by the normalised adjacency A.

        Args:
            h: Features, [num_nodes, channels].

        Returns:
            The product, shaped like `h`.

        Raises:
            ValueError: `h` has the wrong shape or device.
            TypeError: `h` is not floating point, or only one of `h` and `x` is float64.

        Examples:
            >>> Operators(x, graph).adjacency(h).shape
            torch.Size([30, 4])
        """
        return self.apply(h, lambda rows: self.adjacency_matrix.times(rows, self.backend))

    def covariance(self, h: Tensor, hop: int = 1) -> Tensor:
        """Multiply node features by a covariance matrix, without forming it.

        Args:
            h: Features, [num_nodes, channels].
            hop: Which covariance, from 0 to `self.hops`.

        Returns:
            The product, shaped like `h`. Graphs in a batch do not mix.

        Raises:
            ValueError: `hop` is out of range, or `h` has the wrong shape or device.
            TypeError: `h` is not floating point, or only one of `h` and `x` is float64.

        Examples:
            >>> Operators(x, graph).covariance(h, hop=1).shape
            torch.Size([30, 4])
        """
        return self._covariance(self.factors[0], h, hop)

    def edge_covariance(self, h: Tensor, hop: int = 1) -> Tensor:
        """Multiply node features by a covariance of the edges' features.

        Args:
            h: Features, [num_nodes, channels].
            hop: Which covariance, from 0 to `self.hops`.

        Returns:
            The product, shaped like `h`. Graphs in a batch do not mix.

        Raises:
            ValueError: There is no `edge_attr`; or as for `covariance`.

        Examples:
            >>> edge_attr = torch.randn(graph.num_edges, 3)
            >>> Operators(x, graph, edge_attr=edge_attr).edge_covariance(h).shape
            torch.Size([30, 4])
        """
        if self.edge_attr is None:
            raise ValueError("these Operators were built without edge_attr")
        return self._covariance(self.factors[1], h, hop)

    def redraw(self, seed: int | None) -> "Operators":
        """Build the operators for another C, on the same prepared graph.

        Args:
            seed: Determines the new C. None takes one from torch's generator.

        Returns:
            New `Operators`. These are unchanged.

        Raises:
            ValueError: `x` or `edge_attr` was modified since these were built.

        Examples:
            >>> Operators(x, graph).redraw(7).seed
            7
        """
        self.require_unmodified()
        return type(self)(
            self.x,
            self.graph,
            hops=self.hops,
            projection_dim=self.projection_dim,
            scale=self.scale,
            seed=seed,
            edge_attr=self.edge_attr,
            backend=self._requested_backend,
        )

    def to(self, device: torch.device | str | int) -> "Operators":
        """Move the operators to another device, without building them again.

        Args:
            device: Where to.

        Returns:
            New `Operators`. A model then takes their `x`.

        Raises:
            ValueError: The backend that was asked for cannot serve that device.

        Examples:
            >>> Operators(x, graph).to("cpu").backend
            'cpu'
        """
        graph = self.graph.to(device)
        backend, reason = backends.choose(self._requested_backend, graph.device, self.x.dtype)
        moved: dict[str, Any] = {}
        with checks.reusable():
            for name in ("x", "edge_attr", "projection", "edge_projection"):
                value = getattr(self, name)
                moved[name] = None if value is None else value.to(graph.device)
            moved["factors"] = [factors.to(graph.device) for factors in self.factors]
            if graph.has_learned_weights:  # they may have changed since this snapshot
                moved["adjacency_matrix"] = self.adjacency_matrix.to(graph.device)
            else:
                moved["adjacency_matrix"] = graph.adjacency(self.factors[0].dtype)
        versions = _versions(moved["x"], moved["edge_attr"]) if self._is_unmodified() else []
        return self._with(
            graph=graph, backend=backend, backend_reason=reason, _versions=versions, **moved
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_versions": self._is_unmodified()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy of a tensor has a version counter of its own."""
        vars(self).update(upgraded("Operators", state))
        self._versions = _versions(self.x, self.edge_attr) if state["_versions"] else []

    def __repr__(self) -> str:
        settings = f"hops={self.hops}, projection_dim={self.projection_dim}, scale={self.scale!r}"
        return f"Operators({self.graph}, {settings}, backend={self.backend!r})"

    @property
    def covariance_hops(self) -> range:
        """Those whose factors each of `factors` holds, side by side."""
        return range(self.hops + 1)

    @property
    def parts(self) -> int:
        return len(self.covariance_hops)

    @property
    def segments(self) -> list[Tensor]:
        return listed(None if self.graph.batching is None else self.graph.batching.segments)

    def factors_in(self, dtype: torch.dtype) -> list[Tensor]:
        """Constant factors get a copy in bfloat16, which halves the bytes that products read."""
        is_constant = not any(factors.requires_grad for factors in self.factors)
        if dtype != torch.bfloat16 or not is_constant or torch.compiler.is_compiling():
            return list(self.factors)
        if dtype not in self.cache:
            with checks.reusable():
                self.cache[dtype] = [factors.to(dtype) for factors in self.factors]
        return list(self.cache[dtype])

    def halved_factors(self) -> Tensor:
        """The nodes' constant factors in float16, times HALF_GAIN."""
        if torch.float16 not in self.cache:
            with checks.reusable():
                halved = torch.empty_like(self.factors[0], dtype=torch.float16)
                self.cache[torch.float16] = torch.mul(self.factors[0], HALF_GAIN, out=halved)
        return self.cache[torch.float16]

    def sorted_x(self) -> Tensor:
        return self.graph.sort_rows(
            self.x if self.x.layout == torch.strided else self.x.to_sparse_coo()
        )

    def edge_means(self, dtype: torch.dtype) -> Tensor:
        assert self.edge_attr is not None
        return self.graph.edge_mean(dtype).times(self.edge_attr.to(dtype), self.backend)

    def _is_unmodified(self) -> bool:
        return self._versions == _versions(self.x, self.edge_attr)

    def require_unmodified(self) -> None:
        if not torch.compiler.is_compiling() and not self._is_unmodified():
            raise ValueError("x or edge_attr was modified after it was prepared: prepare it again")

    def require_settings(self, backend: str, **settings: Any) -> None:
        """Raises unless a module with these settings would have built such operators."""
        for name, value in settings.items():
            checks.same_setting(name, value, getattr(self, name), "Operators")
        if backend != "auto":
            checks.same_setting("backend", backend, self.backend, "Operators")

    def dtypes(self, h: Tensor) -> tuple[torch.dtype, torch.dtype]:
        """The dtypes to compute in and to return, for an h that fits these operators."""
        checks.float_matrix("the input", h, self.graph.num_nodes, self.graph.device)
        if (h.dtype == torch.float64) != (self.x.dtype == torch.float64):
            raise TypeError(f"the input is {h.dtype}, but the Operators' x is {self.x.dtype}")
        return backends.dtypes(self.backend, h)

    def apply(self, h: Tensor, operator: Callable[[Tensor], Tensor]) -> Tensor:
        working, result = self.dtypes(h)
        return self.graph.unsort_rows(operator(self.graph.sort_rows(dense(h).to(working)))).to(
            result
        )

    def _covariance(self, factors: Tensor, h: Tensor, hop: int) -> Tensor:
        checks.whole_number("hop", hop, 0, self.hops + 1)
        return self.apply(h, lambda rows: self.sorted_covariance(factors, rows, hop))

    def sorted_covariance(self, factors: Tensor, h: Tensor, hop: int) -> Tensor:
        rank = factors.shape[1] // (self.hops + 1)
        f = factors.narrow(1, hop * rank, rank)
        return covariance(f, f, h, self.segments, 1, self.backend)


def checked_features(
    x: Tensor, edge_attr: Tensor | None, graph: GraphLike, check_values: bool
) -> Tensor | None:
    """Returns edge_attr as a matrix. Checking values waits for a GPU."""
    if not isinstance(graph, GraphLike):
        raise TypeError("graph must be a Graph: build one with Graph(edge_index, num_nodes)")
    if isinstance(edge_attr, Tensor) and edge_attr.dim() == 1:
        edge_attr = edge_attr[:, None]
    matrices = [("x", x, graph.num_nodes)]
    if edge_attr is not None:
        matrices.append(("edge_attr", edge_attr, graph.feature_rows))
    for name, matrix, rows in matrices:
        checks.float_matrix(name, matrix, rows, graph.device)
        if matrix.shape[1] == 0:
            raise ValueError(f"{name} has no columns. With no features, use a column of ones.")
        if check_values:
            checks.finite(name, matrix)
    return edge_attr


def _checked_projection(projection: Tensor, x: Tensor, projection_dim: int | None) -> Tensor:
    checks.finite("projection", projection)
    if projection_dim != projection.shape[1]:
        raise ValueError(
            f"projection has {projection.shape[1]} columns, but projection_dim={projection_dim}"
        )
    return projection.to(x.device, copy=True)


def _versions(x: Tensor, edge_attr: Tensor | None) -> list[int]:
    """Counts of in-place changes. Tensors made in inference mode have none."""
    return [0 if t is None or t.is_inference() else t._version for t in (x, edge_attr)]
