// Calls the service, with the key if there is one.

const KEY = "denserve-key";

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const keepKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);
export const authorization = () => (hasKey() ? { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` } : {});

async function call(path, { headers, ...options } = {}) {
  const reply = await fetch(path, { ...options, cache: "no-store", headers: { ...headers, ...authorization() } })
    .catch(() => Promise.reject(new Error("The service does not answer.")));
  if (reply.ok) return reply;
  const { error = `The service answered ${reply.status}.`, code } = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(error), { code });
}

// The header keeps rows tried here out of drift and the prediction log.
const post = async (path, body) =>
  (await call(path, { method: "POST", headers: { "X-Made-Up": "1" }, body: JSON.stringify(body) })).json();
const modelPath = (name) => `models/${encodeURIComponent(name)}`;

export const predict = (body) => post("predict", body);
export const explain = (body) => post("explain", body);
export const listModels = async () => (await call("models")).json();
export const readDrift = async (name) => (await call(`${modelPath(name)}/drift`)).json();
export const readAccuracy = async (name) => (await call(`${modelPath(name)}/accuracy`)).json();
export const readReport = async (name, version) => (await call(`${modelPath(name)}/versions/${version}/report`)).text();
