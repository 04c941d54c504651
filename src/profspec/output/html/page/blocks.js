// The lines and tables that the text reports also print.

function styled(tag, style) {
  return [tag, ...style.split(" ")].join(".");
}

function lineBlock({ text, style }) {
  return element(styled("p", style), text);
}

function tableBlock(table) {
  const kind = (column) => `${column.left ? "name" : "figure"} ${column.style}`;
  const cell = (column, row) => {
    const text = column.cells[row];
    const verdict = !column.heading && ["worse", "better"].includes(text) ? ` ${text}` : "";
    return element(styled("td", kind(column) + verdict), text);
  };
  const rows = d3.range(table.rows).map((row) => element("tr", table.columns.map((column) => cell(column, row))));
  const headings = table.columns.map((column) => element(styled("th", kind(column)), { scope: "col" }, column.heading));
  const folded = rows.slice(table.folded_at ?? rows.length);
  const fold = (open) => folded.forEach((row) => (row.hidden = !open));
  fold(false);
  return element(
    "div.table",
    element("h3", table.title, element("span.dim", table.note)),
    element("div.scroll", element("table", element("thead", element("tr", headings)), element("tbody", rows))),
    folded.length > 0 && toggle(`Show all ${quantity(rows.length)}`, false, fold),
    table.left_out > 0 && note(`${quantity(table.left_out)} more are left out.`),
  );
}

function isTable(block) {
  return "columns" in block;
}

function anyBlock(block) {
  return isTable(block) ? tableBlock(block) : lineBlock(block);
}
