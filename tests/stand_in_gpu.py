"""CPU tensors that claim to be on CUDA, so that the code for a GPU runs where there is none.

A tensor's storage is marked as being on the GPU, and every op checks its arguments as CUDA would.
The Triton launchers run, but in place of each launch the plain kernel computes the result.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from allin_fast.ops import backends, dispatch
from allin_kernels import gpu, plain
from allin_kernels.gpu import common, tuning
from allin_kernels.twins import twin_of, written_by

CUDA, _REAL = torch.device("cuda", 0), torch._C.TensorBase
# These return a number, or a shape that depends on values.
_WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "bincount", "equal", "_coalesce"}
_WAITING |= {"_unique2", "unique_consecutive", "_linalg_check_errors", "_to_sparse"}
_INDEXING = "index", "index_put", "index_put_", "_index_put_impl_"
_FROM_HOST = torch.tensor, torch.as_tensor, Tensor.new_tensor


def _storage(tensor):
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        if tensor.layout != torch.strided:
            tensor = tensor._values() if tensor.is_sparse else tensor.values()
        return tensor.untyped_storage()


def is_on_gpu(tensor):
    return getattr(_storage(tensor), "is_on_gpu", False)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _placed(tree, on_gpu):
    for tensor in _tensors(tree):
        _storage(tensor).is_on_gpu = on_gpu
    return tree


class StandInGpu:
    """`operations` lists each launch's name and bytes. `phase` names where no waiting may be."""

    def __init__(self, computes=True):
        """Unless it `computes`, the kernels leave their outputs unwritten."""
        self.computes = computes
        self.operations, self.phase, self.creates_on_gpu = [], None, False

    @contextmanager
    def never_waiting(self, phase):
        with mock.patch.object(self, "phase", phase):
            yield

    def wait(self, cause):
        assert self.phase is None, f"{cause} waits for the GPU inside {self.phase}"

    def record(self, name, tensors):
        sizes = (t._values().nbytes if t.is_sparse else t.nbytes for t in tensors)
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            self.operations.append((name, sum(sizes)))

    @contextmanager
    def active(self):
        functions, engine = _Functions(self), torch.autograd._engine_run_backward

        def backward(*arguments, **options):  # Python's part of the pass makes tensors too
            with functions:
                return engine(*arguments, **options)

        with ExitStack() as stack:
            for owner, name, value in [
                (torch.autograd, "_engine_run_backward", backward),
                (Tensor, "device", property(_device)),
                (Tensor, "is_cuda", property(is_on_gpu)),
                (Tensor, "is_cpu", property(lambda tensor: _device(tensor).type == "cpu")),
                (dispatch, "_dispatch_modes", lambda: 0),
                (backends, "_gpu_obstacle", lambda device: ""),
                (backends, "_site", _without_gpu(backends._site)),
                (tuning, "_chosen", lambda key, candidates, *_: next(iter(candidates))),
                (tuning, "_card", lambda device: "stand-in"),
                (common, "_architecture", lambda device: 90),
                (common, "INTERPRETED", False),
                (torch.accelerator, "current_accelerator", lambda check_available=False: None),
                *((torch.cuda, name, value) for name, value in self._runtime().items()),
                *(
                    (gpu, name, partial(self._kernel, name, getattr(gpu, name)))
                    for name in _KERNELS
                ),
            ]:
                stack.enter_context(mock.patch.object(owner, name, value, create=True))
            launcher = "triton.runtime.KernelInterface.__getitem__"
            stack.enter_context(mock.patch(launcher, lambda k, _: partial(self._launch, k)))
            with functions, _Operators(self):
                yield self

    def _runtime(self):
        generator = torch.zeros(16, dtype=torch.uint8)
        constants = {
            "is_available": True,
            "is_bf16_supported": True,
            "is_current_stream_capturing": False,
            "current_device": 0,
            "device_count": 1,
            "get_device_capability": (9, 0),
            "mem_get_info": (8e10, 8e10),
            "memory_reserved": 0,
            "memory_allocated": 0,
            "get_rng_state": generator,
            "current_stream": mock.Mock(device=CUDA),
            "Stream": mock.Mock(device=CUDA),
            "CUDAGraph": mock.Mock(),  # a capture computes, and a replay does nothing
            **dict.fromkeys(["device", "device_of", "stream"], nullcontext()),
            **dict.fromkeys(
                ["set_rng_state", "manual_seed", "manual_seed_all", "graph_pool_handle"]
            ),
        }
        runtime = {name: mock.Mock(return_value=value) for name, value in constants.items()}
        return runtime | {"graph": lambda *_: self.never_waiting("a capture")}

    def _launch(self, kernel, *arguments, **_):
        assert all(map(is_on_gpu, _tensors(arguments))), f"{kernel.fn.__name__} got a host tensor"
        self.record(kernel.fn.__name__, _tensors(arguments))

    def _kernel(self, name, launcher, *arguments):
        if not self.computes:
            return launcher(*arguments)
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            copies = tree_map_only(Tensor, lambda each: each.detach().clone(), arguments)
            with mock.patch.object(Tensor, "device", property(_REAL.device.__get__)):
                expected = twin_of(name, *copies)
        found = launcher(*arguments)
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            pairs = zip(written_by(name, arguments), written_by(name, copies), strict=True)
            for target, values in (*pairs, *zip(_tensors(found), _tensors(expected), strict=True)):
                target.data.copy_(values)
        return found


