// Draws one message: its text, its calls as cards, and the form that edits it.

import { button, h, onEnter } from "./dom.js";
import { errorView } from "./errors.js";
import { imageView } from "./images.js";
import { changeView, inspectorView, repairView } from "./inspector.js";
import { indented } from "./json.js";
import { save } from "./state.js";

const SPEAKERS = { user: "You", assistant: "Model", system: "System", tool: "Tool result" };

/** `actions` are this message's own: `edit(changes)`, `answer(results)`, `runAgain()` and `showCode()`. */
export function messageView(message, actions) {
  const { role, text, reasoning, images, calls, turn } = message;
  const isRunning = turn?.status === "running";
  const edit = () => {
    const form = editView(message, actions.edit, () => {
      form.replaceWith(view);
      editButton.focus();
    });
    view.replaceWith(form);
    form.querySelector("textarea").focus();
  };
  const editButton = button("Edit", edit);
  const buttons = [editButton, button("Run again", actions.runAgain), turn && button("Code", actions.showCode)];
  const view = h(
    `article.message.${role}`,
    { ariaLabel: SPEAKERS[role], ariaBusy: String(isRunning) },
    h("header", {}, h("h3", {}, SPEAKERS[role]), !isRunning && h("fieldset.actions", {}, buttons)),
    reasoning && h("details.reasoning", { open: isRunning }, h("summary", {}, "Reasoning"), h("p.text", {}, reasoning)),
    images.length && h("div.images", {}, images.map(imageView)),
    turn?.repairs.map(repairView),
    turn?.changes?.map(changeView),
    text && h("p.text", {}, text),
    calls.length && (isRunning ? calls.map((call) => callView(call)) : callsView(calls, actions.answer)),
    turn && endingView(message),
    turn && !isRunning && inspectorView(turn),
  );
  return view;
}

function endingView({ text, calls, turn }) {
  if (turn.status === "running") return h("p.working", {}, turn.firstSeconds ? "Writing…" : "Waiting…");
  if (turn.status === "failed") return errorView(turn.error);
  if (turn.status === "stopped") return h("p.muted", {}, "Stopped before the end.");
  if (turn.finish === "length") return h("p.notice", {}, "The turn was cut short by a limit on its tokens or calls.");
  return !text && !calls.length && h("p.muted", {}, "The model ended its turn without a word.");
}

function callView({ id, name, arguments: text, isCustom }, ...rest) {
  return h(
    "section.call",
    { ariaLabel: `Call of ${name}` },
    h("header", {}, h("span.badge.ready", {}, "call"), h("code", {}, name), h("span.muted", {}, id)),
    h("pre", {}, isCustom ? text : indented(text)),
    rest,
  );
}

/** Enter goes to the next result that is empty, and sends them all once none is. */
function callsView(calls, answer) {
  const send = () => answer(inputs.map((input) => input.value));
  const inputs = calls.map((call) => {
    const input = h("textarea.result", {
      rows: 1,
      value: call.typed ?? call.result ?? "",
      placeholder: "Type what the tool would return",
      oninput() {
        call.typed = input.value;
        save();
      },
      onkeydown: onEnter(() => {
        const empty = inputs.find((other) => other !== input && !other.value);
        if (empty) empty.focus();
        else send();
      }),
    });
    return input;
  });
  const label = calls.length > 1 ? "Send results" : "Send result";
  const isAnswered = calls.every((call) => call.result !== null);
  return h(
    "fieldset.calls",
    {},
    calls.map((call, index) => callView(call, h("label", {}, "Result", inputs[index]))),
    isAnswered ? button(`${label} again`, send) : button(label, send, "primary"),
  );
}

function editView({ role, text, calls }, commit, cancel) {
  const editedCalls = () => calls.map((call, at) => ({ ...call, arguments: rest[at].value }));
  const done = () => commit({ text: own.value, calls: editedCalls() });
  const own = h("textarea", { value: text, ariaLabel: "Edited text", onkeydown: onEnter(done) });
  const rest = calls.map((call) => h("textarea.mono", { value: call.arguments, onkeydown: onEnter(done) }));
  return h(
    "fieldset.message.editing",
    { onkeydown: (event) => event.key === "Escape" && cancel() },
    own,
    calls.map((call, at) => h("label", {}, `Arguments of ${call.name}`, rest[at])),
    h(
      "div.actions",
      {},
      button(role === "assistant" ? "Save" : "Save and run", done, "primary"),
      button("Cancel", cancel),
      h("span.muted", {}, "The messages after this one are replaced."),
    ),
  );
}
