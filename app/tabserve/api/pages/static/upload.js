// Sends a table to be scored, and draws what came of it.
import { forTable } from "./advice.js";
import { call, modelPath, problems } from "./api.js";
import { byId, element } from "./dom.js";

const SETTINGS = ["decimal", "delimiter", "encoding", "header", "sheet"];
const REASONS = 3;
// The server stops listing faults at this many.
const MOST_FAULTS = 20;

export const refusal = (msg) => ({ faults: [{ loc: [], msg }] });

// Gives {faults}, or else {download, href, by, notes}.
export async function scoreFile(file, { name, version }, signal) {
  const query = new URLSearchParams({ trial: true, version });
  for (const setting of SETTINGS) {
    if (byId(setting).value) query.set(setting, byId(setting).value);
  }
  // The server tells every other format from CSV by its content.
  const headers = { "Content-Type": "text/csv", Accept: "text/csv" };
  const send = (reasons) =>
    call(`${modelPath(name)}/predict_proba?${query}&reasons=${reasons}`, { method: "POST", headers, body: file, signal });
  const notes = [];
  let response = await send(byId("reasons").checked ? REASONS : 0);
  if (response.status === 413 && byId("reasons").checked) {
    notes.push("The table is too long to have reasons. Split it to get them.");
    response = await send(0);
  }
  if (!response.ok) return { faults: await problems(response) };
  if (response.headers.has("Tabserve-Notes")) notes.push(forTable(unescaped(response.headers.get("Tabserve-Notes"))));
  return {
    download: `${file.name.replace(/(\.[a-z]\w{0,6}){1,3}$/i, "")}-scored.csv`,
    // With a byte order mark, Excel reads the file as UTF-8.
    href: URL.createObjectURL(new Blob(["\ufeff", await response.blob()], { type: "text/csv" })),
    by: `version ${version} of ${name}`,
    notes,
  };
}

// A header holds only ASCII, so the server writes other characters as Python's escapes.
function unescaped(text) {
  return text.replace(/\\(x\w{2}|u\w{4}|U\w{8}|.)/g, (_, escape) => {
    if (escape.length > 1) return String.fromCodePoint(parseInt(escape.slice(1), 16));
    return escape === "\\" ? escape : " ";
  });
}

let drawn;

export function drawUpload(upload) {
  if (upload === drawn) return;
  if (drawn?.href) URL.revokeObjectURL(drawn.href);
  drawn = upload;
  const { busy, faults, download, href, by, notes = [] } = upload ?? {};
  const lines = faults ? faultLines(faults) : notes;
  const outcome = byId("scored");
  outcome.className = faults ? "error" : "";
  outcome.replaceChildren();
  if (busy) outcome.append(`Scoring ${busy}\u2026`);
  if (download) outcome.append(`Scored by ${by}, and saved as `, element("a", { href, download }, download), ".");
  outcome.append(...lines.map((line) => element("p", { className: faults ? "" : "soft" }, line)));
  if (lines.some((line) => line.includes(" below"))) byId("settings").open = true;
}

function faultLines(faults) {
  const lines = faults.map(({ loc, msg }) => {
    const column = loc.length > 1 && typeof loc.at(-1) === "string" ? `${loc.at(-1)}: ` : "";
    return column + forTable(msg);
  });
  if (faults.length === MOST_FAULTS) return [`The first ${MOST_FAULTS} faults:`, ...lines];
  return faults.length > 1 ? [`${faults.length} faults:`, ...lines] : lines;
}
