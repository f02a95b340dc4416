#!/bin/sh
# Python for aarch64 under qemu, from the folder that `make arm` fills. It names itself as the
# executable, so that the processes that a test starts are emulated too.
exec qemu-aarch64-static -cpu neoverse-n1 -L "$ARM/root" -0 "$0" \
    -E PYTHONHOME="$ARM/root/usr" -E PYTHONPATH="$PWD:$PWD/kernels:$ARM/packages" \
    -E NUMBA_CACHE_DIR="$ARM/numba" "$ARM/root/usr/bin/python3.11" "$@"
