// Shows a report from a server that needs its key. A bundle is untrusted, so its report goes in a
// frame that runs no script.
import { call, problems, root } from "./api.js";
import { element } from "./dom.js";

const main = document.querySelector("main");
const response = await call(location.href.slice(root.length));
if (response.ok) {
  const frame = element("iframe", { title: "Report", sandbox: "allow-same-origin", srcdoc: await response.text() });
  // The frame is as tall as the report, so that the whole of it scrolls and prints.
  const fit = () => (frame.style.height = `${frame.contentDocument.documentElement.offsetHeight + 1}px`);
  frame.addEventListener("load", () => {
    document.title = frame.contentDocument.title;
    fit();
    addEventListener("resize", fit);
    matchMedia("print").addEventListener("change", fit);
  });
  main.append(frame);
} else {
  main.append(element("p", { role: "alert" }, (await problems(response))[0].msg));
}
