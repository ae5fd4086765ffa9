// Follows the store, the model named in the address, and the key.
import { showAccuracy, showNoAccuracy } from "./accuracy.js";
import { forgetKey, hasKey, keepKey, listModels, readAccuracy, readDrift } from "./api.js";
import { openBench } from "./bench.js";
import { byId, make, update } from "./dom.js";
import { showDrift, showNoDrift, showStatus } from "./status.js";

const REFRESH_MILLISECONDS = 5000;
let latest = 0, benched;

const address = (name) => `#${encodeURIComponent(name)}`;

function showModels(models, chosen) {
  const focused = document.activeElement.closest("nav a")?.hash;
  update(byId("models"), ...models.map(({ name }) =>
    make("a", { href: address(name), ariaCurrent: name === chosen?.name ? "page" : null }, name)));
  if (focused) [...byId("models").children].find((link) => link.hash === focused)?.focus();
}

function showModel(model) {
  showStatus(model);
  byId("bench").hidden = byId("curl-card").hidden = model.version === null;
  const identity = JSON.stringify([model.name, model.version, model.canary?.version, model.shadow?.version]);
  if (identity === benched) return;
  benched = identity;
  showNoDrift("");
  showNoAccuracy("");
  if (model.version !== null) openBench(model);
}

function askForKey() {
  if (hasKey()) update(byId("problem"), "That key was not accepted.");
  forgetKey();
  benched = undefined;
  showModels([]);
  byId("model").hidden = byId("forget").hidden = true;
  byId("sign-in").hidden = false;
  byId("key").focus();
}

async function refresh() {
  const ticket = ++latest;
  const [{ value: store, reason: error }] = await Promise.allSettled([listModels()]);
  if (ticket !== latest) return;
  if (error) return error.code === "no_valid_key" ? askForKey() : update(byId("problem"), error.message);
  const model = store.models.find(({ name }) => address(name) === location.hash)
    ?? store.models.find(({ name }) => name === store.default) ?? store.models[0];
  byId("problem").textContent = store.error ?? (model ? "" : "The store has no models. Add one with denserve train.");
  byId("sign-in").hidden = true;
  byId("forget").hidden = !hasKey();
  byId("model").hidden = !model;
  showModels(store.models, model);
  if (!model) return;
  showModel(model);
  const [drift, accuracy] = await Promise.allSettled([readDrift(model.name), readAccuracy(model.name)]);
  if (ticket !== latest) return;
  if (drift.value) showDrift(drift.value);
  else showNoDrift(drift.reason.message);
  if (accuracy.value) showAccuracy(accuracy.value);
  else showNoAccuracy(accuracy.reason.message);
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  keepKey(byId("key").value.trim());
  event.target.reset();
  refresh();
};
byId("forget").onclick = () => { forgetKey(); location.reload(); };
addEventListener("hashchange", refresh);
setInterval(() => { if (!document.hidden && byId("sign-in").hidden) refresh(); }, REFRESH_MILLISECONDS);
refresh();
