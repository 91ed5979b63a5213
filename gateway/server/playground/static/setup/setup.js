// The pane of tools and settings: its editors, its API, the examples, and the loading of a pasted request.

import { ask } from "../api.js";
import { byId, counted, h } from "../dom.js";
import { parse, valueOrText } from "../json.js";
import { APIS } from "../request/apis.js";
import { changeApi, conversationOf, isRequest, looksLikeRequest, problemsOf, toolsOf } from "../request/request.js";
import { state } from "../state.js";
import { save } from "../storage.js";
import * as controls from "./controls.js";
import { Editor } from "./editor.js";
import { EXAMPLES } from "./examples.js";

const SOURCES = { tools: "Assumed from the tools.", request: "Assumed from the pasted request.", user: "" };

/** The API that the user picked for the request in the Tools box. */
let pickedApi = "";
let onChange;

const editors = {
  tools: new Editor("tools", {
    read: readTools,
    onRead: toolsRead,
    onInput() {
      byId("import").hidden = true;
      if (!state.tools.trim()) pickedApi = "";
      changed();
    },
  }),
  schema: new Editor("schema", {
    read: async (body, signal) => ({
      ...(await ask("answer-schema", {}, { body, signal })),
      summary: "The schema is usable.",
    }),
    onInput: changed,
  }),
  fields: new Editor("fields", {
    read: (value) => ({ problems: problemsOf(value) }),
    onInput: changed,
  }),
};

/** `begin(conversation)` opens a new one, and `changed()` is called for each change that the user makes here. */
export function start(begin, changedHere) {
  onChange = changedHere;
  controls.start(() => {
    changed();
    editors.fields.refresh();
    editors.fields.check();
  });
  for (const select of [byId("api"), byId("import-api")]) {
    select.append(...Object.entries(APIS).map(([value, { title }]) => h("option", { value }, title)));
  }
  byId("api").onchange = ({ target }) => {
    changeApi(state, target.value);
    state.apiSource = "user";
    changed();
    refresh();
  };
  byId("import-api").onchange = ({ target }) => {
    pickedApi = target.value;
    editors.tools.refresh();
    check();
  };
  byId("tools").addEventListener("beforeinput", ({ target: { value: text, selectionStart, selectionEnd } }) => {
    const value = valueOrText(text);
    // Text that is not JSON may be a request that is being typed, so it counts only when all of it is replaced.
    const isReplaced = text.trim() && selectionEnd - selectionStart === text.length;
    if (value === text ? isReplaced && !looksLikeRequest(text) : !isRequest(value)) state.coveredTools = text;
  });
  byId("import-load").onclick = () => {
    const pasted = conversationOf(parse(state.tools), byId("import-api").value);
    const own = { isTouched: true, isPasted: true, apiSource: pickedApi ? "user" : "request" };
    state.tools = state.coveredTools;
    save();
    begin({ ...pasted, ...own });
  };
  const examples = byId("example");
  examples.append(...EXAMPLES.map(({ title }, index) => h("option", { value: index }, title)));
  examples.onchange = () => examples.value && begin(example(examples.value));
  examples.onblur = () => (examples.value = ""); // no sooner, or the arrow keys could reach only the first
}

export function example(index) {
  const { title, ...conversation } = EXAMPLES[index];
  return conversation;
}

function changed() {
  save();
  controls.show();
  onChange();
}

/** Shows a conversation that was just opened. */
export function show() {
  pickedApi = "";
  byId("import").hidden = true;
  controls.offerTools(null);
  refresh();
}

function refresh() {
  showApi();
  for (const editor of Object.values(editors)) editor.refresh();
  check();
}

function showApi() {
  byId("api").value = state.api;
  byId("api-source").textContent = SOURCES[state.apiSource];
  controls.show();
}

/** One at a time, since a key may be allowed only one request at once. */
export async function check() {
  for (const editor of Object.values(editors)) await editor.check();
}

async function readTools(value, signal) {
  const isWhole = isRequest(value);
  const api = isWhole ? pickedApi : state.apiSource === "tools" ? "" : state.api;
  const { tools, inner, outer } = isWhole ? { inner: [], outer: [] } : toolsOf(value, api);
  const reading = await ask("tools", { api }, { body: isWhole ? value : { tools }, signal });
  const placed = ({ path, message }) => ({ path: [...outer, ...path.slice(inner.length)], message });
  const leftOut = reading.left_out.length ? ` Left out: ${reading.left_out.join(", ")}.` : "";
  const summary = `${isWhole ? "A whole request, with" : "Read"} ${counted(reading.tools.length, "tool")}.${leftOut}`;
  return { ...reading, problems: reading.problems.map(placed), summary, isWhole };
}

function toolsRead({ api, tools = [], problems, isWhole }) {
  byId("import").hidden = !isWhole;
  if (isWhole) return (byId("import-api").value = api);
  pickedApi = "";
  controls.offerTools(problems.length && !tools.length ? null : tools);
  if (!api || api === state.api || byId("api").disabled) return;
  changeApi(state, api);
  showApi();
  editors.fields.refresh();
}
