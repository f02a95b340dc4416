// The manual's search. MkDocs' usual one needs a web worker and a request for its index, and
// browsers forbid both on a page that is opened from disk. It also reads the dashes of a flag as
// query syntax. This one loads the index as a script, which hooks.py writes, and matches plain text.

const EXCERPT_BEFORE = 60;
const EXCERPT_LENGTH = 240;
const TITLE_WEIGHT = 10;

// The sections that contain every word of the query, with the best match first.
function search(sections, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const count = (text, word) => text.toLowerCase().split(word).length - 1;
  const results = [];
  for (const section of sections) {
    const hits = words.map(
      (word) => TITLE_WEIGHT * count(section.title, word) + count(section.text, word),
    );
    if (words.length && hits.every(Boolean)) {
      const score = hits.reduce((sum, each) => sum + Math.log1p(each), 0);
      results.push({ ...section, score, excerpt: excerpt(section.text, words[0]) });
    }
  }
  return results.sort((a, b) => b.score - a.score);
}

function excerpt(text, word) {
  const start = Math.max(0, text.toLowerCase().indexOf(word) - EXCERPT_BEFORE);
  const end = start + EXCERPT_LENGTH;
  return (start ? "…" : "") + text.slice(start, end) + (end < text.length ? "…" : "");
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function startSearchPage(input, output) {
  function show() {
    const articles = search(SECTIONS, input.value).map((result) => {
      const link = element("a", { href: result.location }, result.title);
      return element("article", {}, element("h3", {}, link), element("p", {}, result.excerpt));
    });
    output.replaceChildren(...(articles.length ? articles : [output.dataset.noResultsText]));
  }

  function onload() {
    input.addEventListener("input", show);
    show();
  }

  input.value = new URLSearchParams(location.search).get("q") ?? "";
  document.head.append(element("script", { src: "search/sections.js", onload }));
}

if (globalThis.document?.getElementById("mkdocs-search-results")) {
  startSearchPage(
    document.getElementById("mkdocs-search-query"),
    document.getElementById("mkdocs-search-results"),
  );
}
