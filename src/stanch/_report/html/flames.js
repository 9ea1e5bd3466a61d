
// The flame graph. Its rows come from flames.py. Names go into the page only as text nodes.
const flameGraph = (() => {
  const graph = document.getElementById("flames");
  if (!graph) return null;

  const ROW_PIXELS = 26;
  const NARROWEST_PIXELS = 3;
  const ROWS_BELOW = 40;
  const GROWING_SHARE = 0.1;
  const NATIVE = "native code"; // As in peak_profile.py.

  const section = document.getElementById("heap");
  const isSnapshot = document.body.classList.contains("snapshot");
  const data = JSON.parse(document.getElementById("flame-data").textContent);
  const radio = (value) => section.querySelector(`[value="${value}"]`);
  const trees = Object.fromEntries(Object.entries(data.trees).map(([name, rows]) => [name, unpack(name, rows)]));

  // A view is a tree and a measure of its boxes. A tree that the report lacks has no radio button.
  const views = [
    ["holder", "By holder", "Growth"],
    ["holder", "By holder", "All memory"],
    ["stack", "By stack", "Growth"],
    ["stack", "By stack", "All memory"],
    ["peak", "At the peak"],
  ]
    .filter(([, arrangement, measure]) => radio(arrangement) && !(isSnapshot && measure === "Growth"))
    .map(([tree, ...choices]) => ({
      name: choices.join(", "),
      nodes: trees[tree],
      radios: choices.map(radio),
      isPeak: tree === "peak",
      isGrowth: choices[1] === "Growth",
      weight: (node) => Math.max(choices[1] === "Growth" ? node.grown : node.held, 0),
    }));
  const chosenView = () => views.find((each) => each.radios.every((input) => input.checked));
  const weight = (node) => view.weight(node);
  const total = (nodes) => nodes.reduce((sum, node) => sum + weight(node), 0);

  let view = chosenView();
  let zoomed = view.nodes[0];
  let current = zoomed;
  let boxes = new Map(); // From each node that is drawn to its element, left to right within a row.
  let isMatch = () => false;

  function unpack(tree, rows) {
    const nodes = [];
    for (const [above, label, what, held, grown, objects, isYours, mark] of rows) {
      const parent = nodes[above];
      const node = { parent, held, grown, objects, isYours, mark, children: [] };
      Object.assign(node, { label: data.texts[label], what: data.texts[what] });
      node.depth = parent ? parent.depth + 1 : 0;
      const isStep = tree === "holder" && node.depth > 2 && /^[.[ ]/.test(node.label);
      node.name = (isStep ? parent.name : "") + node.label;
      node.finding = tree === "peak" ? undefined : data.findings[mark - 1];
      node.tone = node.finding?.tone ?? parent?.tone;
      parent?.children.push(node);
      nodes.push(node);
    }
    return nodes;
  }

  function size(bytes) {
    let [value, power] = [bytes, 0];
    for (; Math.abs(value) >= 999.5 && power < 4; power++) value /= 1024;
    const digits = power && Math.abs(value) < 99.95 ? 1 : 0;
    return `${value.toFixed(digits)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
  }

  const contents = (node) =>
    (node.objects > 1 && node.what ? `${node.objects.toLocaleString("en")} × ` : "") + node.what;

  function figures(node) {
    const share = (100 * weight(node)) / (weight(view.nodes[0]) || 1);
    if (view.isPeak) return size(node.held) + (node.parent ? ` · ${share.toFixed(1)}% of all` : "");
    const { finding } = node;
    const differs = finding?.held && size(finding.held) !== size(node.held);
    return [
      finding && `finding ${node.mark}, ${finding.tone}${differs ? `, which counts ${size(finding.held)}` : ""}`,
      `${size(node.held)} held${differs ? " here" : ""}`,
      !isSnapshot && `${node.grown > 0 ? "+" : ""}${size(node.grown)} since warm-up`,
      node.parent && `${share.toFixed(1)}% of ${view.isGrowth ? "the growth" : "all memory"}`,
    ].filter(Boolean).join(" · ");
  }

  function element(tag, text) {
    return Object.assign(document.createElement(tag), { textContent: text });
  }

  // Returns an element that loses the start of its text, not the end, where there is too little room.
  function keepingEnd(tag, text) {
    const outer = Object.assign(document.createElement(tag), { className: "keeps-end" });
    outer.append(Object.assign(element("bdi", text), { dir: "ltr" }));
    return outer;
  }

  function describe(node) {
    const lines = [keepingEnd("code", node.name), element("small", figures(node)), keepingEnd("small", contents(node))];
    document.getElementById("box").replaceChildren(...lines);
  }

  function place(box, left, width, depth) {
    box.style.cssText = `left:${100 * left}%;width:${100 * width}%;top:${depth * ROW_PIXELS}px`;
    graph.append(box);
  }

  function addRest(parent, count, left, width, pixels) {
    const box = element("div", width * pixels > 90 ? `${count} smaller` : "");
    box.className = "rest";
    box.setAttribute("aria-hidden", true);
    if (width * pixels >= NARROWEST_PIXELS) place(box, left, width, parent.depth + 1);
  }

  // A peak has no growth to show, so there the warm colours stand for Python and the cool for the rest.
  function isWarm(node) {
    if (view.isPeak) return node.parent && node.what !== NATIVE;
    return node.grown > (view.isGrowth ? 0 : GROWING_SHARE * node.held);
  }

  function addBox(node, left, width, pixels) {
    const box = document.createElement("div");
    if (width * pixels > 28) box.append(keepingEnd("span", node.label));
    if (width * pixels > 90) box.append(keepingEnd("small", node.what));
    box.className = [
      isWarm(node) ? "growing" : "still",
      node.isYours && "yours",
      node.tone,
      node.depth < zoomed.depth ? "above" : node.mark && "named",
      isMatch(node) && "match",
    ].filter(Boolean).join(" ");
    place(box, left, width, node.depth);
    box.setAttribute("role", "treeitem");
    box.setAttribute("aria-level", node.depth + 1);
    box.setAttribute("aria-label", [node.name, contents(node), figures(node)].filter(Boolean).join(", "));
    box.tabIndex = -1;
    box.addEventListener("click", () => zoom(node));
    box.addEventListener("pointermove", () => describe(node));
    boxes.set(node, box);
  }

  function addBranch(node, left, width, pixels) {
    addBox(node, left, width, pixels);
    if (node.depth >= zoomed.depth + ROWS_BELOW) return;
    const children = node.children.filter(weight).sort((a, b) => weight(b) - weight(a));
    // Where some children shrank, the others grew by more than their parent did.
    const scale = width / (Math.max(weight(node), total(children)) || 1);
    const rest = children.filter((child) => scale * weight(child) * pixels < NARROWEST_PIXELS);
    for (const child of children.slice(0, children.length - rest.length)) {
      addBranch(child, left, scale * weight(child), pixels);
      left += scale * weight(child);
    }
    addRest(node, rest.length, left, scale * total(rest), pixels);
  }

  function draw() {
    const hadFocus = graph.contains(document.activeElement);
    const pixels = graph.clientWidth;
    section.classList.toggle("at-peak", view.isPeak);
    graph.className = view.isPeak ? graph.dataset.peakTone : "";
    boxes = new Map();
    graph.replaceChildren();
    const above = [];
    for (let node = zoomed.parent; node; node = node.parent) above.unshift(node);
    for (const node of above) addBox(node, 0, 1, pixels);
    addBranch(zoomed, 0, 1, pixels);
    const deepest = Math.max(...[...boxes.keys()].map((node) => node.depth));
    graph.style.height = `${(deepest + 2) * ROW_PIXELS}px`;
    select(boxes.has(current) ? current : zoomed, hadFocus);
    graph.dispatchEvent(new Event("drawn"));
  }

  function select(node, takesFocus) {
    if (boxes.has(current)) boxes.get(current).tabIndex = -1;
    current = node;
    boxes.get(node).tabIndex = 0;
    if (takesFocus) boxes.get(node).focus();
    describe(node);
  }

  function zoom(node) {
    zoomed = current = node;
    draw();
  }

  function beside(offset) {
    const row = [...boxes.keys()].filter((node) => node.depth === current.depth);
    return row[row.indexOf(current) + offset];
  }

  graph.addEventListener("keydown", (event) => {
    const goTo = (node) => node && select(node, true);
    const action = {
      ArrowUp: () => goTo(current.parent),
      ArrowDown: () => goTo([...boxes.keys()].find((node) => node.parent === current)),
      ArrowLeft: () => goTo(beside(-1)),
      ArrowRight: () => goTo(beside(1)),
      Enter: () => zoom(current),
      " ": () => zoom(current),
      Escape: () => zoom(zoomed.parent ?? zoomed),
      Home: () => zoom(view.nodes[0]),
    }[event.key];
    if (action && !event.altKey && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      action();
    }
  });
  graph.addEventListener("pointerleave", () => describe(current));

  for (const input of section.querySelectorAll("[type=radio]")) {
    input.addEventListener("change", () => {
      view = chosenView();
      zoom(input.name === "measure" && weight(zoomed) ? zoomed : view.nodes[0]);
    });
  }

  // Changes to a view, and zooms to the largest of the nodes.
  function reveal(target, nodes) {
    view = target;
    for (const input of view.radios) input.checked = true;
    zoom(nodes.reduce((best, each) => (weight(each) > weight(best) ? each : best)));
    select(current, true);
  }

  // Makes a button lead to the wanted nodes. It keeps the reader's measure if they have a width in it.
  function link(button, isWanted) {
    const places = views
      .map((each) => [each, each.nodes.filter((node) => isWanted(each, node) && each.weight(node))])
      .filter(([, nodes]) => nodes.length);
    button.hidden = !places.length;
    button.addEventListener("click", () => {
      reveal(...(places.find(([each]) => each.radios.at(-1).checked) ?? places[0]));
      section.scrollIntoView();
    });
  }

  for (const button of document.querySelectorAll("[data-finding]")) {
    link(button, (_, node) => node.finding === data.findings[button.dataset.finding - 1]);
  }
  const showPeak = document.getElementById("show-peak");
  if (showPeak) link(showPeak, (each, node) => each.isPeak && !node.parent);

  let drawnWidth = graph.clientWidth;
  addEventListener("resize", () => {
    if (graph.clientWidth !== drawnWidth) draw();
    drawnWidth = graph.clientWidth;
  });
  draw();

  function highlight(test) {
    isMatch = test;
    draw();
  }

  return { graph, views, chosenView, reveal, highlight, size, element };
})();
