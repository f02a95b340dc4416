"""The `doctor` command."""

import sys
from dataclasses import dataclass

from .command import parse, running


@dataclass(frozen=True)
class _Flags:
    """Check every kernel here, and say what to install. Exits with 1 if a kernel is faulty."""

    device: str | None = None
    """The device to check, such as cpu or cuda:1. By default the GPU, if there is one."""
    benchmark: bool = False
    """Also time a training step beside plain PyTorch and PyG's GCN, in about a minute."""


def main(arguments: list[str] | None = None) -> None:
    with running():
        flags = parse("doctor", _Flags(), arguments)
        from ..api.runs import in_precision
        from ..diagnosis import machine
        from ..pipeline.hardware import Hardware
        from ..pipeline.options import RunOptions

        hardware, faulty = Hardware.of(flags.device), []
        print(*machine.described(hardware), "kernels, beside their plain twins:", sep="\n")
        for verdict in machine.checked(hardware):
            print(verdict, flush=True)
            faulty += [verdict] * bool(verdict.fault)
        print("\n".join(machine.advice(hardware, faulty)) or "There is nothing to install.")
        if flags.benchmark:
            from ..diagnosis.timing import table

            with in_precision(RunOptions()):
                print("", *table(hardware.device), sep="\n")
        if faulty:
            sys.exit(1)
