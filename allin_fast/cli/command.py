"""What the commands share: parsing flags, printing scores, and ending without a traceback."""

import gc
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import tyro

from ..errors import InputError, is_out_of_memory

Flags = TypeVar("Flags")


def parse(name: str, defaults: Flags, arguments: list[str] | None) -> Flags:
    config = (tyro.conf.OmitArgPrefixes,)
    return tyro.cli(
        type(defaults), prog=f"allin-fast {name}", args=arguments, default=defaults, config=config
    )


@contextmanager
def running() -> Iterator[None]:
    """Wraps a whole command, from before torch is imported."""
    # torch's switch for huge pages on Linux, which make a fresh large tensor far cheaper.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if "OMP_WAIT_POLICY" not in os.environ:
        # OpenMP's idle threads spin for milliseconds, which starves another run on these cores.
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
        os.environ.setdefault("KMP_BLOCKTIME", "0")  # LLVM's and Intel's, as on macOS
    warnings.filterwarnings("ignore", ".*torch.jit.script")  # from importing PyG
    log, handler = logging.getLogger("allin_fast"), logging.StreamHandler(sys.stderr)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 10 * old)  # full collections take a tenth of the imports' time
    try:
        with _terminating_as_interrupt():
            yield
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        sys.exit(
            f"error: out of memory ({str(error).split('. ')[0] or 'on the host'}). Stop other "
            "programs on the device, or set ALLIN_MEMORY_GB below what it has, so that less is "
            "taken at a time."
        )
    finally:
        gc.set_threshold(young, middle, old)
        log.removeHandler(handler)


def show(metrics: dict[str, Any] | None) -> None:
    """The mean scores. Only the main rank has them."""
    if metrics is None:
        return
    for part in "valid", "test":
        if metrics[part] is None:
            continue
        line = f"{part} {metrics['metric']}: {metrics[part]:.4f}"
        if len(metrics["runs"]) > 1:
            line += f" +- {metrics[f'{part}_std']:.4f} over {len(metrics['runs'])} runs"
        if part == "test" and metrics["test_interval"]:
            line += " (95% interval {:.4f} to {:.4f})".format(*metrics["test_interval"])
        for name in "rocauc", "ap":
            if (area := metrics.get(name, {}).get(part)) is not None:
                line += f"; {name}: {area:.4f}"
        print(line)
    if ranking := metrics.get("ranking"):
        rows = {metrics["metric"] + " on pairs": metrics["baselines"] | {"model": metrics["test"]}}
        rows |= {f"{name} on all candidates": scores for name, scores in ranking.items()}
        widths = {who: len(who) + 3 for who in ranking["mrr"]}
        print(
            f"{'test':28}" + "".join(f"{who.replace('_', ' '):>{n}}" for who, n in widths.items())
        )
        for name, scores in rows.items():
            cells = (
                f"{scores[who]:{n}.4f}" if who in scores else " " * n for who, n in widths.items()
            )
            print(f"{name:28}{''.join(cells)}".rstrip())
    if metrics["verdict"]:
        print(metrics["verdict"])


@contextmanager
def _terminating_as_interrupt() -> Iterator[None]:
    """So that SIGTERM writes a checkpoint, as Ctrl-C does. Only the main thread gets signals."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
