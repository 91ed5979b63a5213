// Reads the one conversation that the first version of the page stored.

import { isObject, parse, valueOrText } from "../json.js";
import { blank } from "../state.js";
import * as chat from "./chat.js";
import { textOf } from "./request.js";

const NUMBERS = ["temperature", "top_p", "top_k", "seed", "max_tokens"];
const FORMATS = { object: { type: "json_object" }, schema: { type: "json_schema", json_schema: { name: "answer" } } };

export function fromVersion1({ settings, messages, ...rest }) {
  const { tools, system, outOfBounds, answer, answerMode } = settings;
  const conversation = { ...blank(), ...rest, tools, system, outOfBounds, isTouched: true };
  Object.assign(conversation, { schema: answer, hasSchema: answerMode === "schema", fields: fieldsText(settings) });
  return { ...conversation, messages: messages.map(messageOf) };
}

/** A call's card showed `typed`, where the user had changed its result. */
function messageOf({ calls, turn, ...message }) {
  const callOf = ({ typed, ...call }) => ({ ...call, result: typed ?? call.result });
  return { ...message, calls: calls.map(callOf), turn: turn && turnOf(turn) };
}

/** Further fields that are not yet a JSON object stay as they were typed, below the others. */
function fieldsText(settings) {
  const { tools, choice, parallel, answerMode, effort, extra } = settings;
  const fields = {};
  if (tools.trim() && choice !== '"auto"') fields.tool_choice = parse(choice);
  if (!parallel) fields.parallel_tool_calls = false;
  if (answerMode in FORMATS) fields.response_format = FORMATS[answerMode];
  for (const name of NUMBERS) if (settings[name]) fields[name] = valueOrText(settings[name]);
  if (effort) fields.reasoning_effort = effort;
  const further = valueOrText(extra);
  return isObject(further) ? textOf({ ...fields, ...further }) : `${textOf(fields)}\n${extra}`.trim();
}

function turnOf({ setup, usage, finish, omitted, ...turn }) {
  const { fields: { model, ...fields }, headers, system } = parse(setup);
  return {
    ...turn,
    setup: { api: "chat", model, stream: true, headers, fields, lead: system.trim() ? [chat.system(system)] : [] },
    tokens: usage && chat.tokensOf(usage),
    notes: { omitted },
    choices: [{ finish }],
  };
}
