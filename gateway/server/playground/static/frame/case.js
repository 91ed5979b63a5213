// Saves a turn as a case for `surecall eval`, once the user has corrected what it should give.

import { ask } from "../api.js";
import { byId, h, say } from "../dom.js";
import { isObject, outline, parse, pretty, stringify, valueOrText } from "../json.js";
import { newId } from "../state.js";

const input = byId("case");
const complain = (text) => say(byId("case-problem"), text);

export function show(request, reply) {
  const given = expectation(reply);
  const { rejected, confidence } = reply.turn.notes;
  // `surecall eval` runs no case of a folder if one of them expects a value that its schema cannot hold.
  const isInvalid = unsentOf(reply.turn).length > 0 || (rejected && !confidence?.some((it) => it.withheld));
  input.value = pretty(given);
  byId("case-header").hidden = !request.headers["x-surecall-out-of-bounds"];
  input.oninput = () => complain("");
  byId("case-save").onclick = () => save(request, isInvalid && given).catch((error) => complain(error.message));
  complain("");
  byId("case-dialog").showModal();
}

/** The tools whose invalid calls the model gave up, to answer in words. */
const unsentOf = ({ repairs }) => repairs.filter((it) => it.tool && it.outcome === "text").map((it) => it.tool);

/** What the turn gave. A call or an answer that was refused is there too, to be corrected. */
function expectation({ text, calls, turn }) {
  const [rejected] = turn.notes.rejected ?? [];
  const call = (name, json) => ({ name, arguments: literally(valueOrText(json ?? "{}")) });
  const expected = [
    ...calls.map((it) => call(it.namespace ? `${it.namespace}__${it.name}` : it.name, argumentsOf(it))),
    ...(rejected?.tool ? [call(rejected.tool, rejected.json)] : unsentOf(turn).map((name) => call(name))),
  ];
  const answer = valueOrText(rejected?.json ?? text);
  return expected.length || !(answer instanceof Object) ? { calls: expected } : { answer: literally(answer) };
}

/** A call's arguments as its tool's schema has them. The API adds `type` and `env` to those of `local_shell`. */
function argumentsOf({ type, isCustom, arguments: json }) {
  if (type !== "local_shell_call") return isCustom ? stringify({ input: json }) : json;
  const { type: added, env, ...written } = parse(json);
  return stringify(Object.keys(env).length ? { ...written, env } : written);
}

/** A case reads some keys as operators. */
const literally = (value) => (/"(\$[^"]*|any_of)":/.test(stringify(value)) ? { $literal: value } : value);

const hasOnly = (value, keys) => isObject(value) && Object.keys(value).every((key) => keys.includes(key));

function checkShape(expect) {
  if (!hasOnly(expect, ["calls", "answer", "text"]) || Object.values(expect).every((value) => value === null)) {
    throw new Error("Give an object with calls, answer or text, and nothing else.");
  }
  const { calls = [] } = expect;
  const isCall = (call) => hasOnly(call, ["name", "arguments"]) && isObject(call.arguments ?? {});
  if (!Array.isArray(calls) || !calls.every(isCall)) {
    throw new Error("Give calls as a list, each with a name, an object of arguments, and nothing else.");
  }
}

/** `invalid` is what the turn gave, if that may not be saved as it is. */
async function save({ api, model, body }, invalid) {
  outline(input.value);
  const expect = parse(input.value);
  checkShape(expect);
  if (invalid && stringify(expect) === stringify(invalid)) throw new Error("This was not valid, so correct it first.");
  const request = await ask("as-chat", { api, model }, { body });
  const offered = (request.tools ?? []).map((tool) => tool[tool.type].name);
  const hasUnknown = expect.calls?.some((call) => !offered.includes(call.name));
  if (hasUnknown) throw new Error(`Each call needs the name of one of the tools: ${offered.join(", ")}.`);
  const href = URL.createObjectURL(new Blob([`${pretty({ request, expect })}\n`], { type: "application/json" }));
  h("a", { href, download: `case-${newId().split("-")[0]}.json` }).click();
  URL.revokeObjectURL(href);
  byId("case-dialog").close();
}
