
// The flame graph. Its rows come from flames.py. Names go into the page only as text nodes.
(() => {
  const graph = document.getElementById("flames");
  if (!graph) return;

  const ROW_PIXELS = 26;
  const NARROWEST_PIXELS = 3;
  const ROWS_BELOW = 40;
  const GROWING_SHARE = 0.1;
  const NATIVE = "native code"; // As in peak_profile.py.

  const section = document.getElementById("heap");
  const isSnapshot = document.body.classList.contains("snapshot");
  const search = document.getElementById("search");
  const data = JSON.parse(document.getElementById("flame-data").textContent);
  const trees = Object.fromEntries(Object.entries(data.trees).map(([name, rows]) => [name, unpack(rows)]));
  // A view that the report has no tree for has no radio button either.
  const [byHolder, atPeak, byGrowth] = ["By holder", "At the peak", "Growth"].map(
    (value) => section.querySelector(`[value="${value}"]`) ?? { checked: false },
  );
  const tree = () => (atPeak.checked ? trees.peak : byHolder.checked ? trees.holder : trees.stack);
  const weight = (node) => Math.max(byGrowth.checked && !atPeak.checked ? node.grown : node.held, 0);
  const total = (nodes) => nodes.reduce((sum, node) => sum + weight(node), 0);

  let zoomed = tree()[0];
  let current = zoomed;
  let boxes = new Map(); // From each node that is drawn to its element, left to right within a row.

  function unpack(rows) {
    const nodes = [];
    for (const [above, label, what, held, grown, objects, isYours, finding] of rows) {
      const parent = nodes[above];
      const node = { parent, held, grown, objects, isYours, finding, children: [] };
      Object.assign(node, { label: data.texts[label], what: data.texts[what] });
      node.depth = parent ? parent.depth + 1 : 0;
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

  function fullName(node) {
    const isStep = byHolder.checked && node.depth > 2 && /^[.[ ]/.test(node.label);
    return (isStep ? fullName(node.parent) : "") + node.label;
  }

  function figures(node) {
    const share = (100 * weight(node)) / (weight(tree()[0]) || 1);
    if (atPeak.checked) {
      return [node.what, size(node.held), node.parent && `${share.toFixed(1)}% of all`].filter(Boolean).join(" · ");
    }
    return [
      (node.objects > 1 && node.what ? `${node.objects.toLocaleString("en")} × ` : "") + node.what,
      `${size(node.held)} held`,
      !isSnapshot && `${node.grown > 0 ? "+" : ""}${size(node.grown)} since warm-up`,
      node.parent && `${share.toFixed(1)}% of ${byGrowth.checked ? "the growth" : "all memory"}`,
      node.finding && `finding ${node.finding}`,
    ].filter(Boolean).join(" · ");
  }

  function element(tag, text) {
    return Object.assign(document.createElement(tag), { textContent: text });
  }

  function say(title, detail) {
    document.getElementById("box").replaceChildren(element("code", title), element("small", detail));
  }

  const describe = (node) => say(fullName(node), figures(node));

  function isMatch(node) {
    const wanted = search.value.trim().toLowerCase();
    if (!wanted) return false;
    const has = (text) => text.toLowerCase().includes(wanted);
    const isFirstInPath = has(fullName(node)) && !(node.parent && has(fullName(node.parent)));
    return has(node.label) || has(node.what) || isFirstInPath;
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
    if (atPeak.checked) return node.parent && node.what !== NATIVE;
    return node.grown > (byGrowth.checked ? 0 : GROWING_SHARE * node.held);
  }

  function addBox(node, left, width, pixels) {
    const box = document.createElement("div");
    if (width * pixels > 28) box.append(node.label);
    if (width * pixels > 90) box.append(element("small", node.what));
    box.className = [
      isWarm(node) ? "growing" : "still",
      node.isYours && "yours",
      node.depth < zoomed.depth ? "above" : node.finding && "named",
      isMatch(node) && "match",
    ].filter(Boolean).join(" ");
    place(box, left, width, node.depth);
    box.setAttribute("role", "treeitem");
    box.setAttribute("aria-level", node.depth + 1);
    box.setAttribute("aria-label", `${fullName(node)}, ${figures(node)}`);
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
    section.classList.toggle("at-peak", atPeak.checked);
    graph.className = atPeak.checked ? graph.dataset.peakTone : "";
    boxes = new Map();
    graph.replaceChildren();
    const above = [];
    for (let node = zoomed.parent; node; node = node.parent) above.unshift(node);
    for (const node of above) addBox(node, 0, 1, pixels);
    addBranch(zoomed, 0, 1, pixels);
    const deepest = Math.max(...[...boxes.keys()].map((node) => node.depth));
    graph.style.height = `${(deepest + 2) * ROW_PIXELS}px`;
    select(boxes.has(current) ? current : zoomed, hadFocus);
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
      Home: () => zoom(tree()[0]),
    }[event.key];
    if (action && !event.altKey && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      action();
    }
  });
  graph.addEventListener("pointerleave", () => describe(current));

  for (const input of section.querySelectorAll("[type=radio]")) {
    input.addEventListener("change", () => zoom(input.name === "measure" && weight(zoomed) ? zoomed : tree()[0]));
  }

  function outermostMatches(node) {
    return isMatch(node) && weight(node) ? [node] : node.children.flatMap(outermostMatches);
  }

  search.addEventListener("input", () => {
    draw();
    if (!search.value.trim()) return;
    const matches = outermostMatches(tree()[0]);
    const count = `${matches.length} ${matches.length === 1 ? "match" : "matches"}`;
    say(search.value, matches.length ? `${count}, ${size(total(matches))} in all. Enter goes to the largest.` : "No match.");
  });
  search.addEventListener("keydown", (event) => {
    const matches = event.key === "Enter" ? outermostMatches(tree()[0]) : [];
    if (matches.length) reveal(matches);
  });

  function reveal(nodes) {
    zoom(nodes.reduce((best, each) => (weight(each) > weight(best) ? each : best)));
    select(current, true);
  }

  for (const button of document.querySelectorAll("[data-finding]")) {
    const holders = trees.holder.filter((node) => node.finding === Number(button.dataset.finding));
    button.hidden = !holders.length;
    button.addEventListener("click", () => {
      byHolder.checked = true;
      reveal(holders);
      section.scrollIntoView();
    });
  }

  const showPeak = document.getElementById("show-peak");
  if (showPeak) {
    showPeak.hidden = false;
    showPeak.addEventListener("click", () => {
      atPeak.checked = true;
      reveal([trees.peak[0]]);
      section.scrollIntoView();
    });
  }

  let drawnWidth = graph.clientWidth;
  addEventListener("resize", () => {
    if (graph.clientWidth !== drawnWidth) draw();
    drawnWidth = graph.clientWidth;
  });
  draw();
})();
