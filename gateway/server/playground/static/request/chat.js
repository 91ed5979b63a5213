// OpenAI's Chat Completions. `apis.js` says what each part is.

import { answerFormat, commonSettings, effort, openaiChoice, stops } from "./fields.js";

export const title = "OpenAI Chat Completions";
export const route = () => "v1/chat/completions";
export const list = "messages";
export const schemaPath = "response_format.json_schema.schema";
export const labelPath = "response_format.json_schema";
export const system = (content) => ({ role: "system", content });

/** Without `include_usage`, a stream has no counts of tokens. */
export const envelope = (model, stream) =>
  stream ? { model, stream, stream_options: { include_usage: true } } : { model };

export const settings = {
  ...commonSettings("max_completion_tokens"),
  stop: stops("stop", "stop_sequences"),
  effort: effort("reasoning_effort", "reasoning", "thinking"),
  choice: openaiChoice(["tool_choice", "function_call"], (name) => ({ type: "function", function: { name } })),
  format: answerFormat("response_format", { json_schema: { name: "answer" } }),
};

export function entries({ role, text, reasoning, images, calls, others }) {
  const pictures = images.map((url) => ({ type: "image_url", image_url: { url } }));
  const called = ({ id, name, arguments: text, isCustom }) =>
    isCustom
      ? { id, type: "custom", custom: { name, input: text } }
      : { id, type: "function", function: { name, arguments: text } };
  return [
    {
      role,
      content: pictures.length ? [...pictures, { type: "text", text }] : text,
      ...(reasoning && { reasoning_content: reasoning }),
      ...(calls.length && { tool_calls: calls.map(called) }),
      ...others,
    },
  ];
}

export const results = (calls) => calls.map(({ id, result }) => ({ role: "tool", tool_call_id: id, content: result }));

export function read({ choices, usage }, choiceAt, turn) {
  if (usage) turn.tokens = tokensOf(usage);
  for (const { index, delta, message, logprobs, finish_reason: finish } of choices) {
    const [choice, part] = [choiceAt(index), delta ?? message];
    choice.text += part.content ?? "";
    choice.reasoning += part.reasoning_content ?? "";
    choice.finish ||= finish;
    choice.refusal ||= part.refusal;
    for (const { token, logprob } of logprobs?.content ?? []) choice.logprobs.push([token, logprob]);
    const calls = part.tool_calls ?? (part.function_call ? [{ id: "", function: part.function_call }] : []);
    calls.forEach(({ index, id, custom, function: called }, position) => {
      const first = { id, name: (custom ?? called).name, arguments: "", isCustom: Boolean(custom), result: null };
      (choice.calls[index ?? position] ??= first).arguments += custom ? custom.input : called.arguments;
    });
  }
}

export const tokensOf = ({ prompt_tokens: read, completion_tokens: written, ...details }) => ({
  read,
  cached: details.prompt_tokens_details.cached_tokens,
  written,
  reasoning: details.completion_tokens_details.reasoning_tokens,
});
