// Draws Plotly's figures in the page's theme.

const MOST_HOVER_PARAMS = 10;
const PIXELS_A_MARK = 7;
const SETTLE_MS = 80;
const figures = new WeakMap();
const escaped = (text) => text.replace(/[&<>]/g, (mark) => `&#${mark.charCodeAt(0)};`);
const clipped = (text, limit = 36) => (text.length > limit ? `${text.slice(0, limit - 1)}…` : text);
const hovers = new Map();

// Plotly reads tags in a hover.
function hoverOf(number) {
  if (!hovers.has(number)) {
    const row = rowsByNumber.get(number);
    let params = 0;
    const lines = table.columns.flatMap(({ name, kind }, column) => {
      const isWanted = kind === "value" || (kind === "memory" && name === "peak");
      if (row[column][1] === null) return [];
      if (!isWanted && (kind !== "param" || ++params > MOST_HOVER_PARAMS)) return [];
      return escaped(`${clipped(name)} = ${row[column][0]}`);
    });
    hovers.set(number, [`<b>trial ${number}</b>, ${row[1][0]}`, ...lines].join("<br>"));
  }
  return hovers.get(number);
}

function colourOf(variable) {
  const probe = document.body.appendChild(make("span", {}));
  probe.style.color = variable;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

function themed(figure) {
  const colours = {};
  const isColour = (key, value) => /color$/.test(key) && /^var\(--/.test(value);
  return JSON.parse(
    JSON.stringify(figure, (key, value) =>
      isColour(key, value) ? (colours[value] ??= colourOf(value)) : value,
    ),
  );
}

function withDefaults({ data, layout }, node) {
  const axis = {
    gridcolor: "var(--grid)",
    zerolinecolor: "var(--line)",
    automargin: true,
    ticklabelstandoff: 4,
  };
  const title = { standoff: 8, font: { size: 12 } };
  const titled = (own) => ({ ...axis, ...own, title: { ...title, ...own.title } });
  const isTouched = matchMedia("(any-pointer: coarse)").matches || navigator.maxTouchPoints > 0;
  return {
    data,
    layout: {
      margin: { l: 44, r: 12, t: 8, b: 40 },
      font: { family: getComputedStyle(node).fontFamily, size: 12, color: "var(--quiet)" },
      paper_bgcolor: "var(--card)",
      plot_bgcolor: "var(--card)",
      showlegend: true,
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", tracegroupgap: 0 },
      hovermode: "closest",
      hoverlabel: { bgcolor: "var(--card)", align: "left", font: { color: "var(--ink)" } },
      modebar: { bgcolor: "var(--card)", color: "var(--quiet)", activecolor: "var(--link)" },
      // A swipe scrolls the page. Zooming waits for its button.
      dragmode: isTouched ? false : "zoom",
      ...layout,
      xaxis: titled(layout.xaxis),
      yaxis: titled(layout.yaxis),
    },
  };
}

// Where the steps start again, as in the next fold, so does the line.
function breakAtRestarts(trace) {
  const broken = (values) =>
    values.flatMap((value, index) => (trace.x[index] < trace.x[index - 1] ? [null, value] : value));
  [trace.x, trace.y] = [broken(trace.x), broken(trace.y)];
}

// A trace names the trial of each point in `customdata`, or that of its whole line in `meta`.
function prepareTrace(trace, layout, node) {
  if (!trace.customdata) breakAtRestarts(trace);
  if (trace.customdata && trace.hoverinfo !== "skip") {
    const extra = trace.hovertext;
    trace.hoverinfo = "text";
    trace.hovertext = trace.customdata.map(
      (number, index) => hoverOf(number) + (extra ? `<br>${extra[index]}` : ""),
    );
  } else if (typeof trace.meta === "number") {
    trace.hovertext = hoverOf(trace.meta);
    trace.hovertemplate = "%{y} at step %{x}<br>%{hovertext}<extra></extra>";
  }
  if (node.clientWidth < trace.meta?.leastWidth) trace.visible = "legendonly";
  if (trace.meta?.hideIfCrowded) {
    const near = (PIXELS_A_MARK * layout.xaxis.range[1]) / node.clientWidth;
    const touches = (x, index) => trace.y[index + 1] === trace.y[index] && trace.x[index + 1] - x < near;
    if (trace.x.filter(touches).length > trace.x.length / 10) trace.visible = "legendonly";
  }
}

async function drawChart(node) {
  if (node.dataset.state || !node.isConnected) return;
  node.dataset.state = "drawing";
  const { data, layout } = themed(withDefaults(figures.get(node), node));
  data.forEach((trace) => prepareTrace(trace, layout, node));
  await Plotly.newPlot(node, data, layout, {
    responsive: true,
    displaylogo: false,
    showTips: false,
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
  });
  node.on("plotly_click", ({ points: [point] }) => {
    const number = point.customdata ?? point.data.meta;
    if (typeof number === "number") openTrial(number);
  });
  node.dataset.state = "drawn";
}

// Thousands of points take a while to draw, so a chart waits until it stays in view.
const timers = new WeakMap();
const chartWatcher = new IntersectionObserver(
  (entries) => {
    for (const { isIntersecting, target } of entries) {
      clearTimeout(timers.get(target));
      if (isIntersecting) timers.set(target, setTimeout(drawChart, SETTLE_MS, target));
    }
  },
  { rootMargin: "100px" },
);

function watchChart(node, figure) {
  figures.set(node, figure);
  chartWatcher.observe(node);
}

function forgetChart(node) {
  chartWatcher.unobserve(node);
  if (node.dataset.state === "drawn") Plotly.purge(node);
  delete node.dataset.state;
}

function redrawCharts() {
  for (const node of document.querySelectorAll(".chart")) {
    forgetChart(node);
    chartWatcher.observe(node);
  }
}

function setUpCharts() {
  const nodes = [...document.querySelectorAll(".chart")];
  nodes.forEach((node) => watchChart(node, charts[node.id]));
  addEventListener("beforeprint", () => nodes.forEach(drawChart));
}
