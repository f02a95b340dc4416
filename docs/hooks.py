"""For MkDocs: the first page, the commands' flags, links that leave docs/, and the search index."""

import html
import json
import logging
import re
from contextlib import redirect_stdout, suppress
from importlib import import_module
from io import StringIO
from pathlib import Path

from mkdocs.structure.files import File

from allin_fast.__main__ import COMMANDS

DOCS = Path(__file__).parent
log = logging.getLogger("mkdocs.hooks")


def on_config(config):
    """Headings get the anchors that GitHub gives them, so that a link works in both places."""
    config.mdx_configs["toc"] = {
        "slugify": lambda title, _: re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
    }


def on_files(files, config):
    readme = (DOCS.parent / "README.md").read_text(encoding="utf-8")
    index = re.sub(r"\]\((?!https?:|#)", "](../", readme).replace("](../docs/", "](")
    flags = [f"## {name}\n\n```text\n{_help(name)}```\n" for name in COMMANDS]
    files.append(File.generated(config, "index.md", content=index))
    files.append(File.generated(config, "flags.md", content="\n".join(["# Commands\n", *flags])))
    return files


def on_page_markdown(markdown, page, **_):
    """The site holds no source files, so a link to one becomes its path in the repository."""

    def as_path(link):
        target = (DOCS / page.file.src_uri).parent / link[2].partition("#")[0]
        if (target := target.resolve()).is_relative_to(DOCS.resolve()):
            return link[0]
        if not target.exists():
            log.warning("%s links to %s, which does not exist", page.file.src_uri, link[2])
        return f"{link[1]} (`{target.relative_to(DOCS.resolve().parent)}`)"

    return re.sub(r"\[([^\]]*)\]\((\.\./[^)]*)\)", as_path, markdown)


def on_post_build(config):
    """Turn the search plugin's index into a script, which a page on disk is allowed to load."""
    folder = Path(config.site_dir) / "search"
    entries = json.loads((folder / "search_index.json").read_text(encoding="utf-8"))["docs"]
    # A page has an entry for its whole text, followed by one for each of its sections.
    sections = []
    for entry in entries:
        if "#" not in entry["location"]:
            page_title = entry["title"]
            continue
        title = page_title if entry["title"] == page_title else f"{page_title}: {entry['title']}"
        text = " ".join(html.unescape(entry["text"]).split())
        sections.append({**entry, "title": html.unescape(title), "text": text})
    script = f"const SECTIONS = {json.dumps(sections)};\n"
    (folder / "sections.js").write_text(script, encoding="utf-8")


def _help(name):
    with redirect_stdout(StringIO()) as text, suppress(SystemExit):
        import_module(f"allin_fast.{name}").main(["--help"])
    return text.getvalue()
