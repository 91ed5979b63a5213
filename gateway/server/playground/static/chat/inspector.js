// What only the gateway knows of a turn: its prompt, grammar, omissions, tokens and time.

import { counted, h } from "../dom.js";
import { stringify } from "../json.js";
import { APIS } from "../request/apis.js";

/** Gives the line that sums a turn up, and the whole account. */
export function inspectorParts(turn) {
  const { inspection, tokens } = turn;
  const leftOut = turn.notes.omitted ?? inspection?.left_out;
  const logprobs = turn.choices[0]?.logprobs?.map(([token, logprob]) => `${stringify(token)} ${stringify(logprob)}`);
  const digest = [
    inspection && `${inspection.prompt_tokens.toLocaleString("en")} tokens in`,
    tokens && `${tokens.written.toLocaleString("en")} out`,
    turn.seconds && seconds(turn.seconds),
    leftOut && "something left out",
  ];
  const nothing = turn.status === "done" ? "Nothing. The model got all of the request." : "Nothing was reported.";
  const account = [
    facts(turn),
    h("h4", {}, "The exact prompt"),
    inspection ? code(inspection.prompt, "Prompt") : h("p", {}, noPrompt(turn.noInspection)),
    h("h4", {}, "Left out"),
    list("left-out", leftOut ? leftOut.split(", ") : [], nothing),
    inspection && [
      h("h4", {}, "Left to the validator"),
      list("validated", inspection.left_to_validator, "Nothing beyond what the grammar holds."),
      h("h4", {}, "Held by the grammar"),
      h("p", {}, held(inspection.callable_tools)),
      h("details", {}, h("summary", {}, "The grammar, in Lark"), code(inspection.grammar, "Grammar")),
    ],
    logprobs?.length && h("details", {}, h("summary", {}, "Log probabilities"), code(logprobs.join("\n"), "Logprobs")),
  ];
  return [digest.filter(Boolean).join(" · "), account];
}

/** With no `reason`, the prompt is on its way, or the conversation was left before it came. */
const noPrompt = (reason) => (reason ? `There is none to show. ${reason}` : "It has not arrived. Run again to get it.");

function held(tools) {
  const calls = tools.length ? `The model can call only ${tools.join(", ")}.` : "The model can call no tool.";
  return `${calls} The grammar fixes the shape, and the validator then checks each call or JSON answer in full.`;
}

function facts({ inspection, tokens, setup, notes, ...turn }) {
  const rows = {
    Request: `POST /${APIS[setup.api].route(setup.model, setup.stream)}`,
    Status: turn.httpStatus && String(turn.httpStatus),
    Model: inspection?.model,
    "Call format": inspection?.format,
    "Reasoning restored": notes.restored_reasoning && `in ${counted(notes.restored_reasoning, "earlier message")}`,
    [turn.repairs.length ? "Tokens read, with repairs" : "Tokens read"]:
      tokens && count(tokens.read, tokens.cached, "cached"),
    "Tokens written": tokens && count(tokens.written, tokens.reasoning, "of reasoning"),
    "First output after": turn.firstSeconds && seconds(turn.firstSeconds),
    "Whole turn": turn.seconds && seconds(turn.seconds),
    "Finish reason": turn.choices[0]?.finish,
    "Request id": turn.requestId,
  };
  const known = Object.entries(rows).filter(([, value]) => value);
  return h("dl", {}, known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

const seconds = (value) => `${value.toFixed(2)} s`;
const count = (all, part, kind) => all.toLocaleString("en") + (part ? ` (${part.toLocaleString("en")} ${kind})` : "");
const code = (text, ariaLabel) => h("pre.code", { tabIndex: 0, role: "group", ariaLabel }, text);
const list = (kind, items, otherwise) =>
  items.length ? h(`ul.${kind}`, {}, items.map((item) => h("li", {}, h("code", {}, item)))) : h("p", {}, otherwise);
