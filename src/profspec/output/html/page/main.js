// The frame of the page: its theme, its tabs, and what it summarised.

function tabs(views) {
  const panels = views.map((_, place) => element("div.view", { role: "tabpanel", "aria-labelledby": `tab-${place}` }));
  const buttons = views.map(([label], place) => element("button", { role: "tab", id: `tab-${place}`, onclick: () => show(place) }, label));
  let current;

  function show(chosen) {
    current = (chosen + views.length) % views.length;
    buttons.forEach((button, place) => {
      button.setAttribute("aria-selected", place === current);
      button.tabIndex = place === current ? 0 : -1;
      panels[place].hidden = place !== current;
    });
    if (!panels[current].hasChildNodes()) panels[current].append(...[views[current][1]()].flat().filter(Boolean));
    return buttons[current];
  }

  const list = element("div.tabs", { role: "tablist" }, buttons);
  list.hidden = views.length < 2;
  onKeys(list, { ArrowLeft: () => show(current - 1).focus(), ArrowRight: () => show(current + 1).focus() });
  show(0);
  return [list, panels];
}

function themeToggle() {
  const apply = (dark) => (document.documentElement.dataset.theme = dark ? "dark" : "light");
  const dark = matchMedia("(prefers-color-scheme: dark)").matches;
  apply(dark);
  return toggle("Dark", dark, apply);
}

function main() {
  const data = JSON.parse(document.getElementById("data").textContent);
  const page = data.kind === "report" ? reportPage(data) : comparisonPage(data);
  const views = page.views.filter(Boolean);
  document.title = `${data.title} · profspec`;
  if (data.summarised.length) {
    const list = element("ul", data.summarised.map((sentence) => element("li", sentence)));
    page.banner.append(element("details.summarised", element("summary", "What this page summarised"), list));
  }
  document.body.append(
    element("header", element("span.brand", "profspec"), element("h1", data.title), themeToggle()),
    element("main", page.banner, views.length ? tabs(views) : note("There are no records to show.")),
  );
}

main();
