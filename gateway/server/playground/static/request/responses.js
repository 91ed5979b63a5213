// OpenAI's Responses. `apis.js` says what each part is.

import { stringify, valueOrText } from "../json.js";
import { answerFormat, commonSettings, effort, openaiChoice, stops } from "./fields.js";

export const title = "OpenAI Responses";
export const route = () => "v1/responses";
export const list = "input";
export const listed = (input) => (input && typeof input === "string" ? [{ role: "user", content: input }] : null);
export const schemaPath = "text.format.schema";
export const labelPath = "text.format";
export const systemPath = "instructions";
export const envelope = (model, stream) => (stream ? { model, stream } : { model });

export const settings = {
  ...commonSettings("max_output_tokens"),
  stop: stops("stop", "stop_sequences"),
  effort: effort("reasoning.effort", "reasoning_effort"),
  choice: openaiChoice(["tool_choice"], (name) => ({ type: "function", name })),
  format: answerFormat("text.format", { name: "answer" }),
};

/** The field that holds the arguments in each type of call. Those after the first two hold an object. */
export const ARGUMENTS = {
  function_call: "arguments",
  custom_tool_call: "input",
  shell_call: "action",
  local_shell_call: "action",
  apply_patch_call: "operation",
  tool_search_call: "arguments",
};

const typeOf = (call) => call.type ?? (call.isCustom ? "custom_tool_call" : "function_call");
const isNamed = (type) => type === "function_call" || type === "custom_tool_call";

function callItem(call) {
  const { id, name, namespace, arguments: text } = call;
  const type = typeOf(call);
  return isNamed(type)
    ? { type, call_id: id, name, namespace, [ARGUMENTS[type]]: text }
    : { type, call_id: id, [ARGUMENTS[type]]: valueOrText(text) };
}

export function entries({ role, text, reasoning, images, calls }) {
  const pictures = images.map((url) => ({ type: "input_image", image_url: url }));
  return [
    reasoning && { type: "reasoning", summary: [], content: [{ type: "reasoning_text", text: reasoning }] },
    (text || !calls.length) && { role, content: pictures.length ? [...pictures, { type: "input_text", text }] : text },
    ...calls.map(callItem),
  ].filter(Boolean);
}

export const results = (calls) =>
  calls.map((call) =>
    call.type === "tool_search_call"
      ? { type: "tool_search_output", call_id: call.id, tools: valueOrText(call.result) }
      : { type: `${typeOf(call)}_output`, call_id: call.id, output: call.result },
  );

export function read(event, choiceAt, turn) {
  const choice = choiceAt(0);
  if (event.type === "response.output_text.delta") choice.text += event.delta;
  if (event.type === "response.reasoning_text.delta") choice.reasoning += event.delta;
  const { status, output, usage } = event.response ?? event;
  if (!usage) return;
  const parts = output.flatMap((item) => item.content ?? []);
  const joined = (kind) => parts.map(({ type, text }) => (type === kind ? text : "")).join("");
  Object.assign(choice, { text: joined("output_text"), reasoning: joined("reasoning_text"), finish: status });
  choice.logprobs = parts.flatMap((part) => part.logprobs ?? []).map(({ token, logprob }) => [token, logprob]);
  choice.calls = output.filter(({ type }) => type in ARGUMENTS).map(callOf);
  turn.tokens = {
    read: usage.input_tokens,
    cached: usage.input_tokens_details.cached_tokens,
    written: usage.output_tokens,
    reasoning: usage.output_tokens_details.reasoning_tokens,
  };
}

function callOf({ type, call_id: id, name = type.replace(/_call$/, ""), namespace, ...item }) {
  const text = isNamed(type) ? item[ARGUMENTS[type]] : stringify(item[ARGUMENTS[type]]);
  return { id, name, namespace, type, arguments: text, isCustom: type === "custom_tool_call", result: null };
}
