// Plotly reads tags in its labels, so it is given only numbers. Names stay in the page's own elements, as text.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const rounded = value => String(Number(value.toPrecision(5)));
const pointsOf = element => element.dataset.points.split(",").map(pair => pair.split(" ").map(Number));

function nearest(values, target) {
  const distance = place => Math.abs(values[place] - target);
  return values.reduce((best, _, place) => distance(place) < distance(best) ? place : best, 0);
}

// Each hue is a golden angle from the last, and the dashes tell apart those that come close.
function lineOf(run) {
  const color = `hsl(${((212 + run * 137.508) % 360).toFixed(1)}, 75%, ${[42, 50, 30][run % 3]}%)`;
  return { color, dash: ["9px,0px", "7px,3px", "2px,2px", "9px,2px,2px,2px"][Math.floor(run / 5) % 4], width: 2 };
}

function draw(figure, traces, layout, onPoint) {
  const plot = figure.querySelector(".drawing"), canZoom = matchMedia("(pointer: fine)").matches;
  const axis = own => ({ automargin: true, zeroline: false, gridcolor: "#eaeef2", ...own });
  Plotly.newPlot(plot, traces, {
    margin: { l: 45, r: 10, t: 10, b: 40 },
    font: { family: "system-ui, sans-serif", size: 12 },
    showlegend: false,
    dragmode: canZoom && "zoom", // a finger must scroll the page
    hoverdistance: -1,
    ...layout,
    xaxis: axis(layout.xaxis),
    yaxis: axis(layout.yaxis),
  }, { displayModeBar: false, responsive: true, showTips: false });
  for (const event of ["plotly_hover", "plotly_click"]) plot.on(event, ({ points }) => onPoint(points));
  return plot;
}

function drawCurves(figure) {
  const slider = figure.querySelector("input"), isShare = "percent" in figure.dataset;
  const entries = all(".legend li", figure), text = value => isShare ? `${(100 * value).toFixed(1)}%` : rounded(value);
  const traces = entries.map(entry => {
    const points = pointsOf(entry), run = entry.dataset.run;
    const [x, y] = [0, 1].map(part => points.map(point => point[part]));
    const mode = points.length <= 12 || y.some(isNaN) ? "lines+markers" : "lines";
    return { x, y, mode, uid: `run${run}`, line: lineOf(run), hoverinfo: "none", visible: !entry.hidden };
  });
  const steps = [...new Set(traces.flatMap(trace => trace.x))].sort((a, b) => a - b);
  const cursor = { type: "line", yref: "paper", y0: 0, y1: 1, line: { color: "#8c959f", width: 1 } };
  const plot = draw(figure, traces, {
    hovermode: "x",
    xaxis: { title: { text: "step", standoff: 4 }, dtick: steps.at(-1) < 6 ? 1 : null, rangemode: "tozero", showspikes: false },
    yaxis: isShare ? { tickformat: ".0%", rangemode: "tozero" } : {},
  }, points => select(nearest(steps, points[0].x)));

  function show(place) {
    const step = steps[slider.value = place];
    figure.querySelector("output").textContent = `step ${step}`;
    traces.forEach(({ x, y }, number) => {
      const own = nearest(x, step), where = x[own] === step ? "" : ` at step ${x[own]}`;
      entries[number].querySelector("b").textContent = text(y[own]) + where;
    });
    const values = entries.filter(entry => !entry.hidden).map(entry => [...entry.children].map(part => part.textContent));
    slider.ariaValueText = [`step ${step}`, ...values.map(parts => parts.join(" "))].join(", ");
  }

  function select(place) {
    if (place === figure.selected) return;
    show(figure.selected = place);
    Plotly.relayout(plot, { shapes: [{ ...cursor, x0: steps[place], x1: steps[place] }] });
  }

  slider.max = steps.length - 1;
  slider.disabled = steps.length === 1;
  slider.oninput = () => select(slider.valueAsNumber);
  show(steps.length - 1);
}

