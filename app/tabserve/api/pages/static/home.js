// The home page. Events and replies change `state`, and `draw` shows it; nothing else writes to the
// page. Its requests are trials, which the server leaves out of traffic and drift.
import { call, getJson, modelPath, problems, root, storedKey } from "./api.js";
import { byId, setText } from "./dom.js";
import { buildForm } from "./form.js";
import { drawMonitoring } from "./monitoring.js";
import { snippets } from "./snippets.js";
import { drawUpload, refusal, scoreFile } from "./upload.js";
import { drawAnswer, drawModels } from "./views.js";

const FOLLOW_MS = 2000;
const TYPING_MS = 120;

const nameInUrl = () => new URLSearchParams(`name=${location.hash.slice(1)}`).get("name");
// A model that was deleted and trained again has the same name and version, but a later date.
const identity = (model) => model && `${model.name}/${model.version}/${model.created}`;

const state = {
  models: null, // The server's list, once it has answered.
  name: nameInUrl(),
  gone: null, // The model that was chosen, if the server no longer has it.
  model: null, // The chosen model in full.
  metrics: null,
  offline: false,
  // An answer names the request that it is for, so it is current only while that is the form's.
  answer: null,
  files: [], // What was last chosen to be scored.
  upload: null,
};
let form, typing;
let pending = new AbortController();
let uploading = new AbortController();

const request = () => state.model && `${identity(state.model)} ${JSON.stringify(form.record())}`;

function draw() {
  drawModels(state);
  if (!state.model) return;
  const url = `${root}${modelPath(state.name)}/predict_proba`;
  const snippet = snippets[byId("language").value](url, form.record(), Boolean(storedKey()));
  if (byId("snippet").textContent !== snippet) setText("copy", "Copy");
  setText("snippet", snippet);
  drawAnswer(state, form, !state.offline && state.answer?.request === request());
  drawMonitoring(state);
  drawUpload(state.upload);
}

function update(changes) {
  Object.assign(state, changes);
  draw();
}

// Keeps the page in step with the server's models, versions and traffic.
async function follow() {
  const { models } = await getJson("models");
  const chosen = models.find(({ name }) => name === state.name) ?? models[0];
  if (chosen && chosen.name !== state.name) choose(chosen.name, state.name);
  update({ models, offline: false, model: chosen ? state.model : null });
  if (!chosen) return;
  if (identity(chosen) !== identity(state.model)) {
    const model = await getJson(modelPath(chosen.name));
    if (model.name !== state.name) return;
    const focused = document.activeElement.id;
    form = buildForm(byId("record"), model, savedValues(model.name));
    update({ model, answer: null, metrics: null });
    byId(focused)?.focus();
  }
  if (state.answer?.request !== request() || state.answer.failed) predict().catch(noteFailure);
  update({ metrics: (await getJson("metrics?format=json")).models });
}

function choose(name, gone = null) {
  uploading.abort();
  history.replaceState(null, "", `#${encodeURIComponent(name)}`);
  update({ name, gone, model: null, files: [], upload: null });
}

// The values outlast a reload, going back, and a new version.
const savedValues = (name) => new Map(JSON.parse(sessionStorage.getItem(`tabserve-values-${name}`) ?? "[]"));
const saveValues = (values) => sessionStorage.setItem(`tabserve-values-${state.name}`, JSON.stringify([...values]));

async function predict() {
  if (!state.model || (pending.request === request() && !pending.done)) return;
  pending.abort();
  const own = (pending = Object.assign(new AbortController(), { request: request() }));
  const options = { method: "POST", body: JSON.stringify(form.record()), signal: own.signal };
  const { name, version } = state.model;
  const post = (route) => call(`${modelPath(name)}/${route}?trial=true&version=${version}`, options);
  try {
    const response = await post("predict_proba");
    if (!response.ok) {
      const faults = await problems(response);
      if (!own.signal.aborted) update({ answer: { request: own.request, faults, failed: response.status !== 422 } });
      return;
    }
    const answer = { request: own.request, prediction: await response.json() };
    update({ answer });
    const explanation = await post("explain").then((reply) => (reply.ok ? reply.json() : null)).catch(() => null);
    if (!own.signal.aborted) update({ answer: { ...answer, explanation } });
  } finally {
    own.done = true;
  }
}

async function scoreFiles(files) {
  if (!files.length || !state.model) return;
  uploading.abort();
  const { signal } = (uploading = new AbortController());
  if (files.length > 1) return update({ files: [], upload: refusal("Choose one file at a time.") });
  const [file] = files;
  update({ files, upload: { busy: file.name } });
  const upload = await scoreFile(file, state.model, signal).catch(() => refusal(`${file.name} could not be sent. Try again.`));
  if (signal.aborted) return;
  update({ upload });
  byId("scored").querySelector("a")?.click();
}

async function copySnippet() {
  // The clipboard exists only on secure pages, so elsewhere the text is left selected.
  getSelection().selectAllChildren(byId("snippet"));
  await navigator.clipboard?.writeText(byId("snippet").textContent);
  byId("copy").textContent = navigator.clipboard ? "Copied" : "Selected";
}

function noteFailure(error) {
  if (error.name !== "AbortError") update({ offline: true });
}

// `target` is an element's id, or the window.
function on(target, type, handler) {
  const node = typeof target === "string" ? byId(target) : target;
  node.addEventListener(type, (event) => Promise.resolve(handler(event)).catch(noteFailure));
}

on("model", "change", () => {
  choose(byId("model").value);
  return follow();
});
on(window, "hashchange", () => {
  choose(nameInUrl());
  return follow();
});
on("reset", "click", () => {
  saveValues(new Map());
  form = buildForm(byId("record"), state.model, new Map());
  draw();
  return predict();
});
on("record", "submit", (event) => event.preventDefault());
on("record", "input", () => {
  saveValues(form.values());
  draw();
  clearTimeout(typing);
  typing = setTimeout(() => predict().catch(noteFailure), TYPING_MS);
});
on("language", "change", draw);
on("copy", "click", copySnippet);
on("file", "change", ({ target }) => {
  const files = [...target.files];
  target.value = ""; // Otherwise choosing the same file again would be no change.
  return scoreFiles(files);
});
on("settings", "change", () => scoreFiles(state.files));
// A file may be dropped anywhere. The browser would otherwise leave the page to show it.
for (const type of ["dragover", "dragleave", "drop"]) {
  on(window, type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    byId("drop").classList.toggle("over", type === "dragover");
    if (type === "drop") return scoreFiles([...event.dataTransfer.files]);
  });
}

for (;;) {
  if (!document.hidden || !state.models) await follow().catch(noteFailure);
  await new Promise((resolve) => setTimeout(resolve, FOLLOW_MS));
}
