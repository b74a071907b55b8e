// Draws each chart when it first scrolls into view, and sorts tables. All else is plain HTML.
"use strict";

const drawn = new Set();
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const faded = (hex, alpha) => hex + Math.round(alpha * 255).toString(16).padStart(2, "0");
// Plotly reads tags in labels and %{...} in templates; users' text must hold neither.
const plain = (text) => String(text).replace(/[&<>%]/g, (c) => `&#${c.charCodeAt(0)};`);

function baseLayout() {
  return {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("muted") },
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") } },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger scrolls the page
  };
}

function lineTraces(line, index, chart) {
  const color = colour(line.side || `series-${index % 8}`);
  const format = chart.percent ? ".1%" : ".5~g";
  const middle = {
    x: line.x,
    y: line.y,
    name: plain(line.name),
    legendgroup: String(index),
    mode: line.x.length <= 25 ? "lines+markers" : "lines",
    line: { color, width: 1.8 },
    marker: { size: 4 },
    hovertemplate: `%{y:${format}}`,
  };
  if (!line.low) return [middle];
  middle.customdata = line.low.map((low, k) => [low, line.high[k]]);
  middle.hovertemplate += ` (%{customdata[0]:${format}} to %{customdata[1]:${format}})`;
  const edge = {
    x: line.x,
    mode: "lines",
    line: { color: faded(color, 0.35), width: 0.7 }, // an outline keeps a thin spike visible
    legendgroup: String(index),
    showlegend: false,
    hoverinfo: "skip",
  };
  return [{ ...edge, y: line.low }, { ...edge, y: line.high, fill: "tonexty", fillcolor: faded(color, 0.16) }, middle];
}

function curves(element) {
  const chart = JSON.parse(element.previousElementSibling.textContent);
  const { bounds = [], marks = [] } = chart;
  const axis = { gridcolor: colour("grid"), zeroline: false, automargin: true };
  const rule = { color: colour("muted"), width: 1, dash: "dash" };
  const label = { showarrow: false, xanchor: "left", yanchor: "bottom", font: { size: 11 } };
  const layout = {
    margin: { l: 8, r: 12, t: marks.length ? 20 : 14, b: 8 },
    hovermode: "x unified",
    showlegend: chart.lines.length > 1 || Boolean(chart.lines[0].side),
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", font: { size: 11 } },
    xaxis: { ...axis, showgrid: false, title: { text: chart.unit || "step", standoff: 4, font: { size: 12 } } },
    yaxis: { ...axis, ticklabelstandoff: 4, tickformat: chart.percent ? ".0%" : "" },
    shapes: [
      ...bounds.map(({ value }) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: value, y1: value, line: rule })),
      ...marks.map((x) => ({ type: "line", yref: "paper", y0: 0, y1: 1, x0: x, x1: x, line: rule })),
    ],
    annotations: [
      ...bounds.map((bound) => ({ ...label, xref: "paper", x: 0, y: bound.value, text: plain(bound.label) })),
      ...marks.map((x, k) => ({ ...label, xanchor: "center", yref: "paper", y: 1, x, text: String(k + 1) })),
    ],
  };
  return [chart.lines.flatMap((line, index) => lineTraces(line, index, chart)), layout];
}

// The same timer has the same colour in every run.
const hues = ["step", "learn", "reset"];
function hueOf(name) {
  if (!hues.includes(name)) hues.push(name);
  return hues.indexOf(name) % 8;
}

function icicle(element) {
  const rows = [...element.parentElement.querySelectorAll("tbody tr")];
  rows.sort((a, b) => a.dataset.order - b.dataset.order);
  const cell = (row, name) => row.querySelector(`.${name}`);
  const byId = new Map();
  for (const row of rows) {
    const parent = byId.get(row.dataset.parent);
    const depth = parent ? parent.depth + 1 : 0;
    byId.set(row.dataset.order, { depth, hue: parent ? parent.hue : hueOf(cell(row, "leaf").textContent) });
  }
  const nodes = [...byId.values()];
  const hover = (row) =>
    `${plain(row.cells[0].textContent)}<br>total ${cell(row, "total").textContent}, self ${cell(row, "self").textContent}`;
  const fill = ({ hue, depth }) => faded(colour(`series-${hue}`), Math.max(0.5 - 0.11 * depth, 0.16));
  const trace = {
    type: "icicle",
    ids: ["t", ...rows.map((row) => `t${row.dataset.order}`)],
    parents: ["", ...rows.map((row) => `t${row.dataset.parent}`)],
    labels: ["all timers", ...rows.map((row) => plain(cell(row, "leaf").textContent))],
    // By self time: Plotly draws nothing if children add up to more than their parent, as threads can.
    values: [0, ...rows.map((row) => Number(cell(row, "self").dataset.value))],
    branchvalues: "remainder",
    text: [element.dataset.total, ...rows.map((row) => cell(row, "total").textContent)],
    hovertext: ["all timers", ...rows.map(hover)],
    hoverinfo: "text",
    textinfo: "label+text",
    textposition: "middle center",
    textfont: { color: colour("text") },
    tiling: { orientation: "v", pad: 0 },
    marker: {
      colors: [colour("grid"), ...nodes.map(fill)],
      line: { color: colour("card"), width: 2 },
    },
    pathbar: { visible: false },
  };
  const levels = Math.min(Math.max(...nodes.map(({ depth }) => depth)) + 2, 8);
  element.style.height = `${levels * 46}px`;
  return [[trace], { margin: { l: 0, r: 0, t: 0, b: 0 }, uniformtext: { minsize: 11, mode: "hide" } }];
}

function draw(element) {
  const [traces, layout] = element.classList.contains("icicle") ? icicle(element) : curves(element);
  drawn.add(element);
  Plotly.react(element, traces, { ...baseLayout(), ...layout }, { displayModeBar: false, responsive: true });
}

function sortBy(header) {
  const table = header.closest("table");
  const column = header.cellIndex;
  const was = header.getAttribute("aria-sort");
  const numeric = header.classList.contains("number");
  const ascending = was ? was === "descending" : !numeric;
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  const key = (row) => row.cells[column].dataset.value ?? row.cells[column].textContent;
  const order = (a, b) => (numeric ? a - b : a.localeCompare(b, undefined, { numeric: true }));
  const rows = [...table.tBodies[0].rows].filter((row) => !row.matches(".opened"));
  // An absent value is no zero: it comes last either way.
  rows.sort((a, b) => (key(a) === "") - (key(b) === "") || (ascending ? 1 : -1) * order(key(a), key(b)));
  const withViewer = (row) => (row.nextElementSibling?.matches(".opened") ? [row, row.nextElementSibling] : [row]);
  table.tBodies[0].append(...rows.flatMap(withViewer));
}

const watcher = new IntersectionObserver(
  (changes) => {
    for (const { target, isIntersecting } of changes) if (isIntersecting && !drawn.has(target)) draw(target);
  },
  { rootMargin: "1500px" },
);
const charts = [...document.querySelectorAll(".chart")];
charts.forEach((chart) => watcher.observe(chart));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawn.forEach(draw));
addEventListener("beforeprint", () => charts.filter((chart) => !chart.closest("details:not([open])")).forEach(draw));
document.addEventListener("click", ({ target }) => {
  const header = target.closest(".sortable th");
  if (header) sortBy(header);
});
