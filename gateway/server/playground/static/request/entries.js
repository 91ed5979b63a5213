// Shows the entries of a pasted conversation without rewriting them.
//
// A pasted message is `{role, entries, typed}`. Its entries are sent as they are, with all that the page does not
// understand. The page reaches into them through slots: `slot.value` is the text of one value, and can be assigned.
// `typed` has a place for the result of each call that the paste leaves unanswered, by the call's index.

import { isObject, stringify, valueOrText } from "../json.js";
import { get } from "./fields.js";
import { ARGUMENTS } from "./responses.js";

const ROLES = { model: "assistant", assistant: "assistant", developer: "system", system: "system" };

function slot(holder, key) {
  const isJson = typeof (holder[key] ?? "") !== "string";
  return {
    get value() {
      return typeof (holder[key] ?? "") === "string" ? (holder[key] ?? null) : stringify(holder[key]);
    },
    set value(text) {
      holder[key] = isJson ? valueOrText(text) : text;
    },
  };
}

/** What the page draws of any message. A call's `result` is absent if a later message holds it. */
export function viewOf(message) {
  const { role, entries, typed } = message;
  if (!entries) {
    const calls = message.calls.map((it) => ({ ...it, arguments: slot(it, "arguments"), result: slot(it, "result") }));
    return { ...message, texts: [slot(message, "text")], calls, results: [], unshown: [] };
  }
  const parts = [...partsAt(message, "entries")];
  const all = (kind) => parts.filter((part) => kind in part).map((part) => part[kind]);
  return {
    role,
    texts: all("text"),
    reasoning: all("reasoning").join("\n"),
    images: all("image"),
    calls: all("call").map((call, index) => (index in typed ? { ...call, result: slot(typed, index) } : call)),
    results: all("result"),
    unshown: all("unshown"),
  };
}

/** The messages of a pasted list. The model's entries in a row are one message. */
export function messagesOf(entries) {
  const messages = [];
  for (const entry of entries) {
    const role = roleOf(entry);
    if (role === "assistant" && messages.at(-1)?.role === role) messages.at(-1).entries.push(entry);
    else messages.push({ role, entries: [entry], typed: {} });
  }
  const answered = new Set();
  for (const message of messages.toReversed()) {
    const { calls, results } = viewOf(message);
    for (const { id, name } of results) answered.add(id || name).add(name);
    calls.forEach(({ id, name }, index) => {
      if (!(id && answered.has(id)) && !answered.has(name)) message.typed[index] = null;
    });
    if (calls.length) answered.clear();
  }
  return messages;
}

function roleOf(entry) {
  const parts = [...partsAt([entry], 0)];
  if (parts.length && parts.every((part) => part.result)) return "tool";
  if (Object.hasOwn(ROLES, String(entry?.role))) return ROLES[entry.role];
  return !entry?.role && parts.some((part) => "call" in part || "reasoning" in part) ? "assistant" : "user";
}

/** Yields the parts of a value in any API's form, each as an object whose one key is its kind. */
function* partsAt(holder, key) {
  const value = holder[key];
  if (typeof value === "string") yield { text: slot(holder, key) };
  else if (Array.isArray(value)) for (const index of value.keys()) yield* partsAt(value, index);
  else if (isObject(value)) yield* partsOf(value);
  else if (value != null) yield { unshown: stringify(value) };
}

function* partsOf(node) {
  const type = typeof node.type === "string" ? node.type : "";
  const [called, answer] = [node.function ?? node.custom ?? get(node, "functionCall"), get(node, "functionResponse")];
  if (node.parts) yield* partsAt(node, "parts");
  else if (node.role === "tool" || node.role === "function") yield result(node.tool_call_id, node, "content");
  else if (type === "tool_result") yield result(node.tool_use_id, node, "content");
  else if (type.endsWith("_output")) yield result(node.call_id ?? node.id, node, node.tools ? "tools" : "output");
  else if (isObject(answer)) yield result(answer.id, answer, "response");
  else if (type === "tool_use") yield call(node.id, node, "input");
  else if (Object.hasOwn(ARGUMENTS, type)) yield call(node.call_id, node, ARGUMENTS[type], type);
  else if (node.thought || /^(thinking|reasoning)$/.test(type)) yield thought(node);
  else if (type === "message" || (!type && (node.role || node.content))) yield* messageParts(node, called);
  else if (isObject(called)) yield call(node.id ?? called.id, called, node.custom ? "input" : argumentsKey(called));
  else if (typeof node.text === "string") yield { text: slot(node, "text") };
  else yield imageOf(node) ? { image: imageOf(node) } : { unshown: type || Object.keys(node).join(", ") };
}

function* messageParts(node, called) {
  if (node.reasoning_content) yield { reasoning: slot(node, "reasoning_content").value };
  yield* partsAt(node, "content");
  yield* partsAt(node, "tool_calls");
  if (isObject(called)) yield call("", called, "arguments");
}

const argumentsKey = (called) => ("arguments" in called ? "arguments" : "args");
const label = (value) => (typeof value === "string" ? value : undefined);

function call(id, holder, key, type) {
  return { call: { id: label(id), name: label(holder.name) ?? type ?? "", type, arguments: slot(holder, key) } };
}

function result(id, holder, key) {
  const [first, ...others] = Array.isArray(holder[key]) ? holder[key] : [];
  const isOneText = typeof first?.text === "string" && !others.length;
  const text = isOneText ? slot(first, "text") : slot(holder, key);
  return { result: { id: label(id), name: label(holder.name), text } };
}

function thought(node) {
  const parts = ["thinking", "text", "content", "summary"].flatMap((key) => node[key] ?? []);
  return { reasoning: parts.map((part) => label(part?.text ?? part) ?? "").join("\n") };
}

function imageOf(node) {
  const blob = node.source ?? get(node, "inlineData");
  const type = label(blob?.media_type ?? get(blob, "mimeType"));
  if (type?.startsWith("image/")) return `data:${type};base64,${label(blob.data)}`;
  return label(node.image_url?.url ?? node.image_url ?? (node.type === "image" ? blob?.url : undefined));
}
