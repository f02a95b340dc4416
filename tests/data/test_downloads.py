"""Downloads, from a server on loopback that can fail as real ones do."""

import shutil
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import Mock
from urllib.parse import urlsplit

import pytest
import torch
from folders import files_under, write_molecules, write_ogb_nodes, write_tu
from torch_geometric import datasets

from allin_fast.data.readers import download, ogb, pyg
from allin_fast.data.readers.catalogue import read_dataset
from allin_fast.errors import InputError


@pytest.fixture(autouse=True)
def http(tmp_path_factory, monkeypatch):
    """The loaders point here. Each of `faults` spoils one request, and `paths` logs them all."""
    state = SimpleNamespace(folder=tmp_path_factory.mktemp("served"), faults=[], paths=[])
    ended = threading.Event()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            state.paths.append(self.path)
            self.path = urlsplit(self.path).path  # a proxy is sent the whole URL
            self.fault = state.faults.pop() if state.faults else None
            self.send_error(503) if self.fault == "busy" else super().do_GET()

        def copyfile(self, source, target):
            content = source.read()
            target.write(content[: len(content) * 9 // 10] if self.fault else content)
            if self.fault == "stall":
                ended.wait(30)

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=state.folder))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    state.url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setattr(datasets.TUDataset, "url", state.url)
    for entry in ogb.catalogue().values():
        monkeypatch.setitem(entry, "url", f"{state.url}/{entry['download_name']}.zip")
    yield state
    ended.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def server(http):
    return http.folder


@pytest.fixture
def archives(server):
    write_ogb_nodes(server / "arxiv")
    write_molecules(server / "hiv", 1)
    write_tu(server / "MUTAG", "MUTAG")
    for name in "arxiv", "hiv", "MUTAG":
        shutil.make_archive(server / name, "zip", server, name)


def test_ogb_download_and_a_truncated_archive(tmp_path, server):
    written = write_ogb_nodes(server / "arxiv")
    shutil.make_archive(server / "arxiv", "zip", server, "arxiv")
    whole = (server / "arxiv.zip").read_bytes()
    (server / "arxiv.zip").write_bytes(whole[:500])
    with pytest.raises(InputError, match="could not download"):
        read_dataset("ogbn-arxiv", tmp_path, True)
    assert not list(tmp_path.iterdir())
    (server / "arxiv.zip").write_bytes(whole)
    assert torch.equal(read_dataset("ogbn-arxiv", tmp_path, True).labels.y, written.y)
    assert [path.name for path in tmp_path.iterdir()] == ["ogbn_arxiv"]


def test_pyg_download_and_damage(tmp_path, server):
    with pytest.raises(InputError, match="could not download"):
        read_dataset("mutag", tmp_path, True)
    write_tu(server / "MUTAG", "MUTAG")
    shutil.make_archive(server / "MUTAG", "zip", server, "MUTAG")
    assert len(read_dataset("mutag", tmp_path, True).labels.y) == 60
    (tmp_path / "MUTAG/raw/MUTAG_A.txt").write_text("1, 2\n2,")
    with pytest.raises(InputError, match="truncated or damaged"):
        read_dataset("mutag", tmp_path, True)
    (tmp_path / "MUTAG/raw/MUTAG_A.txt").unlink()
    before = files_under(tmp_path)
    with pytest.raises(InputError, match=r"MUTAG_A\.txt is missing"):
        read_dataset("mutag", tmp_path, True)
    assert files_under(tmp_path) == before


@pytest.mark.parametrize("name", ["ogbn-arxiv", "mutag"])
@pytest.mark.parametrize("fault", ["busy", "drop", "stall"])
def test_a_passing_fault_is_retried(tmp_path, http, archives, monkeypatch, name, fault):
    if fault == "stall":
        monkeypatch.setattr(download, "_TIMEOUT_SECONDS", 0.5)
    http.faults = [fault]
    assert read_dataset(name, tmp_path, True).graph.nodes.x is not None and len(http.paths) >= 2


def test_a_lasting_fault_says_what_to_do_and_that_works(tmp_path, http, archives):
    http.faults = ["busy"] * 9
    with pytest.raises(InputError, match=f"503.*unzip that file into {tmp_path}"):
        read_dataset("ogbn-arxiv", tmp_path, True)
    shutil.unpack_archive(http.folder / "arxiv.zip", tmp_path)
    assert read_dataset("ogbn-arxiv", tmp_path, True).graph.num_nodes == 200
    assert len(http.paths) == 5


@pytest.mark.parametrize("free", [100, 10**6], ids=["for the archive", "for its contents"])
def test_a_small_disk_is_refused(tmp_path, http, monkeypatch, free):
    with zipfile.ZipFile(http.folder / "arxiv.zip", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("arxiv/raw/edge.csv.gz", bytes(2 * 10**6))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    with pytest.raises(InputError, match="MB free"):
        read_dataset("ogbn-arxiv", tmp_path, True)
    assert len(http.paths) == 1 and not list(tmp_path.iterdir())


def test_a_corrupt_deflate_stream_is_named(tmp_path, server):
    with zipfile.ZipFile(path := server / "arxiv.zip", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("arxiv/a", bytes(range(256)) * 50)
    path.write_bytes(path.read_bytes()[:37] + b"\xff" * 8 + path.read_bytes()[45:])
    with pytest.raises(InputError, match="decompressing"):
        read_dataset("ogbn-arxiv", tmp_path, True)


def test_an_empty_or_foreign_folder_is_passed_over_and_kept(tmp_path, archives):
    for folder in "ogbn_arxiv/raw", "hiv/raw":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "hiv/raw/HIV.csv").write_text("smiles")
    assert [read_dataset(n, tmp_path, True).rows for n in ("ogbn-arxiv", "ogbg-molhiv")] == [
        200,
        60,
    ]
    assert (tmp_path / "hiv/raw/HIV.csv").exists() and (tmp_path / "ogbn_arxiv/raw").is_dir()


def test_a_proxy_is_honoured(tmp_path, http, archives, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("NO_PROXY", "")
    monkeypatch.setenv("http_proxy", http.url)
    assert read_dataset("mutag", tmp_path, True).rows == 60
    assert http.paths == [f"{http.url}/MUTAG.zip"]


@pytest.mark.parametrize("name", [n for n, s in pyg.SOURCES.items() if s.loader != "TUDataset"])
def test_we_ask_for_the_files_that_pyg_would(tmp_path, monkeypatch, name):
    """Both ways of fetching are replaced by a list, so nothing is requested."""
    loader, theirs = pyg.SOURCES[name].loader, []
    module = import_module(getattr(datasets, loader).__module__)
    for helper in "download_url", "extract_zip", "fs", "os":
        monkeypatch.setattr(module, helper, Mock(), raising=False)

    def compare(_, dataset):
        getattr(datasets, loader).download(dataset)
        calls = module.download_url.call_args_list + module.fs.cp.call_args_list
        theirs.extend(call.args[0] for call in calls)
        assert pyg._urls(loader, dataset) == theirs
        raise InputError("compared")

    monkeypatch.setattr(pyg, "_download_if_absent", compare)
    with pytest.raises(InputError, match="compared"):
        read_dataset(name, tmp_path, True)
