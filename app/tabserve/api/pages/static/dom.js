// Strings go in as text nodes and never as markup, so a user's column names stay text.
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const byId = (id) => document.getElementById(id);

export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const count = (number) => number.toLocaleString("en");

// Text that is set again is read aloud again, and loses its selection.
export function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

// Each bar is {name, text, from, to, mark, against}, where from, to and mark lie between 0 and 1.
export function drawBars(container, bars) {
  container.replaceChildren(
    ...bars.flatMap(({ name, text, from = 0, to, mark, against }) => {
      const fill = element("span", { className: against ? "fill against" : "fill" });
      fill.style.left = `${100 * Math.min(from, to)}%`;
      fill.style.width = `${100 * Math.abs(to - from)}%`;
      const track = element("span", { className: "track" }, fill);
      if (mark !== undefined) track.append(element("span", { className: "mark", style: `left: ${100 * mark}%` }));
      return [
        element("span", {}, name),
        track,
        element("span", { className: "value" }, text),
      ];
    }),
  );
}