function drawValues(figure) {
  const slider = figure.querySelector("input");
  const samples = all("li", figure).map(entry => {
    const [[truth, prediction]] = pointsOf(entry);
    return { name: entry.textContent, truth, prediction, error: prediction - truth };
  }).sort((a, b) => Math.abs(b.error) - Math.abs(a.error));
  const [x, y] = ["truth", "prediction"].map(key => samples.map(sample => sample[key]));
  const ends = [Math.min, Math.max].map(pick => x.reduce((a, b) => pick(a, b)));
  const mean = of => rounded(samples.reduce((sum, sample) => sum + of(sample.error), 0) / samples.length);
  figure.querySelector(".errors").textContent = `Mean absolute error ${mean(Math.abs)}, mean error ${mean(Number)}`;
  const plot = draw(figure, [
    { x: ends, y: ends, mode: "lines", line: { color: "#8c959f", width: 1 }, hoverinfo: "skip" },
    { x, y, mode: "markers", marker: { color: lineOf(0).color, opacity: 0.55 }, hoverinfo: "none" },
    { mode: "markers", marker: { color: "#b3261e", size: 14, symbol: "circle-open", line: { width: 2 } }, hoverinfo: "skip" },
  ], {
    hovermode: "closest",
    xaxis: { title: { text: "true", standoff: 4 } },
    yaxis: { title: { text: "predicted", standoff: 4 } },
  }, points => select(points[0].pointIndex));

  function select(place) {
    if (place === figure.selected) return;
    const { name, truth, prediction } = samples[slider.value = figure.selected = place];
    slider.ariaValueText = figure.querySelector("output").textContent = `${name}: true ${truth}, predicted ${prediction}`;
    Plotly.restyle(plot, { x: [[truth]], y: [[prediction]] }, 2);
  }

  slider.max = samples.length - 1;
  slider.oninput = () => select(slider.valueAsNumber);
  select(0);
}

// A chart is drawn when it comes near the screen, so that a report of many runs opens at once.
const watcher = new IntersectionObserver(changes => {
  for (const { target } of changes.filter(change => change.isIntersecting)) {
    watcher.unobserve(target);
    (target.matches(".curve") ? drawCurves : drawValues)(target);
  }
}, { rootMargin: "800px" });
all(".chart").forEach(figure => watcher.observe(figure));

const highlight = document.getElementById("highlight");
for (const element of all("[data-run]")) {
  const run = element.dataset.run, { color, dash } = lineOf(run);
  element.querySelector(".key").innerHTML = `<svg><path d="M0 3h28" stroke="${color}" stroke-width="3" stroke-dasharray="${dash}"/></svg>`;
  if (element.matches("section")) continue;
  const stress = () => highlight.textContent = `.curve .trace:not(.tracerun${run}) { opacity: .12 !important }`;
  const relax = () => highlight.textContent = "";
  element.onpointerenter = stress;
  element.onpointerleave = relax;
  element.addEventListener("focusin", stress);
  element.addEventListener("focusout", relax);
}

for (const box of all("#runs input")) {
  box.onchange = () => {
    for (const entry of all(`.legend [data-run="${box.closest("tr").dataset.run}"]`)) {
      entry.hidden = !box.checked;
      const plot = entry.closest("figure").querySelector(".drawing");
      if (plot.data) Plotly.restyle(plot, { visible: box.checked }, [...entry.parentNode.children].indexOf(entry));
    }
    highlight.textContent = "";
  };
}

for (const head of all(".sortable thead th")) {
  head.onclick = () => {
    const sign = head.ariaSort === "ascending" ? -1 : 1, body = head.closest("table").tBodies[0];
    for (const other of head.parentNode.children) other.ariaSort = null;
    head.ariaSort = sign > 0 ? "ascending" : "descending";
    const text = row => row.cells[head.cellIndex].dataset.value ?? row.cells[head.cellIndex].textContent;
    const order = (a, b) => isNaN(a - b) ? a.localeCompare(b, undefined, { numeric: true }) : a - b;
    body.append(...[...body.rows].sort((a, b) => !text(a) - !text(b) || sign * order(text(a), text(b))));
  };
}

// A picture that is mostly text would be unreadable if it shrank to a phone's width, so it scrolls instead.
addEventListener("load", () => all(".panels img").forEach(image => image.style.minWidth = `${0.8 * image.naturalWidth}px`));
if (matchMedia("(prefers-reduced-motion)").matches) all("video").forEach(video => video.pause());
