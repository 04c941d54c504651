// The table of runs, and all that is known of the one that is picked.

const SPREAD = { width: 260, height: 20 };

/** A histogram on a logarithmic scale that all names share. Heights are square roots, so that one outlier shows. */
function spread(histogram, x, binsPerDecade) {
  const svg = d3.create("svg").attr("class", "spread").attr("width", SPREAD.width).attr("height", SPREAD.height);
  const height = d3.scaleSqrt([0, d3.max(histogram, ([, count]) => count)], [2, SPREAD.height]);
  const edge = (bin) => duration(10 ** (bin / binsPerDecade) / 1e6);
  svg
    .attr("role", "img")
    .attr("aria-label", "Histogram of wall time")
    .selectAll("rect")
    .data(histogram)
    .join("rect")
    .attr("x", ([bin]) => x(bin))
    .attr("width", Math.max(1, x(1) - x(0) - 1))
    .attr("y", ([, count]) => SPREAD.height - height(count))
    .attr("height", ([, count]) => height(count))
    .append("title")
    .text(([bin, count]) => `${quantity(count)} from ${edge(bin)} to ${edge(bin + 1)}`);
  return svg.node();
}

function spreadScale(x, binsPerDecade) {
  const svg = d3.create("svg").attr("width", SPREAD.width).attr("height", 14).attr("role", "img").attr("aria-label", "spread");
  const decades = d3.range(...x.domain(), binsPerDecade);
  svg
    .selectAll("text")
    .data(decades.filter((_, place) => place % Math.ceil(decades.length / 5) === 0))
    .join("text")
    .attr("x", x)
    .attr("y", 11)
    .text((bin) => duration(10 ** (bin / binsPerDecade) / 1e6).replace(/\.0+/, ""));
  return svg.node();
}

function breakdownBars({ breakdown, typical }, states) {
  const longest = d3.max([breakdown, typical ?? {}], (parts) => d3.sum(Object.values(parts))) || 1;
  const present = Object.keys(states).filter((state) => breakdown[`${state}_ms`] || typical?.[`${state}_ms`]);
  const bar = (label, parts) => {
    const pieces = present.map((state) => {
      const piece = element("i", { title: `${states[state]}: ${duration(parts[`${state}_ms`])}` });
      Object.assign(piece.style, { width: share(parts[`${state}_ms`], longest), background: `var(--${state})` });
      return piece;
    });
    return [element("span.dim", label), element("div.stack", pieces), element("span.figure", duration(d3.sum(Object.values(parts))))];
  };
  return element(
    "div",
    element("div.breakdown", bar("this run", breakdown), typical && bar("typical", typical)),
    element("div.legend", present.map((state) => swatch(`var(--${state})`, states[state]))),
  );
}

function runDetail(run, states) {
  const lines = run.blocks.filter((block) => !isTable(block));
  const [story, caveats] = [false, true].map((dim) => lines.filter(({ style }) => (style === "dim") === dim).map(lineBlock));
  const figures = element("details", element("summary", "Figures"), element("div.figures", run.blocks.filter(isTable).map(tableBlock)));
  return [
    run.breakdown
      ? card("", element("div.story", element("div", story), breakdownBars(run, states)), element("div.caveats", caveats), figures)
      : card("", story),
    run.timeline && card("Timeline", timeline(run.timeline)),
    card("Flame graph", run.flames.length ? flameGraph(run.flames) : note("No stack was recorded for this run.")),
  ];
}

function runsView({ names, runs, states, bins_per_decade: binsPerDecade }) {
  const [low = 0, high = 0] = d3.extent(names.flatMap((name) => name.histogram), ([bin]) => Math.floor(bin / binsPerDecade));
  const x = d3.scaleLinear([low * binsPerDecade, (high + 1) * binsPerDecade], [0, SPREAD.width]);
  const detail = element("div.detail");

  function pick(name) {
    table.querySelectorAll("button").forEach((button, place) => {
      button.setAttribute("aria-pressed", names[place] === name);
      button.tabIndex = names[place] === name ? 0 : -1;
    });
    const own = d3.sort(name.runs.map((place) => runs[place]), (run) => -run.wall_ms);
    if (!own.length) {
      const why = name.count + name.unfinished ? "The page had no room for a run of this name. Use --run to get one." : "All were discarded.";
      return detail.replaceChildren(card(name.name, note(why)));
    }
    const body = element("div.detail");
    const labels = own.map((run) => [duration(run.wall_ms), run.role, !run.detailed && "no detail"].filter(Boolean).join(" · "));
    const show = (place) => body.replaceChildren(...runDetail(own[place], states).filter(Boolean));
    const picker = choices("Run", labels, show, own.indexOf(runs[name.runs[0]]));
    return detail.replaceChildren(element("div.controls.picker", element("h2", name.name), picker), body);
  }

  const times = { p50_ms: "p50", p95_ms: "p95", p99_ms: "p99", max_ms: "max", wall_ms: "total" };
  const rows = names.map((name) => {
    const uncounted = ["unfinished", "discarded"].filter((key) => name[key]).map((key) => ` and ${quantity(name[key])} ${key}`);
    return element(
      "tr",
      { onclick: () => pick(name) },
      element("td.name", element("button.plain", name.name || "(no name)")),
      element("td.figure", quantity(name.count), element("span.dim", uncounted)),
      Object.keys(times).map((key) => element("td.figure", name.count ? duration(name[key]) : "")),
      element("td", spread(name.histogram, x, binsPerDecade)),
    );
  });
  const headings = ["count", ...Object.values(times)].map((heading) => element("th.figure", heading));
  const head = element("tr", element("th.name", "run"), headings, element("th", spreadScale(x, binsPerDecade)));
  const table = element("table.runs", element("thead", head), element("tbody", rows));
  const step = (by) => (event) => rows[rows.indexOf(event.target.closest("tr")) + by]?.querySelector("button").focus();
  onKeys(table, { ArrowDown: step(1), ArrowUp: step(-1) });
  pick(names[0]);
  return [card("", element("div.scroll.tall", table)), detail];
}
