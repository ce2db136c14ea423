// Draws the models and the answer from the page's state.
import { forRecord } from "./advice.js";
import { modelPath } from "./api.js";
import { byId, count, drawBars, element, percent, setText } from "./dom.js";

const SHOWN = 10;

function status({ models, gone, offline }) {
  if (offline) return "The server is not answering. Trying again\u2026";
  if (!models) return "Loading\u2026";
  if (!models.length) return "No model is loaded. This page will show one as soon as it is trained.";
  return gone ? `The server has no model called ${gone} now, so this page shows another.` : "";
}

export function drawModels(state) {
  const { models, name, model } = state;
  setText("status", status(state));
  byId("content").hidden = !models?.length;
  byId("columns").hidden = !model;
  const names = (models ?? []).map((each) => each.name);
  if (names.join("/") !== [...byId("model").options].map((each) => each.value).join("/")) {
    byId("model").replaceChildren(...names.map((value) => element("option", { value }, value)));
  }
  if (byId("model").value !== name) byId("model").value = name;
  setText("description", model?.description ?? "");
  setText("limits", model?.limits.join(" ") ?? "");
  setText("facts", model ? facts(model) : "");
  byId("report").hidden = !model;
  byId("report").href = `${modelPath(name)}/report`;
}

function facts({ version, schema, evaluation, provenance }) {
  return [
    `Version ${version}`,
    schema.target && `predicts ${schema.target}`,
    evaluation && `accuracy ${percent(evaluation.accuracy)} (${evaluation.accuracy_interval.map(percent).join(" to ")})`,
    evaluation && `always guessing the commonest label gives ${percent(evaluation.baseline_accuracy)}`,
    `${count(provenance.rows)} rows`,
  ].filter(Boolean).join(" \u00b7 ");
}

export function drawAnswer({ model, answer, offline }, form, isCurrent) {
  const { prediction, explanation } = answer ?? {};
  const faults = (answer?.faults ?? []).map(({ loc, msg }) => ({ field: loc[1], message: forRecord(msg) }));
  byId("answer").ariaBusy = String(!isCurrent && !offline);
  byId("result").classList.toggle("stale", !isCurrent);
  byId("result").hidden = !prediction;
  setText("answer-title", model.schema.target ? `Predicted ${model.schema.target}` : "Prediction");
  setText("rule", model.rule?.description ?? "");
  setText("problem", faults.map(({ field, message }) => (field ? `${field}: ${message}` : message)).join("\n"));
  setText("brief", isCurrent ? brief(prediction, faults) : "\u2026");
  if (!prediction) {
    setText("label", "");
    return form.annotate(new Map(faults.map(({ field, message }) => [field, message])), "error");
  }
  form.annotate(new Map(prediction.warnings.map(({ feature, message }) => [feature, message])), "warning");
  setText("label", String(prediction.label));
  setText("probability", percent(prediction.probability));
  const ranked = strongest(prediction.probabilities);
  drawBars(byId("probabilities"), ranked.map(([name, share]) => ({ name, text: percent(share), to: share })));
  drawExplanation(explanation);
}

function brief(prediction, [fault]) {
  if (prediction) return `${prediction.label} ${percent(prediction.probability)}`;
  return fault.field ? `Check ${fault.field}.` : fault.message;
}

// It is undefined while it is on its way, and null if it failed.
function drawExplanation(explanation) {
  if (!explanation) {
    setText("base", explanation === null ? "The reasons could not be worked out." : "Working out the reasons\u2026");
    return drawBars(byId("contributions"), []);
  }
  const { label, base, contributions, exact } = explanation;
  const ranked = strongest(contributions);
  const scale = 2 * Math.max(0.01, ...ranked.map(([, value]) => Math.abs(value)));
  setText("base", `On typical rows, ${label} gets ${percent(base)}. Each value moves that by ${exact ? "" : "about "}so many points:`);
  drawBars(byId("contributions"), ranked.map(([name, value]) => ({
    name,
    text: points(value),
    from: 0.5,
    to: 0.5 + value / scale,
    against: value < 0,
  })));
}

// The largest values as [name, value], and then the sum of the others.
function strongest(values) {
  const ranked = Object.entries(values).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const rest = ranked.splice(SHOWN);
  if (rest.length) ranked.push([`${rest.length} more`, rest.reduce((sum, [, value]) => sum + value, 0)]);
  return ranked;
}

function points(share) {
  const size = Math.abs(100 * share).toFixed(1);
  if (Number(size) === 0) return size;
  return `${share < 0 ? "\u2212" : "+"}${size}`;
}
