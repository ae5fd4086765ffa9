// Calls the service, with the key if there is one.

const KEY = "denserve-key";
const READ_MILLISECONDS = 10_000, ASK_MILLISECONDS = 60_000;

export const storedKey = () => sessionStorage.getItem(KEY);
export const hasKey = () => storedKey() !== null;
export const keepKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);
const authorization = () => (hasKey() ? { Authorization: `Bearer ${storedKey()}` } : {});

/** An error has the service's `code`, and `isPassing` if the same call may work later. */
async function call(path, read, { headers, ...options } = {}, milliseconds = READ_MILLISECONDS) {
  let reply;
  try {
    const signal = AbortSignal.timeout(milliseconds);
    reply = await fetch(path, { ...options, signal, cache: "no-store", headers: { ...headers, ...authorization() } });
    if (reply.ok) return await reply[read]();
  } catch {
    throw Object.assign(new Error("The service does not answer."), { isPassing: true });
  }
  const { error = `The service answered ${reply.status}.`, code } = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(error), { code, isPassing: reply.status >= 500 || reply.status === 401 });
}

// The header keeps rows tried here out of drift, the prediction log and a canary's agreement.
const post = (path, body) =>
  call(path, "json", { method: "POST", headers: { "X-Made-Up": "1" }, body: JSON.stringify(body) }, ASK_MILLISECONDS);
const modelPath = (name) => `models/${encodeURIComponent(name)}`;

export const reportPath = (name, version) => `${modelPath(name)}/versions/${version}/report`;
export const predict = (body) => post("predict", body);
export const explain = (body) => post("explain", body);
export const listModels = () => call("models?brief=true", "json");
export const readModel = (name) => call(modelPath(name), "json");
export const readDrift = (name) => call(`${modelPath(name)}/drift`, "json");
export const readAccuracy = (name) => call(`${modelPath(name)}/accuracy`, "json");
export const readReport = (name, version) => call(reportPath(name, version), "text");
