// Turns a flame graph's rows into the tree that is drawn. `own` and `totals` hold one value for each side.

const THINNEST_CALLER = 1 / 5000;

function treeNode([name, place, library], sides) {
  return { name, place, library, own: Array(sides).fill(0), totals: Array(sides).fill(0), children: [], named: new Map() };
}

function childNode(parent, code) {
  if (!parent.named.has(code)) {
    parent.named.set(code, Object.assign(treeNode(code, parent.own.length), { code, parent }));
    parent.children.push(parent.named.get(code));
  }
  return parent.named.get(code);
}

function addTo(sums, values) {
  values.forEach((value, side) => (sums[side] += value));
}

/** Folding keeps the first of each stretch of library frames. */
function callTree(flame, foldLibraries) {
  const root = treeNode(["all", "", false], flame.nodes[0].length - 2);
  const placed = [];
  for (const [parent, id, ...values] of flame.nodes) {
    const code = flame.functions[id];
    let node = parent < 0 ? root : placed[parent];
    // A comparison names a comprehension for its function, which would then seem to call itself.
    const repeated = values.length > 1 && code === node.code;
    if (parent >= 0 && !repeated && !(foldLibraries && code[2] && node.library)) {
      // A library's way in to the program's own code says little, and would split that code's time.
      node = childNode(foldLibraries && node.library && node.parent === root ? root : node, code);
    }
    addTo(node.own, values);
    placed.push(node);
  }
  const total = (node) => {
    addTo(node.totals, node.own);
    node.children.forEach((child) => addTo(node.totals, total(child)));
    node.children = node.children.filter((child) => child.totals.some(Boolean));
    return node.totals;
  };
  total(root);
  return root;
}

/** Each function's own time at the top, with its callers below. Callers too thin to draw are not followed. */
function invertedTree(tree) {
  const root = treeNode(["all", "", false], tree.own.length);
  root.totals = tree.totals;
  const grow = (node, trails) => {
    const onward = trails.filter(({ at }) => at.parent);
    for (const [code, group] of d3.group(onward, ({ at }) => at.code)) {
      const child = childNode(node, code);
      group.forEach(({ values }) => addTo(child.totals, values));
      if (node === root) child.own = child.totals;
      if (d3.max(child.totals) < d3.max(root.totals) * THINNEST_CALLER) continue;
      grow(child, group.map(({ at, values }) => ({ at: at.parent, values })));
    }
  };
  const nodes = d3.hierarchy(tree).descendants().map(({ data }) => data);
  grow(root, nodes.filter(({ own }) => own.some(Boolean)).map((at) => ({ at, values: at.own })));
  return root;
}

/** The weight of the stacks that hold a match, each counted once. */
function matchedWeight(node, matches, side) {
  return node.parent && matches(node) ? node.totals[side] : d3.sum(node.children, (child) => matchedWeight(child, matches, side));
}
