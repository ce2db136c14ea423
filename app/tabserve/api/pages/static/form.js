// The form for one record, built from a model's schema.
import { element } from "./dom.js";

const short = (number) => Number(number.toPrecision(6));

function choicesOf(feature, model) {
  if (feature.kind === "boolean") return ["true", "false"];
  return model.zero_or_one.includes(feature.name) ? [0, 1] : [...feature.categories, ...feature.allowed];
}

function control(feature, choices, id) {
  const options = choices.map((value) => element("option", { value }, String(value)));
  if (feature.kind === "text") return [element("textarea", { id, rows: 3 })];
  if (feature.open) {
    const input = element("input", { id, autocomplete: "off" });
    input.setAttribute("list", `${id}-list`);
    return [input, element("datalist", { id: `${id}-list` }, ...options)];
  }
  if (options.length) {
    if (feature.optional) options.push(element("option", { value: "" }, "(missing)"));
    return [element("select", { id }, ...options)];
  }
  if (feature.kind === "date" && Number.isInteger(feature.low) && Number.isInteger(feature.high)) {
    return [element("input", { id, type: "date" })];
  }
  // Not type="number": the server is the one judge of a value, and says what is wrong with it.
  const inputMode = feature.kind === "number" && feature.low >= 0 ? "decimal" : "text";
  return [element("input", { id, inputMode, autocomplete: "off" })];
}

function hint(feature) {
  const parts = [feature.description];
  if (feature.kind === "number" && feature.low !== null) {
    parts.push(`Seen: ${short(feature.low)} to ${short(feature.high)}.`);
  }
  if (feature.kind === "date" && !Number.isInteger(feature.high)) parts.push("As YYYY-MM-DD HH:MM.");
  if (feature.optional) parts.push("May be empty.");
  return parts.filter(Boolean).join(" ");
}

function typed(feature, text) {
  if (text.trim() === "") return null;
  if (feature.kind === "boolean") return text === "true";
  const isNumber = feature.kind === "number" && /^\s*[-+\d.e]+\s*$/i.test(text) && Number.isFinite(Number(text));
  return isNumber ? Number(text) : text;
}

// `saved` maps a feature's name to what was last typed for it.
export function buildForm(form, model, saved) {
  const fields = model.schema.features.map((feature, at) => {
    const id = `field-${at}`;
    const [input, ...rest] = control(feature, choicesOf(feature, model), id);
    input.value = saved.get(feature.name) ?? feature.example ?? "";
    // What was chosen for an earlier version may not be a choice in this one.
    if (input.selectedIndex === -1) input.value = feature.example ?? "";
    input.setAttribute("aria-describedby", `${id}-note ${id}-hint`);
    const note = element("p", { id: `${id}-note` });
    const label = element("label", { htmlFor: id }, feature.name, " ", element("small", {}, feature.unit ?? ""));
    const small = element("small", { id: `${id}-hint` }, hint(feature));
    return { feature, input, note, box: element("div", { className: "field" }, label, input, ...rest, note, small) };
  });
  form.replaceChildren(...fields.map((field) => field.box));
  return {
    record: () => Object.fromEntries(fields.map(({ feature, input }) => [feature.name, typed(feature, input.value)])),
    values: () => new Map(fields.map(({ feature, input }) => [feature.name, input.value])),
    // `notes` maps a feature's name to a message. `kind` is "error" or "warning".
    annotate(notes, kind) {
      for (const { feature, input, note } of fields) {
        note.textContent = notes.get(feature.name) ?? "";
        note.className = kind;
        input.ariaInvalid = String(kind === "error" && notes.has(feature.name));
      }
    },
  };
}
