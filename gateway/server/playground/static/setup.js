// The pane of tools and settings.

import { post } from "./api.js";
import { byId, counted, fill, h } from "./dom.js";
import { Editor } from "./editor.js";
import { EXAMPLES } from "./examples.js";
import { isObject } from "./json.js";
import { setupOf, stateOf } from "./request.js";
import { DEFAULTS, save, state } from "./state.js";

const CHOICES = { auto: "The model decides", required: "Must call a tool", none: "Must not call" };
const controls = document.querySelectorAll("[data-setting]");
const property = (control) => (control.type === "checkbox" ? "checked" : "value");

let pastedRequest = null;

const editors = {
  tools: new Editor("tools", {
    read: (text, signal) => post("playground/tools", text, signal),
    summary({ tools, left_out: leftOut, request }) {
      const ready = `${request ? "A whole request, with " : "Ready: "}${counted(tools.length, "tool")}.`;
      return leftOut.length ? `${ready} Left out: ${leftOut.join(", ")}.` : ready;
    },
    onRead(reading) {
      pastedRequest = reading?.request;
      byId("import").hidden = !pastedRequest;
      if (!reading?.problems.length) offerChoices((reading?.tools ?? []).map((tool) => tool[tool.type].name));
    },
  }),
  answer: new Editor("answer", {
    read: (text, signal) => post("playground/answer-schema", text, signal),
    summary: () => "The schema is usable.",
  }),
  extra: new Editor("extra", {
    read: (text) => ({ problems: isObject(JSON.parse(text)) ? [] : [{ path: [], message: "Expected an object." }] }),
  }),
};

/** `replace({settings, messages, …})` is called when the user loads an example or a pasted request. */
export function start(replace) {
  for (const control of controls) {
    control.oninput = () => {
      state.settings[control.dataset.setting] = control[property(control)];
      byId("answer-part").hidden = state.settings.answerMode !== "schema";
      save();
    };
  }
  const examples = byId("example");
  examples.append(...EXAMPLES.map(({ title }, index) => h("option", { value: index }, title)));
  examples.onchange = () => examples.value && replace(fromExample(EXAMPLES[examples.value]));
  examples.onblur = () => (examples.value = ""); // no sooner, or the arrow keys could reach only the first
  byId("import").onclick = () => replace({ ...stateOf(pastedRequest), draft: "" });
}

export function fromExample({ settings, draft } = EXAMPLES[0]) {
  return { settings: { ...DEFAULTS, ...settings }, messages: [], draft };
}

/** Shows the settings as they now are. */
export function refresh() {
  const named = JSON.parse(state.settings.choice).function?.name;
  offerChoices(named ? [named] : []);
  for (const control of controls) control[property(control)] = state.settings[control.dataset.setting];
  byId("answer-part").hidden = state.settings.answerMode !== "schema";
  for (const editor of Object.values(editors)) editor.refresh();
}

/** One at a time, since a key may be allowed only one request at once. */
export async function check() {
  for (const editor of Object.values(editors)) await editor.check();
}

/** The settings as `setupOf` gives them. Throws, with words for the user, if they cannot be sent. */
export async function current() {
  const { settings } = state;
  const tools = (await usable(editors.tools, "The tools have"))?.tools ?? [];
  if (settings.answerMode === "schema" && !(await usable(editors.answer, "The answer schema has"))) {
    throw new Error("The answer format needs a schema.");
  }
  await usable(editors.extra, "The further request fields have");
  return setupOf(state.model, settings, tools);
}

async function usable(editor, subject) {
  const { reading, problem, error } = await editor.check();
  if (error || problem) throw error ?? new Error(`${subject} a problem. ${problem}`);
  return reading;
}

function offerChoices(names) {
  const select = byId("choice");
  const option = (value, label) => h("option", { value: JSON.stringify(value) }, label);
  fill(
    select,
    Object.entries(CHOICES).map(([value, label]) => option(value, label)),
    names.map((name) => option({ type: "function", function: { name } }, name)),
  );
  select.value = state.settings.choice;
  if (!select.value) select.value = state.settings.choice = DEFAULTS.choice;
}
