"""`allin-fast NAME`, which is `python -m allin_fast.NAME`."""

import argparse
import sys
from importlib import import_module

COMMANDS = {
    "train": "train on a public dataset or on your own graph",
    "transfer": "fit heads on the pre-trained encoder",
    "predict": "apply a saved model",
    "explain": "say why a saved model predicts what it does",
    "embed": "write the encoder's output for each node or graph",
    "pretrain": "train an encoder on many datasets",
    "demo": "train on a built-in synthetic graph",
    "doctor": "check and time the kernels on this machine",
}


def main() -> None:
    parser = argparse.ArgumentParser("allin-fast", description="ALL-IN graph models.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(sys.argv[1:2]).command
    import_module(f"allin_fast.{command}").main(sys.argv[2:])


if __name__ == "__main__":
    main()
