// Draws calls as cards, with the boxes for their results.

import { button, h, onKey } from "../dom.js";
import { indented } from "../json.js";
import { reportView } from "./notes.js";

function cardView({ id, name, isCustom, arguments: { value: text } }, ...rest) {
  return h(
    "section.call",
    { ariaLabel: `Call of ${name}` },
    h("header", {}, h("span.badge.ready", {}, "call"), h("code", {}, name), h("span.muted", {}, id)),
    h("pre", { tabIndex: 0 }, isCustom ? text : indented(text ?? "")),
    rest,
  );
}

/**
 * A box writes straight into the conversation, so any request has the result that it shows. Enter goes to the next
 * result that is empty, and sends them all once none is.
 */
export function callsView({ calls, results }, turn, { typed, runFromHere }) {
  if (turn?.status === "running") return calls.map((call) => cardView(call));
  const boxes = new Map();

  function send() {
    for (const [input, slot] of boxes) if (slot.value === null) write(input, slot);
    runFromHere();
  }

  function write(input, slot) {
    slot.value = input.value;
    input.placeholder = placeholder(slot);
    typed();
  }

  function boxView(slot, label) {
    const input = h("textarea.result", { rows: 1, value: slot.value, placeholder: placeholder(slot) });
    input.oninput = () => write(input, slot);
    boxes.set(input, slot);
    const advance = () => {
      const empty = [...boxes.keys()].find((other) => other !== input && !other.value);
      if (empty) empty.focus();
      else send();
    };
    return h("label", {}, label, onKey(input, "Enter", advance));
  }

  const cards = calls.map((call, index) =>
    cardView(call, turn && reportView(turn, index), call.result && boxView(call.result, "Result")),
  );
  const answers = results.map(({ id, name, text }) => boxView(text, `Result of ${name ?? id ?? "a call"}`));
  const label = boxes.size > 1 ? "Send results" : "Send result";
  const sendButton = calls.some((call) => call.result) && button(label, send, "primary");
  return cards.length + answers.length > 0 && h("fieldset.calls", {}, cards, answers, sendButton);
}

const placeholder = (slot) => (slot.value === null ? "Type what the tool would return" : "An empty result");
