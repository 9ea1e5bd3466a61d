"use strict";

// The theme follows the system until the reader chooses one.
(() => {
  const button = document.getElementById("theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const chosen = document.documentElement.dataset;
  const isDark = () => (chosen.theme ? chosen.theme === "dark" : system.matches);
  const announce = () => button.setAttribute("aria-pressed", isDark());
  button.addEventListener("click", () => {
    chosen.theme = isDark() ? "light" : "dark";
    announce();
  });
  system.addEventListener("change", announce);
  announce();
  button.hidden = false;
})();

for (const input of document.querySelectorAll("[name=chart]")) {
  input.addEventListener("change", () => {
    for (const chart of document.querySelectorAll(".chart")) chart.hidden = chart.dataset.name !== input.value;
  });
}

// A chart says the value of the point that is nearest the pointer, or that the arrows move to.
for (const chart of document.querySelectorAll(".chart")) {
  const plot = chart.querySelector(".plot");
  const lines = [...chart.querySelectorAll(".series")].map((line) => [...line.querySelectorAll("circle")]);
  let [line, index] = [0, 0];

  const read = (toLine, toIndex) => {
    lines[line][index].classList.remove("current");
    line = Math.max(0, Math.min(toLine, lines.length - 1));
    index = Math.max(0, Math.min(toIndex, lines[line].length - 1));
    lines[line][index].classList.add("current");
    chart.querySelector("output").textContent = lines[line][index].dataset.reading;
  };

  const readNearest = (event) => {
    const distances = lines.flatMap((points, i) =>
      points.map((point, j) => {
        const { x, y, width } = point.getBoundingClientRect();
        return [Math.hypot(x + width / 2 - event.clientX, y + width / 2 - event.clientY), i, j];
      }),
    );
    const [, i, j] = distances.reduce((best, each) => (each[0] < best[0] ? each : best));
    read(i, j);
  };
  plot.addEventListener("pointermove", readNearest);
  plot.addEventListener("pointerdown", readNearest); // A finger that taps does not move.
  plot.addEventListener("keydown", (event) => {
    const move = {
      ArrowLeft: [line, index - 1],
      ArrowRight: [line, index + 1],
      ArrowUp: [line - 1, index],
      ArrowDown: [line + 1, index],
      Home: [line, 0],
      End: [line, Infinity],
    }[event.key];
    if (move && !event.altKey && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      read(...move);
    }
  });
  read(0, Infinity);
}

// Returns whether the element's text was copied. If it was not, the text is left selected.
async function copyText(source) {
  try {
    await navigator.clipboard.writeText(source.textContent);
    return true;
  } catch {
    // A page that is served over plain HTTP, or shown in a frame, may not use navigator.clipboard.
    getSelection().selectAllChildren(source);
    return document.execCommand("copy");
  }
}

for (const button of document.querySelectorAll(".copy")) {
  const SHOWN_MILLISECONDS = 2500;
  const source = document.getElementById(button.dataset.copies);
  const announcement = document.getElementById("copied");
  let timer;
  button.addEventListener("click", async () => {
    const isCopied = await copyText(source);
    button.textContent = isCopied ? "Copied" : "Not copied";
    announcement.textContent = isCopied ? `Copied ${source.textContent}` : "Not copied. The text is selected.";
    clearTimeout(timer);
    timer = setTimeout(() => (button.textContent = "Copy"), SHOWN_MILLISECONDS);
  });
  button.hidden = false;
}
