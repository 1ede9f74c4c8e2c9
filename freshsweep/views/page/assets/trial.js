// One trial, in a dialog. The address says which is open, so Back closes it and a link opens it.

const dialog = element("trial");
let details = null; // The largest part of the page, which is read when it is first needed.
let cameFromPage = false;

function openTrial(number) {
  location.hash = `trial-${number}`;
}

function closeTrial() {
  if (!dialog.open) return;
  dialog.close();
  if (cameFromPage) history.back();
  else location.replace("#-"); // An empty fragment would scroll to the top.
}

const part = (title, ...content) =>
  content.some(Boolean) && make("div", { className: "part" }, make("h3", {}, title), ...content);

function pairs(rows) {
  const lines = rows.map(([name, value]) =>
    make("tr", {}, make("th", { scope: "row" }, name), make("td", {}, value)),
  );
  return rows.length > 0 && make("table", { className: "pairs" }, ...lines);
}

// What many trials share is kept once, and given by its index.
const shared = (text) => (typeof text === "number" ? details.texts[text] : text);

function copyRows(number, params, { folder, replay }) {
  const json = params.map(([name, value]) => `${name}: ${value}`);
  const words = params.map(([name, value, word]) => word ?? `--${JSON.parse(name)}=${value}`);
  const rows = [
    ["JSON", params.length > 0 && `{${json.join(", ")}}`],
    ["arguments", words.join(" ")],
    ["folder", folder && details.folders.replace(/'?$/, (quote) => number + quote)],
    ["replay", replay && details.replay && `${details.replay} ${number}`],
  ].filter(([, text]) => text);
  const lines = rows.map(([label, text]) => {
    const button = make("button", { type: "button", ariaLabel: `Copy ${label}` }, "Copy");
    return make("li", {}, make("span", {}, label), make("code", {}, text), button);
  });
  return lines.length > 0 && make("ul", { className: "to-copy" }, ...lines);
}

function curveFigure([nameIndex, stepsIndex, values]) {
  const [kind, name] = details.curveNames[nameIndex];
  const x = details.steps[stepsIndex];
  const inGiB = kind === "bytes" && Math.max(...values) >= 2048;
  const unit = { bytes: inGiB ? "GiB" : "MiB", seconds: "seconds" }[kind] ?? "";
  const trace = {
    type: "scatter",
    mode: x.length > 40 && !values.includes(null) ? "lines" : "lines+markers",
    x,
    y: inGiB ? values.map((value) => value / 1024) : values,
    line: { color: unit ? "var(--quiet)" : "var(--link)" },
    marker: { size: 5 },
    hovertemplate: `%{y} ${unit} at step %{x}<extra></extra>`,
  };
  const layout = {
    height: 190,
    showlegend: false,
    xaxis: { title: { text: "step" }, zeroline: false },
    yaxis: { title: { text: unit }, exponentformat: "e", rangemode: unit ? "tozero" : "normal" },
  };
  const node = make("div", { className: "chart", style: "height: 190px" });
  watchChart(node, { data: [trace], layout });
  const gaps = values.includes(null) ? " (a gap is NaN or infinite)" : "";
  return make("figure", {}, make("figcaption", {}, name + gaps), node);
}

const linkIfKnown = (number) => (rowsByNumber.has(Number(number)) ? trialLink(number) : String(number));

// Its place in a population, and the parameters that it does not share with its parent.
function descent(number, { place, params = [] }) {
  if (!place) return false;
  const [generation, member, parent] = place;
  const before = new Map(details.trials[parent]?.params?.map(([name, value]) => [name, shared(value)]));
  const changes = params
    .filter(([name, value]) => parent in details.trials && before.get(name) !== shared(value))
    .map(([name, value]) => [shared(name).slice(1, -1), `${before.get(name) ?? "-"} → ${shared(value)}`]);
  const children = Object.keys(details.trials)
    .filter((other) => details.trials[other].place?.[2] === number)
    .flatMap((other, index) => [index ? ", " : "", trialLink(other)]);
  const how = changes.length ? ", with these changes:" : ".";
  const origin = parent === null ? [] : [" It continues from the files of trial ", linkIfKnown(parent), how];
  return part(
    "In the population",
    make("p", {}, `Generation ${generation}${member === null ? "" : `, member ${member}`}.`, ...origin),
    pairs(changes),
    children.length > 0 && make("p", {}, `It goes on as trial${children[2] ? "s" : ""} `, ...children, "."),
  );
}

function relatives(number, { retryOf = [] }) {
  const retries = Object.keys(details.trials).filter(
    (other) => details.trials[other].retryOf?.[0] === number,
  );
  const line = (words, other) => make("p", {}, words, linkIfKnown(other), ".");
  return [
    ...retryOf.map((other) => line("It repeats trial ", other)),
    ...retries.map((other) => line("It was run again as trial ", other)),
  ];
}

function trialParts(number) {
  const trial = details.trials[number];
  const { values = [], attempts = [] } = trial;
  const [params, attrs, memory, findings] = ["params", "attrs", "memory", "findings"].map((key) =>
    (trial[key] ?? []).map((texts) => texts.map(shared)),
  );
  const row = rowsByNumber.get(number);
  const block = (id, index) => index && make("pre", { id, tabIndex: 0 }, shared(index[0]));
  const gauges = table.columns.flatMap(({ name, kind }, column) =>
    kind === "memory" && name !== "peak" && row[column][1] !== null ? [[name, row[column][0]]] : [],
  );
  const thinned = "Not every point is drawn; freshsweep export has all that is stored.";
  const curves = trial.curves && make("div", { className: "blocks" }, ...trial.curves.map(curveFigure));
  const log = part("End of the log", block("trial-log", trial.log));
  return [
    ...values.map((value, index) =>
      make("p", {}, `${details.objectives[index] ?? "value"} `, make("b", {}, value)),
    ),
    trial.infeasible && make("p", {}, "It violates a constraint."),
    make("p", { className: "quiet" }, trial.facts),
    ...relatives(number, trial),
    descent(number, trial),
    part(trial.failed ? "Error" : "Reason", block("trial-error", trial.error)),
    trial.failed && log,
    part(
      "Findings",
      ...findings.map(([title, words]) => make("p", {}, make("b", {}, title), "\n", words)),
    ),
    make(
      "div",
      { className: "side-by-side" },
      make(
        "div",
        {},
        part("Parameters", pairs(params.map(([name, value]) => [name.slice(1, -1), value]))),
        part("Attributes", pairs(attrs)),
      ),
      part("Memory", pairs([...gauges, ...memory])),
    ),
    part("Curves", curves, trial.thinned && make("p", { className: "quiet" }, thinned)),
    part("To copy", copyRows(number, params, trial)),
    !trial.failed && log,
    part("Attempts", ...attempts.map((words) => make("p", { className: "quiet" }, words))),
  ].filter(Boolean);
}

function followAddress() {
  const number = Number(/^#trial-(\d+)$/.exec(location.hash)?.[1]);
  dialog.querySelectorAll(".chart").forEach(forgetChart);
  if (!rowsByNumber.has(number)) {
    dialog.close();
    element("trial-body").replaceChildren();
    cameFromPage = true;
    return;
  }
  details ??= JSON.parse(element("details").textContent);
  const outcome = rowsByNumber.get(number)[1][0];
  const rank = details.objectives.length > 1 ? ", on the Pareto front" : ", the best";
  const state = make("span", { className: "dot" }, outcome + (best.has(number) ? rank : ""));
  state.dataset.outcome = outcome;
  element("trial-title").replaceChildren(`Trial ${number} `, state);
  element("trial-body").replaceChildren(...trialParts(number));
  markRow(number);
  const place = placeInTable(number);
  for (const [id, step] of [["trial-before", -1], ["trial-after", 1]]) {
    const neighbour = place >= 0 && view.rows[place + step];
    element(id).disabled = !neighbour;
    element(id).onclick = () => location.replace(`#trial-${numberOf(neighbour)}`);
  }
  if (!dialog.open) dialog.showModal();
  element("trial-body").scrollTop = 0;
  for (const end of dialog.querySelectorAll("pre")) end.scrollTop = end.scrollHeight;
}

function setUpTrial() {
  addEventListener("hashchange", followAddress);
  element("trial-close").addEventListener("click", closeTrial);
  dialog.addEventListener("cancel", (event) => {
    event.preventDefault();
    closeTrial();
  });
  // The click that follows a tap on a chart, or ends a selection, must not count as one outside.
  let pressedOutside = false;
  dialog.addEventListener("pointerdown", ({ target }) => (pressedOutside = target === dialog));
  // All trials that are seen in a row share one entry of the history, so one Back closes them.
  dialog.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#trial-']");
    if (link) {
      event.preventDefault();
      location.replace(link.hash);
    } else if (event.target === dialog && pressedOutside) closeTrial();
    pressedOutside = false;
  });
  followAddress();
}
