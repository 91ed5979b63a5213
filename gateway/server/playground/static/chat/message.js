// Draws one message, and the form that edits it.

import { button, fill, h, holdsSelection, onKey } from "../dom.js";
import { viewOf } from "../request/entries.js";
import { callsView } from "./calls.js";
import { errorView } from "./errors.js";
import { imageView } from "./images.js";
import { inspectorParts } from "./inspector.js";
import { afterwordsView, noticesView } from "./notes.js";

const SPEAKERS = { user: "You", assistant: "Model", system: "System", tool: "Tool result" };
const CUT_SHORT = ["length", "max_tokens", "MAX_TOKENS", "incomplete"];

/** Gives `{element, update}`. `actions` are this message's own, as in `conversation.js`. */
export function messageView(message, actions) {
  const { role, turn } = message;
  const { texts, images, unshown } = viewOf(message);
  const editButton = button("Edit", edit);
  const buttons = h(
    "fieldset.actions",
    {},
    role !== "tool" && editButton,
    button("Run again", actions.runAgain),
    turn && [button("Code", actions.showCode), button("Save as case", actions.saveCase)],
  );
  const thought = h("p.text", {});
  const reasoning = h("details.reasoning", {}, h("summary", {}, "Reasoning"), thought);
  const paragraphs = texts.map(() => h("p.text", {}));
  const [above, below, digest, inspection] = ["div.run", "div.run", "span.muted", "div"].map((kind) => h(kind, {}));
  const inspector = h("details.inspector", {}, h("summary", {}, "Inspect this turn", digest), inspection);
  const article = h(
    `article.message.${role}`,
    { ariaLabel: SPEAKERS[role] },
    h("header", {}, h("h3", {}, SPEAKERS[role]), buttons),
    reasoning,
    h("div.images", {}, images.map(imageView), unshown.map((name) => h("span.badge", {}, `Also sent: ${name}`))),
    [above, paragraphs, below, turn && inspector],
  );
  const element = h("div", {}, article);
  let drawn;

  function edit() {
    const close = () => {
      fill(element, article);
      editButton.focus();
    };
    fill(element, editView(message, actions.edit, close)).querySelector("textarea")?.focus();
  }

  /** Text grows in place, and the rest is drawn again only when it changes, so that a selection stays. */
  function update() {
    const view = viewOf(message);
    const isRunning = turn?.status === "running";
    grow(thought, view.reasoning);
    paragraphs.forEach((paragraph, index) => grow(paragraph, view.texts[index].value));
    reasoning.hidden = !view.reasoning;
    if (article.ariaBusy !== String(isRunning) && !holdsSelection(reasoning)) reasoning.open = isRunning;
    article.ariaBusy = String(isRunning);
    buttons.hidden = inspector.hidden = isRunning;
    if (turn && !isRunning) {
      const [line, account] = inspectorParts(turn);
      fill(digest, line);
      fill(inspection, account);
    }
    const sizes = view.calls.map((call) => call.arguments.value?.length);
    const stage = String([turn?.status, turn?.firstSeconds, turn?.repairs.length, sizes]);
    if (stage === drawn) return;
    drawn = stage;
    fill(above, turn && noticesView(turn));
    fill(below, callsView(view, turn, actions), turn && [!isRunning && afterwordsView(message), endingView(message)]);
  }

  update();
  return { element, update };
}

function grow(paragraph, text) {
  const node = paragraph.firstChild ?? paragraph.appendChild(new Text());
  node.appendData(text.slice(node.length));
  paragraph.hidden = !text;
}

function endingView({ text, calls, turn }) {
  const { finish, refusal } = turn.choices[0] ?? {};
  if (turn.status === "running") return h("p.working", {}, turn.firstSeconds ? "Writing…" : "Waiting…");
  if (turn.status === "failed") return errorView(turn.error);
  if (turn.status === "stopped") return h("p.muted", {}, "Stopped before the end.");
  if (refusal || !finish) return errorView({ message: refusal ?? "The first choice was refused." });
  if (CUT_SHORT.includes(finish)) return h("p.notice", {}, "The turn was cut short by a limit on its tokens or calls.");
  return !text && !calls.length && h("p.muted", {}, "The model ended its turn without a word.");
}

/** It edits a copy, without the record of a turn, which would no longer describe it. */
function editView(message, commit, close) {
  const copy = structuredClone({ ...message, turn: undefined });
  const { role, texts, calls } = viewOf(copy);
  const boxes = [];
  const box = (kind, slot, properties) => {
    const input = onKey(h(kind, { value: slot.value, ...properties }), "Enter", done);
    boxes.push({ input, slot, first: input.value }); // a textarea changes line ends, which alone is no edit
    return input;
  };
  function done() {
    const changed = boxes.filter(({ input, first }) => input.value !== first);
    for (const { input, slot } of changed) slot.value = input.value;
    if (changed.length) commit(copy);
    if (!changed.length || !form.isConnected) close();
  }
  const form = h(
    "fieldset.message.editing",
    {},
    texts.map((text) => box("textarea", text, { ariaLabel: "Edited text" })),
    calls.map((call) => h("label", {}, `Arguments of ${call.name}`, box("textarea.mono", call.arguments))),
    h(
      "div.actions",
      {},
      button(role === "assistant" ? "Save" : "Save and run", done, "primary"),
      button("Cancel", close),
      role !== "assistant" && h("span.muted", {}, "This replaces the messages after it. Undo brings them back."),
    ),
  );
  return onKey(form, "Escape", close);
}
