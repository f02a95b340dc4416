"""Starting several ranks on this machine's loopback. As a script, one rank's steps."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import torch
from problems import OF_GRAPHS, VARIANTS, one_step

from allin_fast.core import memmap
from allin_fast.distributed import halo
from allin_fast.distributed.launch import launched
from allin_fast.nn.chunked import stack

STEPS = [*VARIANTS, *OF_GRAPHS]
_ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def torchrun(count, *words):
    meeting = "--master-addr", "127.0.0.1", "--master-port", free_port()
    launcher = sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"
    done = subprocess.run(
        [*launcher, *meeting, *map(str, words)],
        env=os.environ | _ON_LOOPBACK,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    return done


@contextmanager
def machines(folder, commands, **variables):
    """A rank for each command, as if on machines of their own: no launcher stops the survivors."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), **_ON_LOOPBACK, **variables}
    shared |= {"WORLD_SIZE": str(len(commands)), "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    started = []
    try:
        for rank, words in enumerate(commands):
            with (folder / f"{rank}.log").open("w") as log:
                own = os.environ | shared | {"RANK": str(rank)}
                words = [sys.executable, *map(str, words)]
                started.append(subprocess.Popen(words, env=own, stdout=log, stderr=log))
        yield started
    finally:
        for process in started:
            process.kill()
            process.wait()


if __name__ == "__main__":
    path, device = sys.argv[1:]
    memmap.BLOCK_ELEMENTS, stack.CHUNK_FLOATS = 2000, {"cpu": 3000, "cuda": 3000}
    halo._BUFFER_FLOATS = 0
    with launched(device) as ranks:
        steps = {name: one_step(name, name in VARIANTS, ranks, device=device) for name in STEPS}
        if ranks.is_main:
            torch.save(steps, path)