_KERNELS = [name for name in gpu.__all__ if name != "empty" and hasattr(plain, name)]
_KERNELS += ["finish"]


def _without_gpu(site):
    """The twins compute for the GPU's kernels here, so there is nothing to check."""
    return lambda backend, *rest: None if backend == "triton" else site(backend, *rest)


def _device(tensor):
    with torch._C.DisableTorchFunction():
        return CUDA if is_on_gpu(tensor) else _REAL.device.__get__(tensor)


class _Functions(TorchFunctionMode):
    """Sees where Python asks for a tensor, and makes it on the CPU."""

    def __init__(self, stand_in):
        super().__init__()
        self.stand_in = stand_in

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, stand_in = dict(options or {}), self.stand_in
        if function in (Tensor.to, Tensor.cpu, Tensor.cuda):
            return self._moved(function, arguments, options)
        on_gpu = any(map(is_on_gpu, _tensors((arguments, options))))
        if function in (Tensor.numpy, Tensor.__array__):
            assert not on_gpu, "numpy() of a tensor on the GPU"
        if function is Tensor.tolist and on_gpu:
            stand_in.wait("tolist")
        is_asked = options.get("device") is not None and function is not torch._C._nn._parse_to
        if is_asked and (on_gpu := torch.device(options["device"]).type == "cuda"):
            options["device"] = "cpu"
        if function in _FROM_HOST and on_gpu:
            stand_in.wait("a copy from the host")
        before, stand_in.creates_on_gpu = stand_in.creates_on_gpu, on_gpu
        try:
            result = function(*arguments, **options)
        finally:
            stand_in.creates_on_gpu = before
        return _placed(result, on_gpu) if is_asked or function in _FROM_HOST else result

    def _moved(self, function, arguments, options):
        tensor, *rest = arguments
        is_copy, layout = options.pop("copy", False), options.pop("memory_format", None)
        if function is not Tensor.to:
            device, dtype = CUDA if function is Tensor.cuda else torch.device("cpu"), None
        elif rest and isinstance(rest[0], Tensor):
            device, dtype = _device(rest[0]), rest[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*rest, **options)
        on_gpu = is_on_gpu(tensor) if device is None else device.type == "cuda"
        if crosses := on_gpu != is_on_gpu(tensor):
            self.stand_in.wait("a copy between the host and the GPU")
        layout = layout or torch.preserve_format
        return _placed(
            tensor.to(dtype=dtype, copy=is_copy or crosses, memory_format=layout), on_gpu
        )


class _Operators(TorchDispatchMode):
    """Sees every op, those of the backward pass too."""

    def __init__(self, stand_in):
        super().__init__()
        self.stand_in = stand_in

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        options, name, stand_in = options or {}, op.overloadpacket.__name__, self.stand_in
        with torch._C.DisableTorchFunction():
            inputs = _tensors((arguments, options))
            on_gpu = any(map(is_on_gpu, inputs)) if inputs else stand_in.creates_on_gpu
            if on_gpu:
                self._check(name, arguments, options, inputs)
            result = op(*arguments, **options)
            if on_gpu and name != "copy_":
                _placed(result, True)
            is_free = op.is_view or "empty" in name or name in ("_unsafe_view", "lift_fresh")
            if on_gpu and not is_free:
                is_filled = name.startswith("new_") or name.endswith("_like")
                read = (
                    [] if is_filled else _tensors(arguments[name in ("copy_", "fill_", "zero_") :])
                )
                stand_in.record(name, read + _tensors(result))
            return result

    def _check(self, name, arguments, options, inputs):
        is_mask = name in _INDEXING and any(i.dtype == torch.bool for i in _tensors(arguments[1]))
        is_counted = name == "repeat_interleave" and options.get("output_size") is None
        if name in _WAITING or is_mask or is_counted:
            self.stand_in.wait(name)
        if on_host := [tensor for tensor in inputs if not is_on_gpu(tensor) and tensor.dim()]:
            indices = _tensors(arguments[1]) if name in _INDEXING else []
            is_copied = name == "copy_" or all(any(t is i for i in indices) for t in on_host)
            assert is_copied, (
                f"{name} mixes devices: {[list(t.shape) for t in on_host]} on the host"
            )
            self.stand_in.wait("a copy between the host and the GPU")
