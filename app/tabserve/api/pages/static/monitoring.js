// Draws a model's versions, traffic, live accuracy and drift from the page's state.
import { modelPath } from "./api.js";
import { byId, count, drawBars, element, percent, setText } from "./dom.js";

const LARGE_DRIFT = 0.25;
const SHOWN_VERSIONS = 6;
const SHOWN_PERIODS = 14;
const NOTHING = "\u2013";

export function drawMonitoring({ models, model, metrics, offline }) {
  const own = metrics?.[model.name];
  byId("monitoring").classList.toggle("stale", offline);
  drawVersions(models.find(({ name }) => name === model.name) ?? model, own);
  drawTraffic(own?.traffic);
  drawLive(own?.live[model.version], own?.expected[model.version], Object.keys(own?.live ?? {}).length > 0);
  drawDrift(model, own?.drift[model.version]);
}

let drawnVersions;

function drawVersions({ name, version, versions, trial, accuracy }, metrics) {
  const shares = new Map([[version, percent(1 - (trial?.share ?? 0))]]);
  if (trial) shares.set(trial.version, trial.share === null ? "In shadow" : percent(trial.share));
  const shown = versions.toReversed().filter((each, at) => at < SHOWN_VERSIONS || shares.has(each));
  const rows = shown.map((number) => {
    const live = metrics?.live[number] ?? metrics?.shadow[number]?.live;
    const promised = number === version ? accuracy : live?.promised?.accuracy;
    return [
      number,
      shares.get(number) ?? "None",
      live ? `${percent(live.accuracy)} of ${count(live.rows)}` : NOTHING,
      promised ? percent(promised) : NOTHING,
    ];
  });
  setText("older", shown.length < versions.length ? `Older versions: ${versions.length - shown.length} more.` : "");
  // A link that is made again loses the focus.
  if (drawnVersions === JSON.stringify([name, rows])) return;
  drawnVersions = JSON.stringify([name, rows]);
  byId("versions").replaceChildren(...rows.map(([number, ...cells]) => {
    const link = element("a", { href: `${modelPath(name)}/report?version=${number}` }, `Version ${number}`);
    return element("tr", {}, element("th", { scope: "row" }, link), ...cells.map((text) => element("td", {}, text)));
  }));
}

function drawTraffic(traffic) {
  const latency = traffic?.latency.p95_ms;
  const figures = {
    Requests: traffic && count(traffic.requests),
    Rows: traffic && count(traffic.rows),
    Errors: traffic && count(traffic.errors),
    "p95 latency": latency ? `${Number(latency.toPrecision(2))} ms` : null,
  };
  byId("traffic").replaceChildren(
    ...Object.entries(figures).map(([name, text]) => element("div", {}, element("dt", {}, name), element("dd", {}, text ?? NOTHING))),
  );
}

function drawLive(live, expected, hasOutcomes) {
  const estimate = expected?.estimated_accuracy;
  let note = "Live accuracy shows once the server has a journal, and outcomes (true labels) arrive.";
  if (hasOutcomes) note = "No outcomes (true labels) have arrived for the current version yet.";
  if (estimate) note += ` Recent probabilities suggest about ${percent(estimate)}.`;
  if (live) note = live.has_fallen ? "Accuracy has fallen clearly below what training promised." : "Live accuracy over time, against what training promised:";
  setText("live-note", note);
  const periods = Object.entries(live?.periods ?? {}).slice(-SHOWN_PERIODS);
  const promised = live?.promised;
  drawBars(byId("live"), [...(promised ? [["Promised", promised]] : []), ...periods].map(([name, each]) => ({
    name,
    text: `${percent(each.accuracy)} of ${count(each.rows)}`,
    to: each.accuracy,
    mark: promised?.accuracy,
    against: Boolean(promised) && each.accuracy_interval[1] < promised.accuracy_interval[0],
  })));
}

function drawDrift(model, drift) {
  const ranked = Object.entries(drift?.features ?? {}).sort((a, b) => b[1] - a[1]);
  let note = drift ? `Drift shows from ${drift.min_rows} recent rows; there are ${drift.rows}. Trials on this page do not count.` : "";
  if (ranked.length) note = `Stability index over ${count(drift.rows)} recent rows. Over ${LARGE_DRIFT} is a large shift.`;
  if (model.schema.features.every(({ kind }) => kind === "text")) note = "Drift is not tracked for text.";
  setText("drift-note", note);
  drawBars(byId("drift"), ranked.map(([name, index]) => ({
    name,
    text: index.toFixed(2),
    to: Math.min(1, index / (2 * LARGE_DRIFT)),
    against: index > LARGE_DRIFT,
  })));
}
