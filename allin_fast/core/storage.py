"""One safetensors file with a JSON header, a version and a checksum. See docs/formats.md."""

import hashlib
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save, save_file
from torch import Tensor

from ..errors import InputError
from ..migrations import files

Tensors = dict[str, Tensor]
Stored = tuple[dict[str, Any], Tensors]  # a header of JSON's types, and tensors named by group


def stored(kind: str, header: dict[str, Any], groups: dict[str, Tensors]) -> Stored:
    tensors = {
        f"{group}.{name}": value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for group, members in groups.items()
        for name, value in members.items()
    }
    return {"format": files.FORMATS[kind], "kind": kind, **header}, tensors


def pack(header: dict[str, Any], tensors: Tensors) -> bytes:
    return save(tensors, _metadata(header, tensors))


def write(kind: str, header: dict[str, Any], tensors: Tensors, file: BinaryIO) -> None:
    """What `pack` would give, to a named file, with no copy of the tensors in memory."""
    header, tensors, seen = stored(kind, header, {})[0], dict(tensors), set()
    for name, value in tensors.items():
        value = value.detach().cpu().contiguous()
        memory = value.untyped_storage().data_ptr()  # safetensors lets no two share theirs
        tensors[name] = value.clone() if memory in seen else value
        seen.add(memory)
    with TemporaryDirectory(dir=Path(file.name).parent) as folder:  # it writes only to a path
        try:
            save_file(tensors, path := Path(folder, kind), _metadata(header, tensors))
        except SafetensorError as error:
            raise OSError(str(error)) from error
        with path.open("rb") as written:
            shutil.copyfileobj(written, file)


def _metadata(header: dict[str, Any], tensors: Tensors) -> dict[str, str]:
    return {"allin_fast": json.dumps(header | {"sha256": _digest(header, tensors)})}


def unpack(path: Path, *kinds: str) -> Stored:
    """In today's format, whichever release wrote it."""
    return _opened(path, kinds, True)


def mapped(path: Path, kind: str) -> Stored:
    """As `unpack`, but a tensor is read only where it is used. So the checksum is not tested."""
    return _opened(path, (kind,), False)


def _opened(path: Path, kinds: tuple[str, ...], is_read: bool) -> Stored:
    if not path.is_file():
        raise InputError(f"{path} is missing")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["allin_fast"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            tensors = {n: each.clone() if is_read else each for n, each in tensors.items()}
        is_newer = files.is_newer(header)
    except (OSError, SafetensorError, KeyError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not a model of allin_fast: {error}") from error
    if is_newer:
        raise InputError(f"{path} has format {header['format']}, which needs a newer allin_fast")
    checksum = header.pop("sha256", None)
    if is_read and checksum != _digest(header, tensors):
        raise InputError(f"{path} is damaged: its contents do not match their checksum")
    if header["kind"] not in kinds:
        raise InputError(f"{path} is from `{header['kind']}`, and this needs one from `{kinds[0]}`")
    files.upgrade(header, tensors)
    return header, tensors


def prefixed(name: str, tensors: Tensors) -> Tensors:
    return {f"{name}.{key}": value for key, value in tensors.items()}


def section(tensors: Tensors, name: str) -> Tensors:
    prefix = f"{name}."
    return {k.removeprefix(prefix): value for k, value in tensors.items() if k.startswith(prefix)}


def _digest(header: dict[str, Any], tensors: Tensors) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(f"{name}{list(tensors[name].shape)}".encode())
        if files.checksum_has_types(header):
            digest.update(str(tensors[name].dtype).encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
