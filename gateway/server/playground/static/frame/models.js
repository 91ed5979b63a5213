// The model picker, and the true state of the gateway and of the picked model, which it polls.

import { ask } from "../api.js";
import { byId, fill, h, say } from "../dom.js";
import { state } from "../state.js";
import { save } from "../storage.js";

const POLL_MS = 2000;
const PATIENCE_MS = 4000;
const NOT_READY = {
  loading: "is still loading. A first start also downloads it.",
  waiting: "waits for the engine at its url to answer.",
  down: "is not running. The gateway's log has the cause.",
};

let overview = { models: [] };
/** The name that `overview.resolved` is for. */
let askedName;
/** Why the gateway gave no overview at the last poll, as the badge's word and the banner's sentence. */
let trouble = ["connecting", "Connecting to the gateway…"];
let polls = 0;
let timer;
let listeners;

/** The model that answers for the conversation's, which may be an alias. */
const picked = () =>
  overview.models.find(({ name }) => name === (askedName === state.model ? overview.resolved : state.model));

/** Only a model that is known not to answer holds a request back. All else is the gateway's to refuse. */
export const mayAnswer = () => !picked() || picked().state === "ready" || picked().has_fallback;
export const canSee = () => Boolean(picked()?.sees);
export const firstName = () => overview.models[0]?.name ?? "";

/** `changed()`, `connected(keyName)` after a poll that follows trouble or a new key, and `refused(error)` for a 401. */
export function start(given) {
  listeners = given;
  byId("model").onchange = ({ target }) => {
    state.model = target.value;
    save();
    poll();
  };
  poll();
}

export async function poll() {
  clearTimeout(timer);
  show();
  const [number, model] = [++polls, state.model];
  const asking = ask("states", { model }, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const answer = await asking.catch((error) => error);
  if (number !== polls) return;
  if (answer.status === 401) {
    [overview, trouble] = [{ models: [] }, ["no key", "This gateway needs a key. Enter one under “API key”."]];
    show();
    return listeners.refused(answer);
  }
  if (answer instanceof Error) {
    trouble = ["offline", `${answer.message} Trying again…`];
  } else {
    const isNew = trouble || answer.key !== overview.key;
    [overview, askedName, trouble] = [answer, model, null];
    if (isNew) listeners.connected(answer.key);
  }
  timer = setTimeout(poll, POLL_MS);
  show();
}

function status() {
  const model = picked();
  if (trouble) return trouble;
  if (!overview.models.length) return ["", "This gateway has no chat model that you may use."];
  if (!state.model || (!model && askedName !== state.model)) return ["", ""];
  if (!model) return ["unknown", `You have no chat model ${state.model} on this gateway. Pick another.`];
  const meanwhile = model.has_fallback ? "Its fallback is asked meanwhile." : "This page will notice when it is ready.";
  return [model.state, model.state === "ready" ? "" : `${model.name} ${NOT_READY[model.state]} ${meanwhile}`];
}

function show() {
  const select = byId("model");
  const names = [...new Set([...overview.models.map(({ name }) => name), state.model])].filter(Boolean);
  // Filling it anew at every poll would close it while the user chooses.
  if (String([...select.options].map((option) => option.value)) !== String(names)) {
    fill(select, names.length ? names.map((name) => h("option", { value: name }, name)) : noModel());
  }
  select.disabled = !overview.models.length;
  if (state.model && select.value !== state.model) select.value = state.model;
  const [word, sentence] = status();
  say(byId("model-state"), word);
  byId("model-state").dataset.word = word;
  say(byId("banner"), sentence);
  listeners.changed();
}

const noModel = () => h("option", { value: "" }, "No model");
