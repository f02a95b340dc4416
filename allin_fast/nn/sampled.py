"""Runs a `LayerStack` on a sample of one graph's nodes, whose operators stay on the host.

A is estimated from a few neighbours of each node. K H = F (Fᵀ H) needs each node's own row of F,
which is prepared, and the sums Fᵀ H. Those are estimated from a uniform sample of the nodes, since
the labelled nodes and their neighbours are not typical of the graph.
"""

from functools import partial

import torch
from torch import Tensor

from ..core import memmap
from ..graph.sampling import Hop, NeighbourSampler
from ..operators.operators import Operators
from ..ops import backends
from ..ops.products import gram, linear
from ..ops.sparse import rows_of
from .dropout import dropped
from .layers import Layer
from .stack import LayerStack

FANOUTS = 15, 10  # neighbours of each node in the last layer, and in each earlier one
SUMMARY_NODES = 2048


class SampledStack:
    def __init__(self, encoder: LayerStack, operators: Operators) -> None:
        self.encoder, self.device = encoder, encoder.affine.device
        self.backend = backends.choose(encoder.backend, self.device, torch.float32)[0]
        if "sampler" not in (cache := operators.graph.cache):
            cache["sampler"] = NeighbourSampler(operators.adjacency_matrix.rows)
        self.sampler = cache["sampler"]
        # Of the latest two factors. The paper's model gets new ones when it hides other labels.
        self.column_sums: dict[Tensor, Tensor] = {}

    def states(self, operators: Operators, nodes: Tensor, random: torch.Generator) -> Tensor:
        """The encoder's output for these distinct nodes."""
        encoder, sampler = self.encoder, self.sampler
        # Each rank has its own `random`, and so its own dropout.
        shift = int(torch.randint(2**30, (), generator=random))
        seeds = [seed ^ shift for seed in encoder.dropout_seeds(operators.graph)]
        layers = encoder.layers(operators, seeds, chunks_on=self.backend)
        hops, uniform = self._sample(layers, nodes, random)

        inputs = rows_of(encoder.first_input(operators), sampler.nodes).to(self.device)
        inputs = dropped(inputs, seeds[-1], encoder.input_dropout * encoder.training, self.backend)
        context = [self._rows(each, sampler.nodes) for each in encoder.context(operators)]
        if (first := layers[0]).form.is_linear:
            h = first.of_inputs([inputs, *context], first.form.unshared(first.weight))
        else:
            h = torch.cat(
                [inputs if isinstance(inputs, Tensor) else inputs.to_dense(), *context], 1
            )

        factors = layers[-1].form.used_factors(operators.factors, operators.parts)
        weighted = [self._for_sums(f, sampler.nodes[uniform]) for f in factors]
        uniform = uniform.to(self.device)
        for layer, hop in list(zip(layers, hops, strict=True))[first.form.is_linear :]:
            sums = [gram(h.index_select(0, uniform), f, 1, self.backend)[0] for f in weighted]
            own = [self._rows(f, sampler.nodes[: hop.rows]) for f in factors]
            about = own, sums, layer.weight, operators.parts, self.backend
            kept = h[: hop.rows]
            h = layer.finish(layer.form.from_sums(kept, partial(self._near, hop, h), *about), kept)
        return h

    def _sample(
        self, layers: list[Layer], nodes: Tensor, random: torch.Generator
    ) -> tuple[list[Hop], Tensor]:
        """Each layer's hop, and the places of the uniform nodes, which every layer's input has."""
        sampler, hops, count = self.sampler, [], len(self.sampler.places)
        sampler.start(nodes)
        if not any(layers[-1].form.widths[2:]):
            uniform = nodes[:0]
        elif count <= SUMMARY_NODES:
            uniform = torch.arange(count)
        else:
            uniform = torch.randint(count, [SUMMARY_NODES], generator=random).unique()
        rows, uniform = len(nodes), sampler.add(uniform).long()
        for layer in reversed(layers):
            fanout = FANOUTS[layer is not layers[-1]]
            hops.append(
                sampler.hop(rows, fanout, random) if layer.form.widths[1] else Hop(rows, None)
            )
            rows = len(sampler.nodes)
        return hops[::-1], uniform

    def _near(self, hop: Hop, h: Tensor, weight: Tensor) -> Tensor:
        """A comes first, as it leaves far fewer rows for the product."""
        assert hop.adjacency is not None
        return linear(hop.adjacency.to(self.device).times(h, self.backend), weight, self.backend)

    def _rows(self, matrix: Tensor, nodes: Tensor) -> Tensor:
        return matrix.index_select(0, nodes).to(self.device)

    def _for_sums(self, f: Tensor, nodes: Tensor) -> Tensor:
        """These rows of F, scaled to the graph's size and moved to F's true column sums.

        Without the move, the mean of H, which is large, would multiply the sample's error in them.
        """
        if f not in self.column_sums:
            sums = torch.stack([block.sum(0) for block in memmap.blocks(f)]).sum(0)
            self.column_sums = dict(list(self.column_sums.items())[-1:]) | {f: sums}
        rows = f.index_select(0, nodes)
        return (((rows - rows.mean(0)) * len(f) + self.column_sums[f]) / len(rows)).to(self.device)
