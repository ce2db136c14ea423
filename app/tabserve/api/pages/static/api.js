// Calls the public API, and asks for the key if the server wants one.
import { element } from "./dom.js";

// Relative to this script, so that a proxy may serve the pages under any prefix.
export const root = new URL("..", import.meta.url).href;
export const modelPath = (name) => `models/${encodeURIComponent(name)}`;

const KEY = "tabserve-key";
// A server that takes this long to describe itself is taken to be gone.
const GET_MS = 15000;

export const storedKey = () => sessionStorage.getItem(KEY);
export const storeKey = (key) => sessionStorage.setItem(KEY, key.trim());
export const forgetKey = () => sessionStorage.removeItem(KEY);

let asking = null;

function askForKey() {
  asking ??= new Promise((resolve) => {
    const input = element("input", { type: "password", required: true, pattern: "[ -~]+" });
    const hint = storedKey() ? "That key was refused. Try again." : "This server needs its API key.";
    const form = element(
      "form",
      { method: "dialog" },
      element("p", {}, hint),
      element("label", {}, "API key", input),
      element("button", {}, "Continue"),
    );
    const dialog = element("dialog", { id: "key-dialog", ariaLabel: "API key" }, form);
    dialog.addEventListener("close", () => {
      if (input.validity.valid) storeKey(input.value);
      dialog.remove();
      asking = null;
      resolve();
    });
    document.body.append(dialog);
    dialog.showModal();
  });
  return asking;
}

export async function call(path, options = {}) {
  for (;;) {
    const key = storedKey();
    const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
    const signal = options.method ? options.signal : AbortSignal.timeout(GET_MS);
    const response = await fetch(root + path, { ...options, headers, signal });
    if (response.status !== 401) return response;
    if (key === storedKey()) await askForKey();
  }
}

// A refusal as a list of {loc, msg}, whichever of its two shapes it came in.
export async function problems(response) {
  const content = await response.json().catch(() => null);
  const detail = content?.detail ?? `The server failed with error ${response.status}.`;
  return Array.isArray(detail) ? detail : [{ loc: [], msg: detail }];
}

export async function getJson(path) {
  const response = await call(path);
  if (!response.ok) throw new Error((await problems(response))[0].msg);
  return response.json();
}
