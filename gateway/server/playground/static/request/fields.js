// Reads and writes a request's fields by a path such as "generationConfig.topK", and builds the controls' settings.

import { isObject, snakeCase, stringify, valueOrText } from "../json.js";

const keyIn = (object, name) => (name in object || !(snakeCase(name) in object) ? name : snakeCase(name));

/** The value at `path`. Null counts as absent, as it does for the gateway. */
export const get = (fields, path) =>
  path.split(".").reduce((at, name) => (isObject(at) ? (at[keyIn(at, name)] ?? undefined) : undefined), fields);

/** Puts `value` at `path`. Undefined removes it, along with any object that this leaves empty. */
export function put(fields, path, value) {
  if (value === undefined && get(fields, path) === undefined) return fields;
  const [name, ...rest] = path.split(".");
  const key = keyIn(fields, name);
  fields[key] = rest.length ? put(isObject(fields[key]) ? fields[key] : {}, rest.join("."), value) : value;
  if (fields[key] === undefined || (rest.length && !Object.keys(fields[key]).length)) delete fields[key];
  return fields;
}

/**
 * The link between a control and the fields. It writes the first of `paths`, and the others say the same in another
 * way. `read` gives the control's value for a field's, or null for one that it cannot show, and `write` is its inverse.
 */
export const setting = (paths, read, write) => ({
  get(fields) {
    const given = paths.map((path) => get(fields, path)).filter((value) => value !== undefined);
    return given.length > 1 ? null : read(given[0]);
  },
  set(fields, value) {
    const written = write(value, get(fields, paths[0]));
    for (const path of paths.slice(1)) put(fields, path, undefined);
    put(fields, paths[0], written);
  },
});

/** A setting that is typed as JSON, such as a number. */
export const typed = (...paths) =>
  setting(
    paths,
    (value) => (value === undefined ? "" : typeof value === "string" ? value : stringify(value)),
    (text) => (text.trim() ? valueOrText(text) : undefined),
  );

/** The stop sequences, which have no control but move with the API. One alone may be given without a list. */
export const stops = (...paths) =>
  setting(
    paths,
    (given = "") => given,
    (given) => (given === "" ? undefined : [given].flat()),
  );

/** The reasoning effort. A budget or an object in its place is more than the control can show. */
export const effort = (...paths) =>
  setting(
    paths,
    (word = "") => (typeof word === "string" ? word.toLowerCase() : null),
    (word) => word || undefined,
  );

/** The value of the choice's control that forces a tool. Its others are "auto", "required" and "none". */
export const forcing = (name) => (typeof name === "string" ? `tool:${name}` : null);
export const forced = (choice) => (choice?.startsWith("tool:") ? choice.slice("tool:".length) : undefined);

/** OpenAI's two APIs differ only in how a choice names its tool. */
export const openaiChoice = (paths, named) =>
  setting(
    paths,
    (choice = "auto") => (isObject(choice) ? forcing((choice.function ?? choice.custom ?? choice).name) : choice + ""),
    (choice) => (forced(choice) ? named(forced(choice)) : choice === "auto" ? undefined : choice),
  );

const FORMATS = ["response_format", "output_format", "structured_outputs", "guided_json", "guided_regex"];

/** The answer's format at `path`. `label` is what stands beside a schema, which has its own editor. */
export const answerFormat = (path, label) =>
  setting(
    [...new Set([path, ...FORMATS, "guided_choice", "guided_grammar"])],
    (format = { type: "text" }) => (["text", "json_object"].includes(format.type) ? format.type : null),
    (type) => (type === "text" ? undefined : { type, ...(type === "json_schema" && label) }),
  );

/** The settings that all APIs but Gemini spell alike. `limit` is the API's own name for the token limit. */
export const commonSettings = (limit) => ({
  temperature: typed("temperature"),
  topP: typed("top_p"),
  topK: typed("top_k"),
  seed: typed("seed", "random_seed"),
  limit: typed(...new Set([limit, "max_completion_tokens", "max_output_tokens", "max_tokens", "max_new_tokens"])),
  parallel: setting(
    ["parallel_tool_calls"],
    (allowed) => allowed !== false,
    (allowed) => (allowed ? undefined : false),
  ),
});
