// The controls. One with `data-field` holds nothing of its own: it shows a request field, and writes that field.

import { byId, fill, h } from "../dom.js";
import { APIS } from "../request/apis.js";
import { forced, forcing, get } from "../request/fields.js";
import { fieldsOf, textOf, valueOf } from "../request/request.js";
import { state } from "../state.js";

const CHOICES = { auto: "The model decides", required: "Must call a tool", none: "Must not call" };
const ELSEWHERE = "See the request fields";
const ofFields = document.querySelectorAll("[data-field]");
const ofState = document.querySelectorAll("[data-state]");
const property = (control) => (control.type === "checkbox" ? "checked" : "value");

/** Null while the Tools box has not been read, or cannot be. */
let toolNames = null;

/** `changed(control)` is called once a control has changed the state. */
export function start(changed) {
  for (const control of ofState) {
    control.oninput = () => {
      state[control.dataset.state] = control[property(control)];
      changed(control);
    };
  }
  for (const control of ofFields) {
    control.oninput = () => {
      const [name, value, fields] = [control.dataset.field, control[property(control)], fieldsOf(state)];
      APIS[state.api].settings[name].set(fields, value);
      state.fields = textOf(fields);
      if (name === "format") state.hasSchema = value === "json_schema";
      changed(control);
    };
  }
}

export function offerTools(names) {
  toolNames = names;
  show();
}

/** It leaves the text box that is being typed in as it is. */
export function show() {
  const fields = fieldsOrNull();
  const { systemPath, settings } = APIS[state.api];
  const isTypedIn = (control) => control === document.activeElement && control.matches("textarea, [type=text]");
  for (const control of ofState) if (!isTypedIn(control)) control[property(control)] = state[control.dataset.state];
  byId("system").placeholder = systemPath && get(fields, systemPath) ? ELSEWHERE : "None";
  byId("api").disabled = !fields;
  byId("schema-part").hidden = !state.hasSchema;
  showChoices(fields);
  for (const control of ofFields) {
    const name = control.dataset.field;
    control.disabled = !fields || !settings[name];
    if (!isTypedIn(control)) showValue(control, fields && valueOf(state, fields, name));
  }
}

function fieldsOrNull() {
  try {
    return fieldsOf(state);
  } catch {
    return null; // their editor says why
  }
}

function showValue(control, value) {
  if (control.type === "checkbox") {
    control.checked = value ?? true;
  } else if (control.type === "text") {
    Object.assign(control, { value, placeholder: value === null ? ELSEWHERE : "Default" });
  } else {
    control.querySelector(":disabled")?.remove();
    control.selectedIndex = [...control.options].findIndex((option) => option.value === value);
    if (control.selectedIndex < 0) control.append(h("option", { disabled: true, selected: true }, ELSEWHERE));
  }
}

/** A forced tool stays forced while it is not among the tools, as it would in a program. */
function showChoices(fields) {
  const name = forced(fields && valueOf(state, fields, "choice"));
  const areAllKnown = toolNames && !get(fields, "tools") && !get(fields, "functions");
  const labelOf = (tool) => (areAllKnown && !toolNames.includes(tool) ? `${tool} (not among the tools)` : tool);
  const names = new Set([...(toolNames ?? []), ...(name === undefined ? [] : [name])]);
  const options = [...Object.entries(CHOICES), ...[...names].map((tool) => [forcing(tool), labelOf(tool)])];
  fill(byId("choice"), options.map(([value, label]) => h("option", { value }, label)));
}
