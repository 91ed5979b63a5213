// The list of messages, and what changes it: sending, answering calls, editing, running again, stopping and undoing.

import { byId, fill, h, holdsSelection, say } from "../dom.js";
import * as cases from "../frame/case.js";
import * as code from "../frame/code.js";
import * as models from "../frame/models.js";
import { viewOf as partsOf } from "../request/entries.js";
import { requestOf, setupOf } from "../request/request.js";
import * as setup from "../setup/setup.js";
import { message, state } from "../state.js";
import { keep, save } from "../storage.js";
import { messageView } from "./message.js";
import { abandon, inspect, newTurn, run } from "./turn.js";

const AT_THE_END_PX = 16;
const MOST_UNDONE = 20;
const list = byId("messages");
const scroller = byId("scroller");
/** A message is drawn once, so that what is open, selected or half edited in it stays so. */
const views = new WeakMap();

/** `{reply, controller}` while a turn runs. */
let running = null;
let inspecting;
let onChange;

export const isRunning = () => running !== null;
export const complain = (text) => say(byId("composer-problem"), text);

export function start(changed) {
  onChange = changed;
  // Leaving fails the request as a lost connection would, and in most browsers before `pagehide`.
  for (const leaving of ["beforeunload", "pagehide"]) addEventListener(leaving, stop);
  byId("undo").onclick = () => travel(state.undo, state.redo);
  byId("redo").onclick = () => travel(state.redo, state.undo);
}

export function show() {
  draw();
  scroller.scrollTop = scroller.scrollHeight;
}

function draw() {
  const last = state.messages.at(-1);
  if (!running && last?.turn?.status === "running") abandon(last, "stopped"); // it was stored while it ran
  fill(list, state.messages.length ? state.messages.map((shown) => viewOf(shown).element) : welcome());
  showRunning();
}

function showRunning() {
  for (const part of list.querySelectorAll("fieldset")) part.disabled = isRunning();
  for (const name of ["undo", "redo"]) byId(name).hidden = !state[name].length || isRunning();
  onChange();
}

function setMessages(messages) {
  if (state.messages.some((old, index) => old !== messages[index])) {
    state.undo = [...state.undo, ...state.redo.splice(0), state.messages].slice(-MOST_UNDONE);
  }
  state.messages = messages;
  save();
  draw();
}

function travel(from, to) {
  to.push(state.messages);
  state.messages = from.pop();
  save();
  show();
}

/** Makes `messages` the conversation, and has the model reply. If there can be no request, nothing changes. */
export function continueFrom(messages, accepted) {
  if (running) return;
  const reply = message("assistant", { turn: newTurn() });
  try {
    reply.turn.setup = setupOf(state);
    requestOf(reply.turn.setup, messages);
  } catch (error) {
    return complain(error.message);
  }
  complain("");
  running = { reply, controller: new AbortController() };
  state.coveredTools = ""; // the conversation goes on without them
  accepted?.();
  setMessages([...messages, reply]);
  scroller.scrollTop = scroller.scrollHeight;
  generate(messages, reply, running.controller.signal);
}

async function generate(messages, reply, signal) {
  const { turn } = reply;
  let request, frame;
  const progressed = () => {
    frame ??= requestAnimationFrame(() => {
      frame = null;
      redraw(reply);
    });
  };
  try {
    // The tools' check may change the API, and a key may be allowed only one request at once.
    await Promise.all([setup.check(), inspecting]);
    signal.throwIfAborted();
    turn.setup = setupOf(state);
    request = requestOf(turn.setup, messages);
    await run(request, reply, signal, progressed);
    if (!signal.aborted) turn.status = "done";
  } catch (error) {
    if (!signal.aborted) {
      turn.error = { message: error.message, code: error.code, status: error.status };
      abandon(reply, "failed");
      models.poll();
    }
  }
  if (!signal.aborted) finish(reply);
  if (!request) return;
  await (inspecting = inspect(request, turn));
  if (state.messages.includes(reply)) keep();
  redraw(reply);
}

/** It waits for nothing, so it also works while the gateway hangs. */
export function stop() {
  if (!running) return;
  running.controller.abort();
  abandon(running.reply, "stopped");
  finish(running.reply);
}

function finish(reply) {
  running = null;
  save();
  const isFollowed = redraw(reply);
  showRunning();
  const said = [reply.text, ...reply.calls.map((call) => `Call of ${call.name}.`), reply.turn.error?.message];
  byId("announcer").textContent = said.join(" ");
  const isIdle = document.activeElement.matches("body, #send, #stop, #draft:placeholder-shown");
  if (isFollowed && isIdle) (list.lastElementChild.querySelector(".result") ?? byId("draft")).focus();
}

/** Whether the user follows the end of the list. One who reads above it, or selects text, is left in peace. */
function redraw(reply) {
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < AT_THE_END_PX;
  const isFollowed = isAtEnd && !holdsSelection(list);
  viewOf(reply).update();
  if (isFollowed) scroller.scrollTop = scroller.scrollHeight;
  return isFollowed;
}

/** The messages up to `last`, and the results after it. A pasted turn may have each result in a message of its own. */
function through(last) {
  const start = state.messages.indexOf(last);
  const end = state.messages.findIndex((later, index) => index > start && !partsOf(later).results.length);
  return state.messages.slice(0, end < 0 ? undefined : end);
}

function viewOf(shown) {
  const before = () => state.messages.slice(0, state.messages.indexOf(shown));
  const isReply = shown.role === "assistant" && !shown.others?.prefix;
  const request = () => requestOf(shown.turn.setup, before());
  const actions = {
    edit(edited) {
      if (isReply) setMessages(state.messages.map((old) => (old === shown ? edited : old)));
      else continueFrom([...before(), edited]);
    },
    typed() {
      save();
      onChange();
    },
    runFromHere: () => continueFrom(through(shown)),
    runAgain: () => continueFrom(isReply ? before() : through(shown)),
    showCode: () => code.show(request()),
    saveCase: () => cases.show(request(), shown),
  };
  if (!views.has(shown)) views.set(shown, messageView(shown, actions));
  return views.get(shown);
}

function welcome() {
  return h(
    "div.welcome",
    {},
    h("h3", {}, "Get a tool to work"),
    h(
      "ol",
      {},
      h("li", {}, "Paste your tools or a whole request, or load an example."),
      h("li", {}, "Send a message. Each call appears as a card, where you type its result."),
      h("li", {}, "Inspect any turn to see the exact prompt, the grammar and each repair."),
    ),
  );
}
