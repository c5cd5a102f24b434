// Draws each `data-chart` with uPlot.
"use strict";

const COLOURS = ["--series-1", "--series-2", "--series-3", "--series-4", "--series-5"];
// Three dashes against five colours, so that fifteen lines differ, and neighbours differ in both.
const DASHES = [
  ["solid", []],
  ["dashed", [7, 4]],
  ["dotted", [2, 3]],
];

// A canvas understands neither variables nor `light-dark`, so an element resolves them.
function colour(variable) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(${variable})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

function milliseconds(value) {
  const [amount, unit] = value >= 1000 ? [value / 1000, "s"] : [value, "ms"];
  return `${Number(amount.toPrecision(3))} ${unit}`;
}

// A value with no neighbour has no line to stand on.
function lonePoints(plot, series) {
  const values = plot.data[series];
  return [...values.keys()].filter((n) => values[n] != null && values[n - 1] == null && values[n + 1] == null);
}

function timeLabels(plot, times, axis, space, step) {
  return times.map((time) => {
    const date = new Date(time * 1000);
    const isDay = step >= 86400 || date.getHours() + date.getMinutes() === 0;
    const style = isDay ? { month: "short", day: "numeric" } : { timeStyle: "short", hourCycle: "h23" };
    return date.toLocaleString(undefined, style);
  });
}

// Tints the time between the two epoch seconds of `data-shade`.
function shade(element) {
  const tint = colour("--down-fill");
  return (plot) => {
    const { ctx, bbox } = plot;
    const inPlot = (x) => Math.min(Math.max(x, bbox.left), bbox.left + bbox.width);
    const [from, to] = JSON.parse(element.dataset.shade).map((time) => inPlot(plot.valToPos(time, "x", true)));
    ctx.save();
    Object.assign(ctx, { fillStyle: tint, globalAlpha: 0.12 });
    ctx.fillRect(from, bbox.top, Math.max(to - from, 2), bbox.height);
    ctx.restore();
  };
}

function draw(element) {
  const { times, lines } = JSON.parse(element.dataset.chart);
  const axis = {
    stroke: colour("--quiet"),
    font: `11px ${getComputedStyle(element).fontFamily}`,
    ticks: { show: false },
    grid: { stroke: colour("--line"), width: 1 },
  };
  const series = lines.map(([label], n) => ({
    label,
    stroke: colour(COLOURS[n % COLOURS.length]),
    dash: DASHES[n % DASHES.length][1].map((length) => length * devicePixelRatio),
    width: 1.75,
    points: { show: false, filter: lonePoints, size: 6, fill: colour(COLOURS[n % COLOURS.length]) },
    value: (_, value) => (value == null ? "" : milliseconds(value)),
  }));
  const options = {
    width: element.clientWidth,
    height: 210,
    padding: [12, 20, 0, 0],
    scales: { y: { range: (_, least, most) => uPlot.rangeNum(0, most || 1, 0.1, true) } },
    axes: [
      { ...axis, grid: { show: false }, size: 30, space: 70, values: timeLabels },
      { ...axis, size: 64, values: (_, ticks) => ticks.map(milliseconds) },
    ],
    series: [{ label: " ", value: (_, time) => (time == null ? "" : localTime(new Date(time * 1000))) }, ...series],
    legend: { markers: { dash: (_, n) => DASHES[(n - 1) % DASHES.length][0] } },
    hooks: { drawClear: element.dataset.shade ? [shade(element)] : [] },
    cursor: { y: false, focus: { prox: 12 } },
  };
  return new uPlot(options, [times, ...lines.map(([, values]) => values)], element);
}

for (const element of document.querySelectorAll("[data-chart]")) {
  let plot = draw(element);
  const redraw = () => {
    plot.destroy();
    plot = draw(element);
  };
  new ResizeObserver(() => plot.setSize({ width: element.clientWidth, height: plot.height })).observe(element);
  addEventListener("themechange", redraw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
}
