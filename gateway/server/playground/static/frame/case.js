// Saves a turn as a case for `surecall eval`, once the user has corrected what it should give.

import { ask } from "../api.js";
import { byId, h, say } from "../dom.js";
import { isObject, outline, parse, pretty, stringify, valueOrText } from "../json.js";
import { newId } from "../state.js";

const input = byId("case");
const complain = (text) => say(byId("case-problem"), text);

export function show(request, reply) {
  input.value = pretty(expectation(reply));
  input.oninput = () => complain("");
  byId("case-save").onclick = () => save(request).catch((error) => complain(error.message));
  complain("");
  byId("case-dialog").showModal();
}

/** What the turn gave. A call or an answer that was refused is there too, to be corrected. */
function expectation({ text, calls, turn }) {
  const [rejected] = turn.notes.rejected ?? [];
  const unsent = turn.repairs.filter(({ tool, outcome }) => tool && outcome === "text").map(({ tool }) => tool);
  const call = (name, json) => ({ name, arguments: literally(valueOrText(json ?? "{}")) });
  const expected = [
    ...calls.map(({ name, namespace, isCustom, arguments: json }) =>
      call(namespace ? `${namespace}__${name}` : name, isCustom ? stringify({ input: json }) : json),
    ),
    ...(rejected?.tool ? [call(rejected.tool, rejected.json)] : unsent.map((name) => call(name))),
  ];
  const answer = valueOrText(rejected?.json ?? text);
  return expected.length || !(answer instanceof Object) ? { calls: expected } : { answer: literally(answer) };
}

/** A case reads some keys as operators. */
const literally = (value) => (/"(\$[^"]*|any_of)":/.test(stringify(value)) ? { $literal: value } : value);

async function save({ api, model, body }) {
  outline(input.value);
  const expect = parse(input.value);
  if (!isObject(expect)) throw new Error("Give an object with calls, answer or text.");
  const request = await ask("as-chat", { api, model }, { body });
  const offered = (request.tools ?? []).map((tool) => tool[tool.type].name);
  const unknown = [expect.calls ?? []].flat().find((call) => !offered.includes(call?.name));
  if (unknown !== undefined) throw new Error(`Each call needs the name of one of the tools: ${offered.join(", ")}.`);
  const href = URL.createObjectURL(new Blob([`${pretty({ request, expect })}\n`], { type: "application/json" }));
  h("a", { href, download: `case-${newId().split("-")[0]}.json` }).click();
  URL.revokeObjectURL(href);
  byId("case-dialog").close();
}
