// Time for each line, with its source where the bundle has it.

function listing({ name, file, traced, lines }) {
  const [total, most] = [d3.sum(lines, (line) => line.ms), d3.max(lines, (line) => line.ms)];
  const rows = lines.map((line) => {
    const heat = element("i.heat");
    heat.style.width = share(line.ms, most) || "0";
    return element(
      "tr",
      element("td.figure.dim", String(line.line)),
      element("td.figure", traced ? line.hits > 0 && quantity(line.hits) : duration(line.wall_ms)),
      element("td.figure", line.ms > 0 && duration(line.ms)),
      element("td.figure", line.ms > 0 && share(line.ms, total)),
      element("td.gauge", heat),
      element("td.code", line.text),
    );
  });
  const figures = ["line", ...(traced ? ["hits", "time"] : ["wall", "running"]), "share"].map((text) => element("th.figure", text));
  const head = element("tr", figures, element("th"), element("th.name", traced && "source"));
  const basis = traced
    ? "Traced. A line's time includes what it called."
    : "Sampled, and only the hottest lines. A line's time leaves out the Python functions that it called. " +
      "For source text and hits, capture with the profile `lines`.";
  return card(name, note(file), element("div.scroll", element("table", element("thead", head), element("tbody", rows))), note(basis));
}

function sourceView({ source }) {
  const shown = element("div");
  const labels = source.map(({ name, lines }) => [element("span", name), element("span.dim", duration(d3.sum(lines, (line) => line.ms)))]);
  const list = choices("Function", labels, (place) => shown.replaceChildren(listing(source[place])));
  return element("div.source", list, shown);
}
