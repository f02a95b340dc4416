"""cuSPARSE's product with its descriptors, workspace and preprocessing kept, as torch's are not."""

import ctypes
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p
from pathlib import Path

import torch
from machine import best_seconds

_INT32, _ROW_MAJOR, _FLOAT32, _CSR_ALGORITHMS = 2, 2, 0, (4, 6, 12)  # from cusparse.h


def fastest_product(csr, h):
    """A function that gives csr @ h, by whichever algorithm is the fastest for it here."""
    csr @ h  # makes torch load the library
    loaded = Path("/proc/self/maps").read_text().split()
    library = ctypes.CDLL(next(path for path in loaded if "libcusparse.so" in path))

    def call(name, *arguments):
        if status := getattr(library, f"cusparse{name}")(*arguments):
            raise RuntimeError(f"cusparse{name} gave the status {status}")

    def create(name, *arguments):
        call(name, byref(created := c_void_p()), *arguments)
        return created

    def address(tensor):
        return c_void_p(tensor.data_ptr())

    def dense(matrix):
        sizes = map(c_int64, (*matrix.shape, matrix.stride(0)))
        return create("CreateDnMat", *sizes, address(matrix), _FLOAT32, _ROW_MAJOR)

    handle, out = create("Create"), torch.empty_like(h)

    def prepared(algorithm):
        tables = csr.crow_indices(), csr.col_indices(), csr.values()
        sizes = map(c_int64, (*csr.shape, len(tables[2])))
        matrix = create("CreateCsr", *sizes, *map(address, tables), _INT32, _INT32, 0, _FLOAT32)
        one, zero = byref(c_float(1)), byref(c_float(0))
        arguments = handle, 0, 0, one, matrix, dense(h), zero, dense(out), _FLOAT32, algorithm
        call("SpMM_bufferSize", *arguments, byref(size := c_size_t()))
        workspace = torch.empty(size.value + 1, dtype=torch.uint8, device=h.device)
        call("SpMM_preprocess", *arguments, address(workspace))

        def product():
            call("SpMM", *arguments, address(workspace))
            return out

        return product

    return min(map(prepared, _CSR_ALGORITHMS), key=best_seconds)
