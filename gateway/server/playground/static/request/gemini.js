// Google's Gemini. `apis.js` says what each part is.

import { isObject, stringify, valueOrText } from "../json.js";
import { effort, forced, forcing, get, setting, stops, typed } from "./fields.js";

const config = (name) => `generationConfig.${name}`;

export const title = "Gemini";
export const route = (model, stream) =>
  `v1beta/models/${encodeURIComponent(model)}:${stream ? "streamGenerateContent?alt=sse" : "generateContent"}`;
export const list = "contents";
export const listed = (contents) => (isObject(contents) ? [contents] : null);
export const schemaPath = config("responseJsonSchema");
export const systemPath = "systemInstruction";
export const system = (text) => ({ parts: [{ text }] });
export const envelope = () => ({});

const MODES = { AUTO: "auto", VALIDATED: "auto", MODE_UNSPECIFIED: "auto", ANY: "required", NONE: "none" };

function readChoice(calling) {
  const mode = MODES[String(get(calling, "mode") ?? "auto").toUpperCase()] ?? null;
  const names = get(calling, "allowedFunctionNames") ?? [];
  if (!names.length || mode === "none") return mode;
  return mode === "required" && names.length === 1 ? forcing(names[0]) : null;
}

function writeChoice(choice) {
  if (forced(choice)) return { mode: "ANY", allowedFunctionNames: [forced(choice)] };
  return choice === "auto" ? undefined : { mode: choice === "none" ? "NONE" : "ANY" };
}

export const settings = {
  temperature: typed(config("temperature")),
  topP: typed(config("topP")),
  topK: typed(config("topK")),
  seed: typed(config("seed")),
  limit: typed(config("maxOutputTokens")),
  stop: stops(config("stopSequences")),
  effort: effort(config("thinkingConfig.thinkingLevel"), config("thinkingConfig.thinkingBudget")),
  choice: setting(["toolConfig.functionCallingConfig"], readChoice, writeChoice),
  format: setting(
    ["responseMimeType", "responseSchema", "responseJsonSchema"].map(config),
    (type = "text/plain") => ({ "text/plain": "text", "application/json": "json_object" })[type] ?? null,
    (format) => (format === "text" ? undefined : "application/json"),
  ),
};

function image(url) {
  const [, mimeType, data] = url.match(/^data:([^;]*);base64,(.*)/) ?? [];
  return data ? { inlineData: { mimeType, data } } : { fileData: { mimeType: "image/*", fileUri: url } };
}

export function entries({ role, text, reasoning, images, calls }) {
  const parts = [
    reasoning && { text: reasoning, thought: true },
    ...images.map(image),
    text && { text },
    ...calls.map(({ id, name, arguments: text }) => ({ functionCall: { id, name, args: valueOrText(text) } })),
  ];
  return [{ role: role === "assistant" ? "model" : role, parts: parts.filter(Boolean) }];
}

/** A result is an object in this API, so any other text goes under `output`, as Google advises. */
export function results(calls) {
  const response = (text) => (isObject(valueOrText(text)) ? valueOrText(text) : { output: text });
  const parts = calls.map(({ id, name, result }) => ({ functionResponse: { id, name, response: response(result) } }));
  return [{ role: "user", parts }];
}

export function read({ candidates, usageMetadata: usage }, choiceAt, turn) {
  for (const { index, content, logprobsResult: logprobs, finishReason, finishMessage } of candidates) {
    const choice = Object.assign(choiceAt(index), { finish: finishReason, refusal: finishMessage });
    for (const { text, thought, functionCall: call } of content.parts) {
      if (call) choice.calls.push({ id: call.id, name: call.name, arguments: stringify(call.args), result: null });
      else choice[thought ? "reasoning" : "text"] += text;
    }
    for (const one of logprobs?.chosenCandidates ?? []) choice.logprobs.push([one.token, one.logProbability]);
  }
  if (!usage) return;
  const { promptTokenCount: read, cachedContentTokenCount: cached, thoughtsTokenCount: reasoning } = usage;
  turn.tokens = { read, cached, written: usage.totalTokenCount - read, reasoning };
}
