// Elements and controls. A string always becomes a text node: nothing on the page is parsed as HTML.

/** `element("p.note", {title: "..."}, child, ...)`. Keys that start with `on` add listeners. */
function element(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...rest.flat(2).filter((child) => child));
  return node;
}

function card(title, ...children) {
  return element("section.card", title && element("h2", title), ...children);
}

function note(text) {
  return element("p.dim", text);
}

/** Buttons of which one is pressed. `choose` is called for the first at once. */
function choices(name, labels, choose, first = 0) {
  const press = (chosen) => {
    buttons.forEach((button, place) => button.setAttribute("aria-pressed", place === chosen));
    choose(chosen);
  };
  const buttons = labels.map((label, place) => element("button", { onclick: () => press(place) }, label));
  press(first);
  return element("div.choices", { role: "group", "aria-label": name }, buttons);
}

function toggle(label, pressed, change) {
  const button = element("button", { "aria-pressed": pressed }, label);
  button.onclick = () => {
    pressed = !pressed;
    button.setAttribute("aria-pressed", pressed);
    change(pressed);
  };
  return button;
}

function swatch(colour, label) {
  const mark = element("i.swatch");
  mark.style.background = colour;
  return element("span.key", mark, label);
}

/** The line that says what is under the pointer or the keyboard's cursor. */
function readout(hint) {
  const line = element("p.readout", { role: "status" });
  line.show = (name, ...facts) => {
    line.replaceChildren(name ? element("b", name) : "", element("span.dim", name ? facts.filter(Boolean).join(" · ") : hint));
  };
  line.show();
  return line;
}

/** Calls `draw(width)` once the node is on the page, and whenever its width changes. */
function whenSized(node, draw) {
  let drawn = 0;
  new ResizeObserver(() => {
    const width = node.clientWidth;
    if (!width || width === drawn) return;
    drawn = width;
    requestAnimationFrame(() => draw(width)); // Not at once, since drawing changes the node's height.
  }).observe(node);
}

/** `actions` maps a key to what it does. The browser keeps its own shortcuts. */
function onKeys(node, actions) {
  node.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key](event);
  });
}
