// Figures as the text report words them.

function threeDigits(value) {
  const digits = Math.abs(value) >= 99.95 ? 0 : Math.abs(value) >= 9.995 ? 1 : 2;
  return d3.format(`,.${digits}f`)(value);
}

function duration(ms) {
  if (!ms) return "0 ms";
  const units = [[6e7, 3.6e6, "h"], [1000, 1000, "s"], [1, 1, "ms"], [0.001, 0.001, "us"], [0, 1e-6, "ns"]];
  const [, scale, unit] = units.find(([start]) => Math.abs(ms) >= start);
  return `${unit === "ns" ? Math.round(ms / scale) : threeDigits(ms / scale)} ${unit}`;
}

function size(bytes) {
  const found = [[40, "TiB"], [30, "GiB"], [20, "MiB"], [10, "KiB"]].find(([power]) => Math.abs(bytes) >= 2 ** power);
  return found ? `${threeDigits(bytes / 2 ** found[0])} ${found[1]}` : `${Math.round(bytes)} B`;
}

function quantity(value, unit = "") {
  if (unit === "ns" || unit === "nanoseconds") return duration(value / 1e6);
  if (unit === "bytes") return size(value);
  const figure = Number.isInteger(value) ? d3.format(",d")(value) : threeDigits(value);
  return unit === "" || unit === "count" ? figure : `${figure} ${unit}`;
}

function share(part, whole) {
  return whole ? `${((100 * part) / whole).toFixed(1)}%` : "";
}

/** Labels for an axis in nanoseconds, with as many digits as tell its ticks apart. */
function timeLabels(ticks) {
  const step = ticks.length > 1 ? ticks[1] - ticks[0] : ticks[0] || 1;
  const largest = Math.max(1, Math.min(step * 100, ticks.at(-1) ?? 1));
  const [scale, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "us"], [1, "ns"]].find(([scale]) => scale <= largest);
  return (tick) => `${d3.format(`,.${d3.precisionFixed(step / scale)}f`)(tick / scale)} ${unit}`;
}
