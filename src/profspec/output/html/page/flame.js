// A flame graph with its controls. With two sides it is differential; changes within `level` stay grey.

const FRAME_HEIGHT = 20;

function frameColour(node) {
  if (!node.parent || node.library) return `var(--${node.parent ? "library" : "neutral"})`;
  return `hsl(${16 + ((11 * node.name.length) % 24)} var(--flame))`;
}

function changeColour({ totals: [base, after] }, level) {
  const change = base ? after / base - 1 : Infinity;
  if (Math.abs(change) <= level) return "var(--neutral)";
  const strength = Math.round(25 + 75 * Math.min(1, Math.abs(change) / 0.75));
  return `color-mix(in srgb, var(--${change > 0 ? "slower" : "faster"}) ${strength}%, var(--neutral))`;
}

function frameFacts(node, whole, unit) {
  const [base, after] = node.totals;
  if (after === undefined) {
    const own = node.own[0] && `${quantity(node.own[0], unit)} in itself`;
    return [`${quantity(base, unit)} (${share(base, whole[0])})`, own, node.place];
  }
  return [`${quantity(base, unit)} → ${quantity(after, unit)}`, base ? d3.format("+.1%")(after / base - 1) : "from 0"];
}

function flameGraph(flames, level = 0) {
  const differential = flames[0].nodes[0].length > 3;
  const state = { flame: flames[0], side: differential ? 1 : 0, inverted: false, folded: false, term: "" };
  const area = element("div.flame", { tabindex: 0, role: "application", "aria-label": "Flame graph" });
  const line = readout("Click a frame to zoom. Keys: arrows move, Enter zooms, Escape resets.");
  const summary = element("span.dim.summary", { role: "status" });
  const matches = (node) => state.term !== "" && node.name.toLowerCase().includes(state.term);
  const describe = ({ data }) => line.show(data.name, ...frameFacts(data, tree.totals, state.flame.unit));
  let chart, tree, cursor, zoomed, width;

  function draw() {
    tree = callTree(state.flame, state.folded);
    summarise();
    if (!width) return;
    area.replaceChildren();
    chart = flamegraph
      .default()
      .width(width)
      .cellHeight(FRAME_HEIGHT)
      .inverted(true)
      .transitionDuration(0)
      .minFrameSize(0.5)
      .sort((one, other) => d3.sum(other.data.totals) - d3.sum(one.data.totals))
      .getName(({ data }) => data.name)
      .getValue((node) => (node.data ?? node).totals[state.side])
      .setLabelHandler(({ data }) => data.name)
      .setColorMapper(({ data }) => {
        if (data.parent && matches(data)) return "var(--match)";
        return differential ? changeColour(data, level) : frameColour(data);
      })
      .onHover(describe)
      .onClick((node) => {
        zoomed = node;
        moveTo(node);
        fitHeight();
      });
    d3.select(area).datum(state.inverted ? invertedTree(tree) : tree).call(chart);
    cursor = zoomed = d3.select(area).datum();
    line.show();
    fitHeight();
  }

  function frames() {
    return d3.select(area).selectAll("g.frame");
  }

  function fitHeight() {
    d3.select(area).select("svg").attr("height", ((d3.max(frames().data(), (node) => node.depth) ?? 0) + 1) * FRAME_HEIGHT);
  }

  function summarise() {
    const { unit, summary: what } = state.flame;
    const whole = tree.totals[state.side];
    const matched = matchedWeight(tree, matches, state.side);
    const found = state.term && `Matches hold ${quantity(matched, unit)} (${share(matched, whole)}) of `;
    summary.textContent = `${found}${quantity(whole, unit)}: ${what}`;
  }

  function moveTo(node, scroll = false) {
    if (!node) return;
    describe((cursor = node));
    frames().classed("cursor", (each) => each === cursor);
    if (scroll) area.querySelector(".cursor")?.scrollIntoView({ block: "nearest" });
  }

  function beside(step) {
    const level = d3.sort(frames().data().filter((node) => node.depth === cursor.depth), (node) => node.x0);
    return level[level.indexOf(cursor) + step];
  }

  const setting = (key, values) => (choice) => {
    state[key] = values ? values[choice] : choice;
    draw();
  };
  const search = element("input", { type: "search", placeholder: "Search functions", "aria-label": "Search functions" });
  search.oninput = () => {
    state.term = search.value.toLowerCase();
    summarise();
    chart?.update();
  };
  onKeys(area, {
    ArrowUp: () => moveTo(cursor.parent, true),
    ArrowDown: () => moveTo(cursor.children?.find((child) => frames().data().includes(child)), true),
    ArrowLeft: () => moveTo(beside(-1), true),
    ArrowRight: () => moveTo(beside(1), true),
    Enter: () => chart.zoomTo(cursor),
    Escape: () => chart.resetZoom(),
    "/": () => search.focus(),
  });
  area.onfocus = () => moveTo(cursor);
  area.onmouseleave = () => (zoomed?.parent ? describe(zoomed) : line.show());
  whenSized(area, (now) => {
    width = now;
    draw();
  });
  const keys = differential
    ? [swatch("var(--slower)", "slower"), swatch("var(--neutral)", `within ${share(level, 1)}`), swatch("var(--faster)", "faster")]
    : [swatch("hsl(28 var(--flame))", "the program"), swatch("var(--library)", "libraries")];
  const controls = element(
    "div.controls",
    differential
      ? choices("Width", ["Width of base", "Width of new"], setting("side"), 1)
      : choices("Weight", flames.map((flame) => flame.label), setting("flame", flames)),
    toggle("Invert", false, setting("inverted")),
    toggle("Fold libraries", false, setting("folded")),
    element("button", { onclick: () => chart.resetZoom() }, "Reset zoom"),
    search,
  );
  return element("div.flame-graph", controls, line, area, element("div.legend", summary, keys));
}
