"""report.html: what it says, and how a real browser lays it out."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from allin_fast import Tables, Trainer, Transfer
from allin_fast.pipeline.report import _confusion
from allin_fast.pipeline.wording import Measure

EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = {"nodes": EXAMPLES / "customers.csv", "edges": EXAMPLES / "payments.csv"}
SHOP = {"database": EXAMPLES / "shop/database", "questions": EXAMPLES / "shop/questions.csv"}
# Each run, and what its page must say.
RUNS = {
    "classes": (
        Transfer(),
        Tables(**FILES, label="plan"),
        r"Predicting “plan” for each node in customers.csv.*accuracy is \d+\.\d%.*closes \d+%"
        r".*Predicted: \w+, with a chance of \d+%.*True: \w+.*age = \d+ \([-+]",
    ),
    "values": (
        Trainer(epochs=12, runs=2),
        Tables(**FILES, label="spend"),
        r"Over all 2 runs.*typical size of an error.*True: \d.*marks epoch \d+",
    ),
    "links": (
        Transfer(task="link"),
        Tables(edges=FILES["edges"]),
        r"missing links in payments.csv.*recall at 10 is"
        r".*best obvious rule, suggesting.*For \d+.*chance",
    ),
    "database": (
        Transfer(),
        Tables(**SHOP, label="leaves", time="date", horizon="30d"),
        r"“leaves” for customers.*learned from 2024-01-31 to.*tested on 2025.*customers → orders",
    ),
}
MEASURING = """<iframe style="width: {width}px; height: 800px; border: 0" srcdoc="{page}"
onload="const page = this.contentDocument, out = e => e.getBoundingClientRect().right > {width} + 1;
document.title = JSON.stringify([page.documentElement.scrollWidth, page.body.innerText,
[...page.querySelectorAll('h1, p, li, article, th, td, svg')]
.filter(e => !e.closest('.wide') && out(e)).length])">
</iframe>"""


@pytest.fixture(scope="module", params=RUNS)
def page(request):
    estimator, data, expected = RUNS[request.param]
    return estimator.fit(data).report().html, expected


@pytest.mark.slow
def test_it_says_what_was_predicted_and_how_well(page):
    text = " ".join(html.unescape(re.sub("<[^>]+>", "", page[0].partition("</style>")[2])).split())
    assert re.search(page[1], text), text
    assert ("Confusion matrix" in text) == ("with a chance of" in text)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("width", [390, 1280])
def test_nothing_is_off_the_screen_in_a_browser(page, width, tmp_path):
    outer = MEASURING.format(width=width, page=html.escape(page[0]))
    (tmp_path / "outer.html").write_text(f"<meta charset=utf-8><title></title>{outer}", "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [
        "chromium",
        *(f"--{each}" for each in flags.split()),
        f"--user-data-dir={tmp_path}/p",
    ]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", (tmp_path / "outer.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    wide, text, outside = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))
    assert wide <= width and outside == 0 and re.search(page[1], " ".join(text.split()))


def test_only_hits_lie_on_the_diagonal():
    random = np.random.RandomState(0)
    truth = random.randint(300, size=2000)
    guessed = np.where(random.rand(2000) < 0.7, truth, random.randint(300, size=2000))
    matrix = _confusion(truth, guessed)
    assert np.trace(matrix) == (truth == guessed).sum() and matrix.to_numpy().sum() == 2000
    assert (
        _confusion(truth % 3, guessed % 3).to_numpy().tolist()
        == pd.crosstab(truth % 3, guessed % 3).to_numpy().tolist()
    )


@pytest.mark.parametrize(
    ("metric", "ours", "said"),
    [
        ("acc", 0.9, "closes 75% of the gap"),
        ("mae", 0.1, "errors are 50% smaller"),
        ("f1", 0.5, "no better"),
    ],
)
def test_the_comparison_is_with_the_best_rule(metric, ours, said):
    assert said in Measure.of(metric).compared(ours, {"one": 0.6, "another": 0.2, "none": None})
