// The list of messages, and what changes it: sending, answering calls, editing, running again and stopping.

import * as code from "./code.js";
import { byId, fill, h, say } from "./dom.js";
import { messageView } from "./message.js";
import * as models from "./models.js";
import { requestOf } from "./request.js";
import * as setup from "./setup.js";
import { message, save, state } from "./state.js";
import { abandon, newTurn, run } from "./turn.js";

const NEAR_THE_END_PX = 80;
const list = byId("messages");
const scroller = byId("scroller");

let running = null;
let onChange;

export const isRunning = () => running !== null;
export const stop = () => running?.abort();

export function start(changed) {
  onChange = changed;
  const last = state.messages.at(-1);
  if (last?.turn?.status === "running") abandon(last, "stopped"); // by a reload
  addEventListener("pagehide", () => running && save());
}

export function show() {
  fill(list, state.messages.length ? state.messages.map(viewOf) : welcome());
  scroller.scrollTop = scroller.scrollHeight;
  showRunning();
}

function showRunning() {
  for (const part of list.querySelectorAll("fieldset")) part.disabled = isRunning();
  onChange();
}

/** Makes `messages` the conversation, and has the model reply. If the settings cannot be sent, nothing changes. */
export async function continueFrom(messages, accepted) {
  if (running) return;
  const { signal } = (running = new AbortController());
  say(byId("composer-problem"), "");
  onChange();
  try {
    if (!models.isReady()) throw new Error("The model is not ready.");
    const reply = message("assistant", { turn: newTurn(await setup.current()) });
    if (signal.aborted) return;
    state.messages = [...messages, reply];
    accepted?.();
    byId("undo").hidden = true;
    save();
    show();
    await generate(messages, reply, signal);
  } catch (error) {
    say(byId("composer-problem"), error.message);
  } finally {
    running = null;
    showRunning();
    focusNext();
  }
}

async function generate(messages, reply, signal) {
  const redraw = () => {
    const follows = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_THE_END_PX;
    list.lastElementChild.replaceWith(viewOf(reply, messages.length));
    if (follows) scroller.scrollTop = scroller.scrollHeight;
  };
  let frame = null;
  await run(requestOf(reply.turn.setup, messages), reply, signal, () => {
    frame ??= requestAnimationFrame(() => {
      frame = null;
      if (state.messages.at(-1) === reply) redraw();
    });
  });
  cancelAnimationFrame(frame);
  if (state.messages.at(-1) !== reply) return; // the user has begun another conversation
  save();
  redraw();
  const said = [reply.text, ...reply.calls.map((call) => `Call of ${call.name}.`), reply.turn.error?.message];
  byId("announcer").textContent = said.join(" ");
  if (["engine_unavailable", "model_not_found", "unreachable"].includes(reply.turn.error?.code)) models.load();
}

/** Unless the user has gone on to something else. */
function focusNext() {
  const focused = document.activeElement;
  const isIdle = focused.matches("body, #send, #stop, #draft:placeholder-shown");
  if (isIdle) (list.lastElementChild.querySelector(".result") ?? byId("draft")).focus();
}

function viewOf(shown, index) {
  const before = () => state.messages.slice(0, index);
  return messageView(shown, {
    edit(changes) {
      // The record of a turn no longer describes a reply that was edited.
      const messages = [...before(), { ...shown, ...changes, turn: undefined }];
      const isAnswered = shown.calls.length && shown.calls.every((call) => call.result !== null);
      if (shown.role !== "assistant" || isAnswered) return continueFrom(messages);
      state.messages = messages;
      save();
      show();
      focusNext();
    },
    answer(results) {
      const calls = shown.calls.map((call, at) => ({ ...call, result: results[at] }));
      continueFrom([...before(), { ...shown, calls }]);
    },
    runAgain: () => continueFrom(shown.role === "assistant" && !shown.others?.prefix ? before() : [...before(), shown]),
    showCode: () => code.show(requestOf(shown.turn.setup, before())),
  });
}

function welcome() {
  return h(
    "div.welcome",
    {},
    h("h3", {}, "Get a tool to work"),
    h(
      "ol",
      {},
      h("li", {}, "Paste your tools, or load an example."),
      h("li", {}, "Send a message. Each call appears as a card, where you type its result."),
      h("li", {}, "Inspect any turn to see the exact prompt, the grammar and each repair."),
    ),
  );
}
