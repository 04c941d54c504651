// A figure over time. A point is its time, mean, lowest and highest value.

const CHART_MARGIN = { top: 10, right: 24, bottom: 24, left: 76 };

function valueTicks(scale, unit) {
  if (unit !== "bytes") return scale.ticks(4);
  const [low, high] = scale.domain();
  const power = 1024 ** Math.max(0, Math.floor(Math.log2(high || 1) / 10));
  return d3.ticks(low / power, high / power, 4).map((tick) => tick * power);
}

function chart({ title, unit, lines }, length) {
  const height = lines.length > 1 ? 260 : 150;
  const area = element("div.chart", { tabindex: 0, role: "application", "aria-label": `Chart of ${title}` });
  const legend = element("div.legend", { role: "status" });
  const points = lines.flatMap((line) => line.points);
  const times = d3.sort(new Set(points.map(([time]) => time)));
  const x = d3.scaleLinear().domain([0, length]);
  const values = [Math.min(0, d3.min(points, (point) => point[2])), d3.max(points, (point) => point[3]) * 1.05 || 1];
  const y = d3.scaleLinear(values, [height - CHART_MARGIN.bottom, CHART_MARGIN.top]);
  const colour = (place) => `var(--line-${place % 5})`;
  let cursor = -1;

  function read(place) {
    cursor = Math.min(place, times.length - 1);
    const time = times[cursor];
    const keys = lines.map(({ name, points }, place) => {
      const [, mean, low, high] = d3.least(points, (point) => (cursor < 0 ? -point[3] : Math.abs(point[0] - time)));
      const value = cursor < 0 || low === high ? quantity(high, unit) : `${quantity(mean, unit)}, up to ${quantity(high, unit)}`;
      return swatch(colour(place), `${lines.length > 1 ? name : ""} ${value}`);
    });
    legend.replaceChildren(element("span.dim", cursor < 0 ? "Highest" : `At ${duration(time / 1e6)}`), ...keys);
    d3.select(area).select(".rule").attr("x1", x(time ?? 0)).attr("x2", x(time ?? 0)).attr("opacity", +(cursor >= 0));
  }

  whenSized(area, (width) => {
    area.replaceChildren();
    x.range([CHART_MARGIN.left, width - CHART_MARGIN.right]);
    const svg = d3.select(area).append("svg").attr("width", width).attr("height", height);
    const ticks = x.ticks(width / 140);
    const axis = (left, top) => svg.append("g").attr("class", "axis").attr("transform", `translate(${left},${top})`);
    axis(0, y.range()[0]).call(d3.axisBottom(x).tickValues(ticks).tickFormat(timeLabels(ticks)));
    const left = d3.axisLeft(y).tickValues(valueTicks(y, unit)).tickFormat((value) => quantity(value, unit));
    axis(CHART_MARGIN.left, 0).call(left.tickSize(x.range()[0] - x.range()[1]).tickPadding(6));
    const across = ([time]) => x(time);
    lines.forEach(({ points }, place) => {
      const group = svg.append("g").style("color", colour(place));
      group.append("path").attr("class", "band").attr("d", d3.area(across, (point) => y(point[2]), (point) => y(point[3]))(points));
      group.append("path").attr("class", "line").attr("d", d3.line(across, (point) => y(point[1]))(points));
      const dots = group.selectAll("circle").data(points.length < 20 ? points : []).join("circle");
      dots.attr("cx", across).attr("cy", (point) => y(point[1])).attr("r", 2.5);
    });
    svg.append("line").attr("class", "rule").attr("y1", y.range()[0]).attr("y2", y.range()[1]);
    svg.on("mousemove", (event) => read(d3.bisectCenter(times, x.invert(d3.pointer(event)[0]))));
    svg.on("mouseleave", () => read(-1));
    read(-1);
  });
  onKeys(area, {
    ArrowLeft: () => read(Math.max(0, cursor - 1)),
    ArrowRight: () => read(cursor + 1),
    Home: () => read(0),
    End: () => read(Infinity),
    Escape: () => read(-1),
  });
  const made = card(title, area, legend);
  made.classList.toggle("wide", lines.length > 1);
  return made;
}

function chartsView({ charts, zeros }) {
  const length = d3.max(charts.flatMap((each) => each.lines), (line) => line.points.at(-1)[0]) || 1;
  return [
    element("div.grid", charts.map((each) => chart(each, length))),
    zeros.length > 0 && element("p.dim", "Always 0: ", zeros.join(", ")),
  ];
}
