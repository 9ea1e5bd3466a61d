
// The search of the flame graph. It looks in every view, and offers a way to each that has the name.
(() => {
  if (!flameGraph) return;
  const { graph, views, chosenView, reveal, highlight, size, element } = flameGraph;
  const search = document.getElementById("search");
  const status = document.getElementById("matches");
  let found = new Map(); // From each view that has a match to its outermost matches.
  let reportedView;

  function matcher(wanted) {
    const has = (text) => text?.toLowerCase().includes(wanted);
    // A path matches at the first step that completes the wanted text.
    return (node) =>
      has(node.label) || has(node.what) || has(node.finding?.holder) || (has(node.name) && !has(node.parent?.name));
  }

  function outermost(view, isMatch, node) {
    if (isMatch(node) && view.weight(node)) return [node];
    return node.children.flatMap((child) => outermost(view, isMatch, child));
  }

  function way(view, label) {
    const button = Object.assign(element("button", label), { type: "button", className: "link" });
    button.addEventListener("click", () => reveal(view, found.get(view)));
    return button;
  }

  function sentences(view) {
    if (!search.value.trim()) return [];
    if (!found.size) return ["No match in any view. The graph leaves out the smallest boxes."];
    const others = [...found.keys()].filter((each) => each !== view).map((each) => way(each, each.name));
    const matches = found.get(view);
    if (!matches) return [element("span", "No match in this view. It is in:"), ...others];
    const count = `${matches.length} ${matches.length === 1 ? "match" : "matches"}`;
    const bytes = size(matches.reduce((sum, node) => sum + view.weight(node), 0));
    return [
      element("span", `${count}, with ${bytes}${view.isGrowth ? " of growth" : ""}.`),
      way(view, "Go to the largest"),
      ...(others.length ? [element("span", "Also in:"), ...others] : []),
    ];
  }

  search.addEventListener("input", () => {
    const wanted = search.value.trim().toLowerCase();
    const isMatch = wanted ? matcher(wanted) : () => false;
    const everywhere = views.map((view) => [view, outermost(view, isMatch, view.nodes[0])]);
    found = new Map(everywhere.filter(([, matches]) => matches.length));
    reportedView = undefined;
    highlight(isMatch);
  });
  search.addEventListener("keydown", (event) => {
    const view = found.has(chosenView()) ? chosenView() : [...found.keys()][0];
    if (event.key === "Enter" && view) reveal(view, found.get(view));
  });
  graph.addEventListener("drawn", () => {
    if (reportedView === chosenView()) return;
    reportedView = chosenView();
    status.replaceChildren(...sentences(reportedView));
  });
})();
