// What each kind of page consists of: a banner, then the views for which there is data.

function banner(blocks) {
  const tone = ["red", "yellow", "green"].find((colour) => blocks[0].style.includes(colour));
  return element(`section.card.banner.${tone}-edge`, { "aria-label": "Health" }, blocks.map(anyBlock));
}

function tablesView(blocks) {
  const cards = [];
  for (const block of blocks) {
    if (isTable(block) || !cards.length) cards.push(card(""));
    cards.at(-1).append(anyBlock(block));
  }
  return cards;
}

function reportPage(data) {
  return {
    banner: banner(data.health),
    views: [
      data.names.length && ["Runs", () => runsView(data)],
      data.flames.length && ["Flame graph", () => card("", flameGraph(data.flames))],
      data.timeline && ["Timeline", () => card("", timeline(data.timeline))],
      data.charts.length + data.zeros.length && ["Memory and metrics", () => chartsView(data)],
      data.source.length && ["Source", () => sourceView(data)],
      data.tables.length && ["Tables", () => tablesView(data.tables)],
    ],
  };
}

function comparisonPage({ blocks, flames, fail_over: failOver }) {
  const firstTable = blocks.some(isTable) ? blocks.findIndex(isTable) : blocks.length;
  const graph = () =>
    flames.length
      ? [flameGraph(flames, failOver), note("Colours show means, noise included; the tables have the intervals. Code that is gone shows at the width of base.")]
      : note("There is none: it needs stack samples on both sides, and not of the slow runs alone.");
  return {
    banner: banner(blocks.slice(0, firstTable)),
    views: [["Changes", () => [card("Differential flame graph", graph()), ...tablesView(blocks.slice(firstTable))]]],
  };
}
