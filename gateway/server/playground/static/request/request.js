// Puts a request together from the conversation, and takes a pasted one apart. Neither translates anything: a part of
// a pasted request moves into a box of its own only if that box gives it back as it was, and else stays in the fields.

import { isObject, outline, parse, pretty, stringify, valueOrText } from "../json.js";
import { APIS } from "./apis.js";
import { messagesOf, viewOf } from "./entries.js";
import { get, put } from "./fields.js";

const CONVERSATIONS = ["messages", "input", "contents", "previous_response_id"];

export const isRequest = (value) => isObject(value) && CONVERSATIONS.some((name) => name in value);
export const looksLikeRequest = (text) => CONVERSATIONS.some((name) => text.includes(`"${name}"`));

/**
 * The request's `tools` for what the Tools box holds: a tool, a list of them, or an MCP `tools/list` result. What
 * stands at the path `inner` in the request stands at `outer` in the box. Without `api`, the tools' shape decides.
 */
export function toolsOf(value, api) {
  const outer = [];
  for (const key of ["result", "tools"]) {
    if (!isObject(value) || !(key in value)) continue;
    value = value[key];
    outer.push(key);
  }
  const [tools, index] = Array.isArray(value) ? [value, []] : [[value], ["0"]];
  const needsGroup = api
    ? api === "gemini" && tools.some((tool) => tool?.name || tool?.function)
    : tools.some((tool) => tool?.parameters?.type === "OBJECT");
  return needsGroup
    ? { tools: [{ functionDeclarations: tools }], inner: ["tools", "0", "functionDeclarations", ...index], outer }
    : { tools, inner: ["tools", ...index], outer };
}

function valueIn(text, box) {
  try {
    outline(text);
    return parse(text);
  } catch (error) {
    throw new Error(`${box} not valid JSON. ${error.message}`);
  }
}

export function fieldsOf({ fields: text }) {
  const fields = text.trim() ? valueIn(text, "The request fields are") : {};
  if (!isObject(fields)) throw new Error("The request fields must be a JSON object.");
  return fields;
}

export const textOf = (fields) => (Object.keys(fields).length ? pretty(fields) : "");

/** The text of the fields without a stored conversation, which a new one must not go on from. */
export function withoutHistory(text) {
  const fields = valueOrText(text);
  return get(fields, "previous_response_id") ? textOf(put(fields, "previous_response_id", undefined)) : text;
}

/** What is wrong with a value of the fields' box, each as `{path, message}`. */
export function problemsOf(fields) {
  if (!isObject(fields)) return [{ path: [], message: "The request fields must be a JSON object." }];
  const problem = (name) => ({ path: [name], message: `Set ${name} with its control, and not in the request fields.` });
  return ["model", "stream"].filter((name) => name in fields).map(problem);
}

function add(fields, path, value, box) {
  if (get(fields, path) !== undefined) throw new Error(`Both ${box} and the request fields set ${path}. Keep one.`);
  put(fields, path, value);
}

const systemOf = (api, text) => api.system?.(text) ?? text;

/** All of a request but its messages, which a turn keeps. Throws, with words for the user, if there can be none. */
export function setupOf(conversation) {
  const { api: name, model, stream, system, tools, hasSchema, schema, outOfBounds, confidence } = conversation;
  const [api, fields] = [APIS[name], fieldsOf(conversation)];
  for (const { message } of problemsOf(fields)) throw new Error(message);
  if (tools.trim()) {
    const value = valueIn(tools, "The tools are");
    if (isRequest(value)) throw new Error("The Tools box holds a whole request. Load it first.");
    add(fields, "tools", toolsOf(value, name).tools, "the Tools box");
  }
  if (hasSchema) add(fields, api.schemaPath, valueIn(schema, "The answer's schema is"), "the schema's box");
  if (system && api.systemPath) add(fields, api.systemPath, systemOf(api, system), "the system message");
  const headers = {
    ...(outOfBounds && { "x-surecall-out-of-bounds": outOfBounds }),
    ...(confidence && { "x-surecall-confidence": "true" }),
  };
  return { api: name, model, stream, headers, fields, lead: system && !api.systemPath ? [api.system(system)] : [] };
}

