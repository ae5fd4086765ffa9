// Opens a version's training report, in a frame where no script runs.
import { hasKey, readReport, reportPath } from "./api.js";
import { byId, make } from "./dom.js";

const dialog = byId("report"), link = byId("report-link");

function frameOf(srcdoc, title) {
  // With its origin, the frame can be given the focus, and can pass Escape on.
  const frame = make("iframe", { sandbox: "allow-same-origin", title, srcdoc, tabIndex: 0 });
  frame.onload = () => {
    frame.contentWindow.addEventListener("keydown", ({ key }) => { if (key === "Escape") dialog.close(); });
    frame.contentWindow.focus();
  };
  return frame;
}

export async function openReport(name, version) {
  const [{ value: page, reason: error }] = await Promise.allSettled([readReport(name, version)]);
  URL.revokeObjectURL(link.href);
  link.hidden = Boolean(error);
  // A link cannot carry a key. A blob keeps this page's policy.
  link.href = hasKey() && page ? URL.createObjectURL(new Blob([page], { type: "text/html" })) : reportPath(name, version);
  const title = `Training report of ${name}, version ${version}`;
  byId("report-page").replaceChildren(error ? make("p", { className: "problem" }, error.message) : frameOf(page, title));
  dialog.showModal();
}
