// Follows the store, the model named in the address, and the key.
import { showAccuracy, showNoAccuracy } from "./accuracy.js";
import { forgetKey, hasKey, keepKey, listModels, readAccuracy, readDrift, readModel } from "./api.js";
import { Bench } from "./bench.js";
import { byId, make, update } from "./dom.js";
import { showDrift, showNoDrift, showStatus } from "./status.js";

const REFRESH_MILLISECONDS = 5000, RETRY_MILLISECONDS = 1000;
let latest = 0, timer, bench;
let wanted = nameInAddress(); // Once a model has been shown, no other takes its place unasked.

function nameInAddress() {
  return new URLSearchParams(`name=${location.hash.slice(1)}`).get("name") || null;
}

function showProblem(text) {
  update(byId("problem"), ...(text ? [text] : []));
}

function showPicker(models) {
  const isKnown = models.some(({ name }) => name === wanted);
  const prompt = isKnown ? [] : [make("option", { value: "", disabled: true }, "Choose…")];
  update(byId("models"), ...prompt, ...models.map(({ name }) => make("option", { value: name }, name)));
  byId("models").value = isKnown ? wanted : "";
  byId("picker").hidden = !models.length;
}

function showModel(model) {
  document.title = `${model.name} · denserve`;
  if (bench?.name !== model.name) {
    bench?.close();
    bench = new Bench(model.name, refresh);
    showNoDrift("");
    showNoAccuracy("");
  }
  showStatus(model);
  bench.follow(model);
  byId("model").hidden = false;
}

function askForKey() {
  showProblem(hasKey() ? "That key was not accepted." : "");
  forgetKey();
  byId("model").hidden = byId("forget").hidden = byId("picker").hidden = true;
  byId("sign-in").hidden = false;
  byId("key").focus();
}

async function load(isLatest) {
  const store = await listModels();
  if (!isLatest()) return;
  const names = store.models.map(({ name }) => name);
  wanted ??= names.includes(store.default) ? store.default : names[0];
  byId("sign-in").hidden = true;
  byId("forget").hidden = !hasKey();
  showPicker(store.models);
  if (!names.includes(wanted)) {
    byId("model").hidden = true;
    const missing = wanted ? `The store has no model named "${wanted}".` : "The store has no models. Add one with denserve train.";
    return showProblem(store.error ?? missing);
  }
  const model = await readModel(wanted);
  if (!isLatest()) return;
  showProblem(store.error);
  showModel(model);
  const [drift, accuracy] = await Promise.allSettled([readDrift(model.name), readAccuracy(model.name)]);
  if (!isLatest()) return;
  if (drift.value) showDrift(drift.value);
  else showNoDrift(drift.reason.message);
  if (accuracy.value) showAccuracy(accuracy.value);
  else showNoAccuracy(accuracy.reason.message);
}

async function refresh() {
  const ticket = ++latest, isLatest = () => ticket === latest;
  let pause = REFRESH_MILLISECONDS;
  clearTimeout(timer);
  try {
    await load(isLatest);
  } catch (error) {
    if (!isLatest()) return;
    if (error.code === "no_valid_key") return askForKey();
    showProblem(`${error.message} What this page shows may be out of date.`);
    pause = RETRY_MILLISECONDS;
  }
  if (isLatest() && !document.hidden) timer = setTimeout(refresh, pause);
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  keepKey(byId("key").value.trim());
  event.target.reset();
  refresh();
};
byId("forget").onclick = () => { forgetKey(); location.reload(); };
byId("models").onchange = (event) => { location.hash = encodeURIComponent(event.target.value); };
addEventListener("hashchange", () => {
  wanted = nameInAddress();
  byId("model").hidden = true;
  refresh();
});
document.addEventListener("visibilitychange", () => { if (!document.hidden && byId("sign-in").hidden) refresh(); });
refresh();
