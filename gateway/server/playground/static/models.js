// The model picker, and whether the picked model is ready.

import { get } from "./api.js";
import { byId, fill, h, say } from "./dom.js";
import { save, state } from "./state.js";

const POLL_MS = 2000;
const NOT_READY = {
  loading: "is still loading. A first start also downloads it. This page will notice when it is ready.",
  down: "is not running. The gateway's log has the cause. This page will notice when it is back.",
};

let cards = [];
let states = {};
let trouble = "Connecting to the gateway…";
let timer;
let onChange;

export const isReady = () => !trouble && states[state.model] === "ready";
export const has = (name) => cards.some((card) => card.id === name);
export const canSee = () => cards.some((card) => card.id === state.model && card.abilities.includes("see"));

export function start(changed) {
  onChange = changed;
  byId("model").onchange = (event) => {
    state.model = event.target.value;
    save();
    show();
  };
}

/** Whether the gateway answered. It asks again until every model is ready, unless only a key would help. */
export async function load() {
  clearTimeout(timer);
  let again;
  try {
    states = await get("playground/states");
    cards = (await get("v1/models")).data.filter((card) => card.abilities.includes("chat"));
    if (cards.length && !has(state.model)) state.model = cards[0].id;
    trouble = cards.length ? "" : "This gateway has no chat model that you may use.";
    again = cards.some((card) => states[card.id] !== "ready");
  } catch (error) {
    again = error.status !== 401;
    trouble = again ? `${error.message} Trying again…` : "This gateway needs a key. Enter one under “API key”.";
  }
  if (again) timer = setTimeout(load, POLL_MS);
  show();
  return !trouble;
}

export function show() {
  const select = byId("model");
  const names = cards.map((card) => card.id);
  // Filling it anew at every poll would close it while the user chooses.
  if (!names.length || String([...select.options].map((option) => option.value)) !== String(names)) {
    fill(select, (names.length ? names : ["No model"]).map((name) => h("option", { value: name }, name)));
  }
  select.disabled = !names.length;
  if (names.length) select.value = state.model;
  const status = trouble ? "" : (states[state.model] ?? "loading");
  say(byId("model-state"), status);
  byId("model-state").className = `badge ${status}`;
  say(byId("banner"), trouble || (isReady() ? "" : `${state.model} ${NOT_READY[status]}`));
  onChange();
}
