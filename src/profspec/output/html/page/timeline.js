// Tracks of bars on one time axis. Only what is in view, and wide enough to tell apart, is drawn.

const LEVEL_HEIGHT = 19;
const TRACK_GAP = 5;
const LETTER_WIDTH = 6.4;
const BAR_KINDS = new Map(
  Object.entries({
    run: "run",
    unfinished_run: "run",
    discarded_run: "run",
    native: "running",
    running: "running",
    gil: "gil",
    blocked: "blocked",
    awaiting: "awaiting",
    queued: "queued",
    abandoned: "queued",
    work: "work",
    unfinished_work: "work",
    dispatch: "device",
    device_queue_event: "device",
    command_buffer_launch: "device",
  }),
);
const KIND_LABELS = { run: "run", work: "task or work item", op: "op", gil: "waiting for the GIL", device: "on a device" };

function timelineBars({ tracks, texts }) {
  const levels = [];
  let top = TRACK_GAP;
  for (const track of tracks) {
    track.top = top;
    const own = d3.range(track.levels).map(() => []);
    for (const [start, length, level, name, category, run, isOwn] of track.bars) {
      const kind = BAR_KINDS.get(texts[category]) ?? "op";
      const words = { name: texts[name], category: texts[category].replaceAll("_", " "), run: texts[run] };
      own[level].push({ start, end: start + length, y: top + level * LEVEL_HEIGHT, kind, isOwn, ...words });
    }
    levels.push(...own.filter((level) => level.length));
    top += track.levels * LEVEL_HEIGHT + TRACK_GAP;
  }
  return { levels, height: top };
}

function trackLabels(tracks) {
  return tracks.map(({ title, name, first, top }) => {
    const words = element("div", { title: `${title} ${name}` }, element("b", first && title), element("span.dim", name));
    const label = element(first ? "div.track.first" : "div.track", words);
    label.style.top = `${top - TRACK_GAP / 2}px`;
    return label;
  });
}

function fitted(bar, width) {
  const name = bar.isOwn || !bar.run ? bar.name : `${bar.name} in ${bar.run}`;
  const room = Math.floor((width - 8) / LETTER_WIDTH);
  return name.length <= room ? name : room < 4 ? "" : `${name.slice(0, room - 1)}…`;
}

