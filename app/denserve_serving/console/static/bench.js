// Joins the form, the threshold and the region to the answer, its explanation and the curl line.
import { showAnswer } from "./answer.js";
import { explain, predict } from "./api.js";
import { showCurl } from "./curl.js";
import { byId, make, update } from "./dom.js";
import { showExplanation, showNoExplanation } from "./explanation.js";
import { buildForm } from "./form.js";
import { readPasted } from "./paste.js";
import { buildRegion, hasRegion } from "./region.js";
import { showSummary } from "./status.js";

const INTERVAL = 0.9;

/** Lists the versions that take traffic, each with its own features, threshold and scores. */
function versionsOf(model) {
  const others = ["canary", "shadow"].filter((role) => model[role]).map((role) => ({ ...model[role], role }));
  return [{ ...model, role: "live" }, ...others];
}

/** One model's row and threshold. They stay as the user left them while its versions come and go. */
export class Bench {
  #model; #form; #region; #reply; #identity; #featureNames;
  #threshold = null;
  #ticket = 0; // Replies may come out of order, and only that to the latest request is shown.
  #mustAskAgain = false;
  #onOutage;

  constructor(name, onOutage) {
    this.name = name;
    this.#onOutage = onOutage;
    byId("version").replaceChildren();
    byId("version").onchange = () => this.#openVersion();
    byId("fields").oninput = () => this.#markEdited();
    byId("fields").onchange = () => this.#ask();
    byId("form").onsubmit = (event) => { event.preventDefault(); this.#ask(); };
    byId("typical").onclick = () => this.#tryRow(this.#version.example);
    byId("threshold").oninput = (event) => { this.#threshold = event.target.valueAsNumber; this.#show(); };
    byId("paste").oninput = (event) => this.#paste(event.target.value);
    byId("paste").value = byId("paste-problem").textContent = byId("refusal").textContent = "";
    showNoExplanation("");
  }

  close() {
    this.#ticket++;
  }

  /** Takes the model as it is now. It asks again only if its versions have changed, or the service was away. */
  follow(model) {
    this.#model = model;
    byId("bench").hidden = byId("curl-card").hidden = model.version === null;
    if (model.version === null) return showSummary(model, null);
    const identity = JSON.stringify(versionsOf(model).map(({ version, role, created }) => [version, role, created]));
    if (identity !== this.#identity) {
      this.#identity = identity;
      this.#listVersions();
      this.#openVersion();
      return;
    }
    if (this.#mustAskAgain) this.#ask();
    this.#region?.retry();
  }

  get #version() {
    const versions = versionsOf(this.#model);
    return versions.find(({ role }) => role === byId("version").selectedOptions[0]?.dataset.role) ?? versions[0];
  }

  get #target() {
    return { model: this.name, version: this.#version.version };
  }

  get #interval() {
    return this.#version.max_interval >= INTERVAL ? { interval: INTERVAL } : {};
  }

  #listVersions() {
    const chosen = this.#version.role;
    const options = versionsOf(this.#model).map(({ version, role }) => {
      const option = make("option", { value: version, selected: role === chosen }, `${version} (${role})`);
      option.dataset.role = role;
      return option;
    });
    byId("version").replaceChildren(...options);
    byId("version-field").hidden = options.length < 2;
  }

  #openVersion() {
    const model = this.#model, version = this.#version, features = version.feature_details;
    if (JSON.stringify(model.features) !== this.#featureNames) {
      const typed = this.#form?.byName() ?? new Map();
      this.#featureNames = JSON.stringify(model.features);
      this.#form = buildForm(model.features);
      this.#form.write(model.features.map((name, index) => (typed.has(name) ? typed.get(name) : version.example[index])));
    }
    this.#form.describe(features);
    if (model.task !== "binary") this.#threshold = null;
    this.#region = hasRegion(features) ? buildRegion(model, features, this.#target, (row) => this.#tryRow(row)) : null;
    byId("region-card").hidden = !this.#region;
    byId("threshold-field").hidden = model.task !== "binary";
    showSummary(model, version);
    this.#ask();
  }

  #paste(text) {
    byId("paste-problem").textContent = "";
    if (!text.trim()) return;
    try {
      this.#tryRow(readPasted(text, this.#model.features));
    } catch (error) {
      byId("paste-problem").textContent = error.message;
    }
  }

  #tryRow(cells) {
    this.#form.write(cells);
    this.#ask();
  }

  #markStale(text) {
    byId("bench").classList.toggle("stale", Boolean(text));
    update(byId("stale"), ...(text ? [text] : []));
  }

  #markEdited() {
    this.#ticket++;
    this.#markStale("Out of date: press Enter");
    this.#show();
  }

  async #ask() {
    const ticket = ++this.#ticket, row = this.#form.read(), body = { ...this.#target, instances: [row] };
    this.#mustAskAgain = false;
    this.#markStale(this.#reply ? "Out of date: asking…" : "Asking…");
    this.#region?.setPoint(row);
    this.#show();
    const explaining = Promise.allSettled([explain(body)]);
    const [answer] = await Promise.allSettled([predict({ ...body, ...this.#interval })]);
    if (ticket !== this.#ticket) return;
    this.#reply = answer.value;
    byId("refusal").textContent = answer.reason?.message ?? "";
    showNoExplanation(answer.value ? "Explaining…" : "There is no answer to explain.");
    this.#markStale("");
    this.#show();
    if (answer.reason) {
      this.#mustAskAgain = answer.reason.isPassing;
      if (answer.reason.isPassing && !answer.reason.code) this.#onOutage();
      return;
    }
    const [explained] = await explaining;
    if (ticket !== this.#ticket) return;
    this.#mustAskAgain = explained.reason?.isPassing;
    if (explained.value) showExplanation(this.#model, this.#version, explained.value);
    else showNoExplanation(explained.reason.message);
  }

  #show() {
    const model = this.#model, row = this.#form.read();
    const threshold = this.#threshold ?? this.#version.threshold;
    byId("threshold").value = threshold ?? 0.5;
    byId("threshold-value").textContent = threshold ?? "none";
    showAnswer(model, this.#version, this.#reply, threshold, INTERVAL);
    this.#region?.setThreshold(threshold);
    showCurl({
      ...(versionsOf(model).length > 1 ? this.#target : { model: this.name }),
      instances: [Object.fromEntries(model.features.map((name, index) => [name, row[index]]))],
      ...(this.#threshold !== null && { threshold }),
      ...this.#interval,
    });
  }
}