export function requestOf({ api: name, model, stream, headers, fields, lead }, messages) {
  const api = APIS[name];
  const entries = [...lead, ...messages.flatMap((message) => entriesOf(message, api))];
  const body = { ...api.envelope(model, stream), ...fields };
  if (entries.length) add(body, api.list, entries, "the conversation");
  return { api: name, model, stream, route: api.route(model, stream), headers, body };
}

function entriesOf(message, api) {
  const { role, entries, text, calls } = message;
  if (!entries && role === "assistant" && !text && !calls.length) return []; // it ended before it said anything
  const answered = viewOf(message)
    .calls.map((call) => ({ ...call, result: call.result?.value ?? null }))
    .filter(({ result }) => result !== null);
  return [...(entries ?? api.entries(message)), ...(answered.length ? api.results(answered) : [])];
}

/** The conversation whose request is `body`, in the API `name`. It has no model if the body names none. */
export function conversationOf(body, name) {
  const api = APIS[name];
  const take = (path, isKept) => {
    const value = get(body, path);
    if (value === undefined || !isKept(value)) return undefined;
    put(body, path, undefined);
    return value;
  };
  const same = (a, b) => stringify(a) === stringify(b);
  const model = typeof body.model === "string" ? body.model.replace(name === "gemini" ? /^models\// : "", "") : "";
  const stream = body.stream === true;
  if (typeof (body.model ?? "") === "string") delete body.model;
  if (typeof (body.stream ?? false) === "boolean") delete body.stream;

  const tools = take("tools", (tools) => same(toolsOf(tools, name).tools, tools));
  const schema = take(api.schemaPath, isObject);
  const asList = (list) => (Array.isArray(list) ? list : api.listed?.(list));
  const entries = asList(take(api.list, (list) => asList(list)?.length)) ?? [];

  const given = api.systemPath ? get(body, api.systemPath) : entries[0];
  const text = given?.parts?.[0]?.text ?? given?.content ?? given;
  const isPlain = text && typeof text === "string" && same(given, systemOf(api, text));
  if (isPlain && api.systemPath) put(body, api.systemPath, undefined);
  else if (isPlain) entries.shift();

  return {
    api: name,
    ...(model && { model }),
    stream,
    system: isPlain ? text : "",
    tools: tools ? pretty(tools) : "",
    hasSchema: Boolean(schema),
    schema: schema ? pretty(schema) : "",
    fields: textOf(body),
    messages: messagesOf(entries),
  };
}

/** The value of the control for the setting `name`, or null if it cannot show what the fields hold. */
export function valueOf(conversation, fields, name) {
  if (name === "format" && conversation.hasSchema) return "json_schema";
  return APIS[conversation.api].settings[name]?.get(fields) ?? null;
}

/** Changes the API. What the controls show moves to that API's fields, and all else stays as it is written. */
export function changeApi(conversation, name) {
  const [from, to, fields] = [APIS[conversation.api].settings, APIS[name].settings, fieldsOf(conversation)];
  const moved = Object.keys(to)
    .map((setting) => [setting, valueOf(conversation, fields, setting)])
    .filter(([setting, value]) => value !== null && value !== from[setting].get({}));
  const { name: title, description, strict } = get(fields, APIS[conversation.api].labelPath ?? "") ?? {};
  for (const [setting] of moved) from[setting].set(fields, from[setting].get({}));
  for (const [setting, value] of moved) to[setting].set(fields, value);
  const label = conversation.hasSchema && title && get(fields, APIS[name].labelPath ?? "");
  if (label) Object.assign(label, { name: title, description, strict });
  Object.assign(conversation, { api: name, fields: textOf(fields) });
}
