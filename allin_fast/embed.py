"""The `embed` command."""

import io
from dataclasses import dataclass, field
from pathlib import Path

from .command import parse, running
from .errors import InputError
from .training.options import InputOptions, Source


@dataclass(frozen=True)
class _Flags:
    """Write the encoder's output for each node, or for each graph of a collection."""

    encoder: str = "v1"
    """The shipped encoder, a folder from `pretrain`, or random."""
    model: Path | None = None
    """A folder from `transfer` instead. Its settings put every dataset in one space."""
    source: Source = field(default_factory=Source)
    run: InputOptions = field(default_factory=InputOptions)


def main(arguments: list[str] | None = None) -> None:
    with running():
        flags = parse("embed", _Flags(), arguments)
        import numpy as np

        from .adaptation.applying import embeddings, for_level
        from .adaptation.fitted import Fitted
        from .adaptation.fitting import open_encoder
        from .adaptation.viewer import Viewer
        from .data.features import Inputs
        from .storage import unpack
        from .training import output

        run, (device, backend, _) = flags.run, flags.run.hardware()
        output.refuse_earlier_run(run)
        if flags.model is None:
            inputs, level = Inputs(run.directed, not run.no_features), None
            encoder = open_encoder(flags.encoder, run.seed, device, backend)
            viewer = Viewer(encoder, run.seed, run.directed)
        elif (flags.encoder, run.directed, run.no_features, run.seed) != ("v1", False, False, 0):
            raise InputError(
                "--model brings its own --encoder, --directed, --no-features and --seed"
            )
        else:
            stored = unpack(flags.model.expanduser() / output.MODEL, "transfer")
            model = Fitted.restore(*stored).to(device, backend)
            inputs, viewer, level = model.inputs, model.viewer, model.level
        dataset = flags.source.read(inputs.with_features, "none", inputs.schema)
        dataset = for_level(dataset, "graph") if level == "graph" else dataset
        folder, file = output.make_folder(run.out, dataset.name), io.BytesIO()
        vectors = embeddings(dataset, inputs, viewer).numpy()
        np.savez(
            file, format=output.FORMAT, id=np.array(dataset.row_ids.tolist()), embedding=vectors
        )
        output.write(folder, {output.EMBEDDINGS: file.getvalue()})


if __name__ == "__main__":
    main()
