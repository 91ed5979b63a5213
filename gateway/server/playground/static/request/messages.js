// Anthropic's Messages. `apis.js` says what each part is.

import { isObject, stringify, valueOrText } from "../json.js";
import { answerFormat, commonSettings, effort, forced, forcing, setting, stops } from "./fields.js";

export const title = "Anthropic Messages";
export const route = () => "v1/messages";
export const list = "messages";
export const schemaPath = "output_config.format.schema";
export const systemPath = "system";
export const envelope = (model, stream) => (stream ? { model, stream } : { model });

const MODES = { auto: "auto", any: "required", none: "none" };

function readChoice(choice = {}) {
  if (!isObject(choice)) return null;
  return choice.type === "tool" ? forcing(choice.name) : (MODES[choice.type ?? "auto"] ?? null);
}

function writeChoice(choice, old) {
  const single = old?.disable_parallel_tool_use && { disable_parallel_tool_use: true };
  if (forced(choice)) return { type: "tool", name: forced(choice), ...single };
  return choice === "auto" ? single || undefined : { type: choice === "none" ? "none" : "any", ...single };
}

export const settings = {
  ...commonSettings("max_tokens"),
  stop: stops("stop_sequences", "stop"),
  effort: effort("reasoning_effort", "thinking"),
  choice: setting(["tool_choice"], readChoice, writeChoice),
  parallel: setting(
    ["tool_choice.disable_parallel_tool_use"],
    (disabled) => !disabled,
    (allowed) => (allowed ? undefined : true),
  ),
  format: answerFormat("output_config.format"),
};

function image(url) {
  const [, type, data] = url.match(/^data:([^;]*);base64,(.*)/) ?? [];
  return { type: "image", source: data ? { type: "base64", media_type: type, data } : { type: "url", url } };
}

export function entries({ role, text, reasoning, images, calls }) {
  const blocks = [
    reasoning && { type: "thinking", thinking: reasoning, signature: "unsigned" },
    ...images.map(image),
    text && { type: "text", text },
    ...calls.map(({ id, name, arguments: text }) => ({ type: "tool_use", id, name, input: valueOrText(text) })),
  ];
  return [{ role, content: reasoning || images.length || calls.length ? blocks.filter(Boolean) : text }];
}

export const results = (calls) => [
  { role: "user", content: calls.map(({ id, result }) => ({ type: "tool_result", tool_use_id: id, content: result })) },
];

/** A whole reply has its blocks in `content`. A stream starts each one empty, and goes on in `delta`. */
export function read({ content, content_block: started, delta, usage, stop_reason: finish }, choiceAt, turn) {
  const choice = choiceAt(0);
  for (const { type, text, thinking, id, name, input, partial_json: json } of content ?? [started ?? delta ?? {}]) {
    choice.text += text ?? "";
    choice.reasoning += thinking ?? "";
    if (type === "tool_use") choice.calls.push({ id, name, arguments: started ? "" : stringify(input), result: null });
    if (json) choice.calls.at(-1).arguments += json;
  }
  choice.finish ||= finish ?? delta?.stop_reason;
  if (!usage) return;
  const cached = usage.cache_read_input_tokens;
  turn.tokens = { read: usage.input_tokens + cached, cached, written: usage.output_tokens };
}
