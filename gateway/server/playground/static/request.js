// Translates between the page's state and a Chat Completions request, in both directions.

import { parse, pretty } from "./json.js";
import { DEFAULTS, message } from "./state.js";

const NUMBERS = ["temperature", "top_p", "top_k", "seed", "max_tokens"];

/** All of a request but its conversation, as JSON text for a turn to keep. `tools` are as the gateway read them. */
export function setupOf(model, settings, tools) {
  const fields = { model };
  if (tools.length) {
    fields.tools = tools;
    if (settings.choice !== DEFAULTS.choice) fields.tool_choice = JSON.parse(settings.choice);
    if (!settings.parallel) fields.parallel_tool_calls = false;
  }
  if (settings.answerMode === "object") fields.response_format = { type: "json_object" };
  if (settings.answerMode === "schema") {
    fields.response_format = { type: "json_schema", json_schema: { name: "answer", schema: parse(settings.answer) } };
  }
  for (const name of NUMBERS) if (settings[name] !== "") fields[name] = Number(settings[name]);
  if (settings.effort) fields.reasoning_effort = settings.effort;
  if (settings.extra.trim()) Object.assign(fields, parse(settings.extra));
  const headers = settings.outOfBounds ? { "x-surecall-out-of-bounds": settings.outOfBounds } : {};
  return JSON.stringify({ fields, headers, system: settings.system });
}

export function requestOf(setup, messages) {
  const { fields, headers, system } = parse(setup);
  const rules = system.trim() ? [{ role: "system", content: system }] : [];
  return { headers, body: { model: fields.model, messages: [...rules, ...messages.flatMap(written)], ...fields } };
}

function written({ role, text, reasoning, images, calls, others }) {
  if (role === "assistant" && !text && !calls.length) return []; // it failed, or was stopped, before it said anything
  const pictures = images.map((url) => ({ type: "image_url", image_url: { url } }));
  const own = {
    role,
    content: pictures.length ? [...pictures, { type: "text", text }] : text,
    ...(reasoning && { reasoning_content: reasoning }),
    ...(calls.length && { tool_calls: calls.map(writtenCall) }),
    ...others,
  };
  const answered = calls.filter((call) => call.result !== null);
  return [own, ...answered.map((call) => ({ role: "tool", tool_call_id: call.id, content: call.result }))];
}

function writtenCall({ id, name, arguments: text, isCustom }) {
  return isCustom
    ? { id, type: "custom", custom: { name, input: text } }
    : { id, type: "function", function: { name, arguments: text } };
}

/** The settings and messages of a body that the gateway has read. What has no control goes to the further fields. */
export function stateOf(body) {
  const { model, messages, tools, parallel_tool_calls: parallel, reasoning_effort: effort = "", ...rest } = body;
  const settings = { ...DEFAULTS, tools: tools ? pretty(tools) : "", parallel, effort };
  const take = (name) => {
    const value = rest[name];
    delete rest[name];
    return value;
  };
  for (const name of NUMBERS) if (typeof rest[name] === "number") settings[name] = String(take(name));
  if (!rest.tool_choice.allowed_tools) settings.choice = JSON.stringify(take("tool_choice"));
  if (rest.response_format && !rest.response_format.json_schema?.description) {
    const named = take("response_format").json_schema;
    Object.assign(settings, named ? { answerMode: "schema", answer: pretty(named.schema) } : { answerMode: "object" });
  }
  settings.extra = Object.keys(rest).length ? pretty(rest) : "";
  const hasRules = messages[0]?.role === "system" && typeof messages[0].content === "string";
  settings.system = hasRules ? messages[0].content : "";
  return { model, settings, messages: readMessages(messages.slice(hasRules ? 1 : 0)) };
}

/** A result goes into its call's card. One that holds an image, or answers no call, stays a message of its own. */
function readMessages(given) {
  const messages = [];
  for (const { role, content, reasoning_content: reasoning = "", tool_calls: calls = [], ...others } of given) {
    const parts = typeof content === "string" ? [{ text: content }] : content;
    const text = parts.map((part) => part.text ?? "").join("");
    const images = parts.filter((part) => part.image_url).map((part) => part.image_url.url);
    const open = messages.at(-1)?.calls.filter((call) => call.result === null);
    const asked = open?.find((call) => call.id === (others.tool_call_id ?? ""));
    if (role === "tool" && asked && !images.length) {
      asked.result = text;
    } else {
      const cards = calls.map((call) => ({ id: call.id, ...call.function, isCustom: false, result: null }));
      messages.push(message(role, { text, reasoning, images, calls: cards, others }));
    }
  }
  return messages;
}
