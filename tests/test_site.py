"""The built manual works in a browser, also when it is opened from disk."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[1]
NAVIGATION = yaml.safe_load((ROOT / "mkdocs.yml").read_text("utf-8"))["nav"]
GUIDES = next(part["Guides"] for part in NAVIGATION if isinstance(part, dict) and "Guides" in part)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder
    subprocess.run(command, cwd=ROOT, check=True)
    return folder


def test_the_examples_in_the_reference_are_code(site):
    page = (site / "reference.html").read_text("utf-8")
    prose = re.sub(r"<pre\b.*?</pre>", "", page, flags=re.S)
    assert "&gt;&gt;&gt;" in page
    assert "&gt;&gt;&gt;" not in prose
    assert "<blockquote>" not in prose  # which is what Markdown makes of a prompt


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_links_to_the_reference(site, guide):
    page = (site / guide).with_suffix(".html").read_text("utf-8")
    text = page[page.index('role="main"') : page.index("<footer>")]  # without the menus
    assert re.search(r'href="reference\.html#allin_fast\.', text)


def test_table_cells_wrap(site):
    rule = r"\.rst-content table\.docutils td[^{]*\{\s*white-space: normal;"
    assert re.search(rule, (site / "style.css").read_text("utf-8"))
    for page in "index.html", "tutorials/transfer.html":
        sheets = re.findall(r'<link[^>]*href="([^"]*\.css)"', (site / page).read_text("utf-8"))
        assert Path(sheets[-1]).name == "style.css"  # the last one overrides the theme


def test_the_pages_load_only_what_a_page_on_disk_may_load(site):
    for page in set(site.rglob("*.html")) - {site / "404.html"}:  # only a server shows that one
        for source in re.findall(r'<(?:script|img)[^>]* src="([^"]*)"', page.read_text("utf-8")):
            assert (page.parent / source).is_file()
    assert 'src="./search.js"' in (site / "search.html").read_text("utf-8")
    for script in site / "search.js", *(site / "search").glob("*.js"):
        assert not re.search(r"new Worker|XMLHttpRequest|fetch\(", script.read_text("utf-8"))


def test_the_search_index_holds_the_flags_and_leads_to_real_headings(site):
    script = (site / "search/sections.js").read_text("utf-8")
    sections = json.loads(script.removeprefix("const SECTIONS = ").removesuffix(";\n"))
    found = {each["location"] for each in sections if "--resume" in each["text"]}
    assert {"flags.html#train", "training.html#stopping-and-resuming"} <= found
    for each in sections:
        page, anchor = each["location"].split("#")
        assert f'id="{anchor}"' in (site / page).read_text("utf-8")


@pytest.mark.skipif(not shutil.which("node"), reason="running the search needs Node.js")
@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("--resume", "training.html#stopping-and-resuming"),
        ("  WHITENING cholesky ", "method.html#whitening"),
        ("from_gcn", "reference.html#allin_fast.FusedCovarianceConv.from_gcn"),
        ("title:(*^ \\", None),
        ("", None),
    ],
)
def test_a_search_finds_its_section(site, query, expected):
    program = "".join(
        (site / name).read_text("utf-8") for name in ("search/sections.js", "search.js")
    )
    program += f"console.log(JSON.stringify(search(SECTIONS, {json.dumps(query)})));"
    printed = subprocess.check_output(["node"], input=program.encode(), timeout=60)
    locations = [result["location"] for result in json.loads(printed)]
    assert expected in locations if expected else not locations