function timeline(data) {
  const { levels, height } = timelineBars(data);
  const bars = levels.flat();
  const line = readout("Drag to pan, Ctrl and wheel to zoom, click a bar to fit it. Keys: arrows, Enter, +, -, Escape.");
  const area = element("div.bars", { tabindex: 0, role: "application", "aria-label": "Timeline" });
  const ruler = d3.create("svg").attr("class", "ruler").attr("height", 20);
  const svg = d3.select(area).append("svg").attr("height", height);
  const [grid, layer] = [svg.append("g").attr("class", "grid"), svg.append("g")];
  const whole = d3.scaleLinear([0, data.length], [0, 1]);
  const zoom = d3.zoom().scaleExtent([1, Math.max(1, data.length / 200)]).on("zoom", draw);
  zoom.filter((event) => (event.type === "wheel" ? event.ctrlKey || event.metaKey : !event.button));
  zoom.wheelDelta((event) => -Math.sign(event.deltaY) * Math.min(0.5, Math.abs(event.deltaY) / 50));
  let cursor, width;

  function describe(bar) {
    const times = `${duration((bar.end - bar.start) / 1e6)} from ${duration(bar.start / 1e6)}`;
    line.show(bar.name, bar.category, times, bar.run && `in ${bar.run}`, !bar.isOwn && "other work");
  }

  function draw() {
    const x = d3.zoomTransform(svg.node()).rescaleX(whole);
    const left = (bar) => Math.max(-2, x(bar.start));
    const breadth = (bar) => Math.max(1, Math.min(width + 2, x(bar.end)) - left(bar));
    const shown = levels.flatMap((level) => {
      let reach = -Infinity;
      return level.filter((bar) => {
        if (x(bar.end) < 0 || x(bar.start) > width || (x(bar.end) < reach + 1 && bar !== cursor)) return false;
        reach = x(bar.end);
        return true;
      });
    });
    layer
      .selectAll("rect")
      .data(shown)
      .join("rect")
      .attr("class", (bar) => `${bar.kind}${bar.isOwn ? "" : " other"}${bar === cursor ? " cursor" : ""}`)
      .attr("x", left)
      .attr("y", (bar) => bar.y)
      .attr("width", breadth)
      .attr("height", LEVEL_HEIGHT - 2)
      .attr("rx", 2)
      .on("mouseenter", (_, bar) => describe(bar))
      .on("click", (_, bar) => fit(bar));
    layer
      .selectAll("text")
      .data(shown.filter((bar) => fitted(bar, breadth(bar))))
      .join("text")
      .attr("class", (bar) => (bar.isOwn ? null : "other"))
      .attr("x", (bar) => Math.max(0, left(bar)) + 4)
      .attr("y", (bar) => bar.y + 12.5)
      .text((bar) => fitted(bar, breadth(bar)))
      .raise();
    const ticks = x.ticks(width / 120);
    const labelled = ticks.filter((tick) => x(tick) < width - 50);
    ruler.selectAll("text").data(labelled).join("text").attr("x", (tick) => x(tick) + 3).attr("y", 13).text(timeLabels(ticks));
    grid.selectAll("line").data(ticks).join("line").attr("x1", x).attr("x2", x).attr("y2", height);
  }

  function fit(bar) {
    const [start, end] = [Math.max(0, bar.start), Math.min(data.length, bar.end)];
    const scale = Math.min(zoom.scaleExtent()[1], Math.max(1, (0.9 * data.length) / Math.max(1, end - start)));
    svg.call(zoom.scaleTo, scale);
    moveTo(bar);
    svg.call(zoom.translateTo, whole((start + end) / 2), 0);
  }

  function moveTo(bar) {
    if (!bar) return;
    describe((cursor = bar));
    const x = d3.zoomTransform(svg.node()).rescaleX(whole);
    if (x(bar.end) < 0 || x(bar.start) > width) svg.call(zoom.translateTo, whole(bar.start), 0);
    draw();
    area.querySelector(".cursor")?.scrollIntoView({ block: "nearest" });
  }

  function step(across, down) {
    if (!cursor) return moveTo(bars[0]);
    const place = levels.findIndex((level) => level.includes(cursor));
    if (across) return moveTo(levels[place][levels[place].indexOf(cursor) + across]);
    const distance = (bar) => Math.max(0, bar.start - cursor.end, cursor.start - bar.end);
    return moveTo(d3.least(levels[place + down] ?? [], distance));
  }

  const reset = () => svg.call(zoom.transform, d3.zoomIdentity);
  const zoomBy = (factor) => () => svg.call(zoom.scaleBy, factor);
  onKeys(area, {
    ArrowLeft: () => step(-1, 0),
    ArrowRight: () => step(1, 0),
    ArrowUp: () => step(0, -1),
    ArrowDown: () => step(0, 1),
    Enter: () => cursor && fit(cursor),
    Escape: reset,
    "+": zoomBy(2),
    "=": zoomBy(2),
    "-": zoomBy(0.5),
  });
  area.onmouseleave = () => (cursor ? describe(cursor) : line.show());
  whenSized(area, (now) => {
    whole.range([0, (width = now)]);
    const extent = [[0, 0], [width, height]];
    ruler.attr("width", width);
    svg.attr("width", width).call(zoom.extent(extent).translateExtent(extent)).on("dblclick.zoom", null);
    reset();
  });
  const kinds = [...new Set(bars.map((bar) => bar.kind))];
  return element(
    "div.timeline",
    element(
      "div.controls",
      line,
      element("button", { onclick: zoomBy(2), "aria-label": "Zoom in" }, "+"),
      element("button", { onclick: zoomBy(0.5), "aria-label": "Zoom out" }, "−"),
      element("button", { onclick: reset }, "Reset zoom"),
    ),
    ruler.node(),
    element("div.tracks", element("div.sheet", trackLabels(data.tracks), area)),
    element(
      "div.legend",
      element("span.dim.summary", bars.some((bar) => !bar.isOwn) && "Faded bars are other work at the same time."),
      kinds.map((kind) => swatch(`var(--${kind})`, KIND_LABELS[kind] ?? kind)),
    ),
    data.notes.map(note),
  );
}
