"""The accuracy of `transfer` on public datasets, and with their validation labels withheld.

python bench/transfer_accuracy.py ROOT
"""

from pathlib import Path

import numpy as np
import tyro

from allin_fast.adaptation.fitting import Fitter
from allin_fast.data.preprocessing import Preprocessor
from allin_fast.data.readers.catalogue import read_dataset
from allin_fast.data.splits import splits_of_run

NODES = "Cora", "CiteSeer", "chameleon", "Actor", "texas"


def scores(dataset, run):
    fitter, found = Fitter(dataset, Preprocessor(False), None, run, False), []
    for split in splits_of_run(dataset, run, run, None):
        both = split, split._replace(valid=split.valid[:0])
        found.append([fitter.fit(each)[1].score(dataset.labels, split.test) for each in both])
    return 100 * np.mean(found, 0)


def main(
    root: Path,
    /,
    datasets: tuple[str, ...] = (*NODES, "MUTAG", "PROTEINS", "IMDB-BINARY", "ogbg-molbace"),
):
    for name in datasets:
        dataset = read_dataset(name, root, True)
        runs = [scores(dataset, run) for run in range(max(5, len(dataset.labels.splits)))]
        (mean, withheld), deviation = np.mean(runs, 0), np.std(runs, 0)[0]
        print(f"| {name} | {mean:.1f} ± {deviation:.1f} | {withheld:.1f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
