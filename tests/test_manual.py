"""The code in the README and in the tutorials runs as it is written."""

import io
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import urllib3
import uvicorn

ROOT = Path(__file__).parents[1]
PAGES = "tutorials/transfer", "tutorials/train", "tutorials/layer", "python", "explain"
PAGES += ("tutorials/forecast",)
pytestmark = pytest.mark.slow


def blocks(page):
    """Each one's language and text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    assert blocks(f"docs/{page}.md")
    for language, text in blocks(f"docs/{page}.md"):
        if language == "python":
            exec(text, names)
            continue
        for line in text.replace("\\\n", "").splitlines():
            program, command, *flags = shlex.split(line)
            assert (language, program) == ("sh", "allin-fast")
            import_module(f"allin_fast.{command}").main(flags)


def test_the_service_answers_on_loopback(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    fit, service, body = (text for _, text in blocks("docs/tutorials/serve.md"))
    exec(fit, {})
    exec(service, names := {})
    server = uvicorn.Server(uvicorn.Config(names["app"], log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        pool.submit(server.run, [listener])

        def post(request):
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/predict"
            return urllib3.request("POST", url, json=request, timeout=120)

        try:
            found = post(json.loads(body))
            lonely = post(json.loads(body) | {"payments": []})
            wrong = post(json.loads(body.replace("102", "7777")))
        finally:
            server.should_exit = True
    new = tuple(map(pd.DataFrame, json.loads(body).values()))
    assert found.json() == names["served"].predict_table(new).to_dict("records")
    assert [row["id"] for row in lonely.json()] == [9001]
    assert wrong.status == 422 and "7777" in wrong.json()["detail"]


def test_the_readme_runs_from_a_wheel(tmp_path):
    """pip is told to fetch nothing, and to install beside the copy of the sources."""
    clone, site = tmp_path / "clone", tmp_path / "site"
    left_out = shutil.ignore_patterns(".*", "build", "dataset", "runs", "tests", "*.egg-info")
    shutil.copytree(ROOT, clone, ignore=left_out)
    programs = os.pathsep.join(
        [str(site / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    )
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0"}
    paths = {"PATH": programs, "PIP_TARGET": str(site), "PYTHONPATH": str(site)}

    def run(*command):  # -P keeps the clone's own sources off Python's path
        subprocess.run(command, cwd=clone, env=os.environ | offline | paths, check=True)

    found = {language: [] for language in ("sh", "python", "text")}
    for language, text in blocks("README.md"):
        found[language].append(text)
    run("sh", "-ec", "".join(found["sh"]))
    is_installed = f"import allin_fast\nassert allin_fast.__file__.startswith({str(site)!r})\n"
    run(sys.executable, "-P", "-c", is_installed + "".join(found["python"]))
    run("make", "--dry-run", *re.findall(r"`make (\w+)`", (ROOT / "README.md").read_text("utf-8")))

    inputs, output = found["text"]
    lines = "".join(each.read_text() for each in (clone / "examples").glob("*.csv")).split()
    assert set(inputs.split()) <= set(lines)
    shown = pd.read_csv(io.StringIO(output))
    written = pd.read_csv(clone / "run/predictions.csv")[: len(shown)]
    pd.testing.assert_frame_equal(shown, written, check_dtype=False, atol=0.1)


def test_the_version_is_the_changelogs_first():
    root = Path(__file__).parents[1]
    version = tomllib.loads((root / "pyproject.toml").read_text())["project"]["version"]
    assert re.search(r"(?m)^## (.*)", (root / "CHANGELOG.md").read_text())[1] == version
