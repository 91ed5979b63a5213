// What only the gateway knows of a turn: its repairs, prompt, grammar, omissions, tokens and time.

import { counted, h } from "./dom.js";

const OUTCOMES = {
  repaired: ["Repaired", "The model was shown the problem, and corrected it."],
  rechosen: ["Chosen again", "Nobody had given the value, so the model chose a valid one."],
  coerced: ["Coerced", "The value was brought within its bounds, so it may not be the one that was meant."],
  text: ["Answered in words", "The model was shown the problem, and replied without the call."],
  refused: ["Refused", "The model gave no correction that could be accepted."],
  cut: ["Cut short", "The token limit was reached before a correction was written."],
};

export function repairView({ tool, problem, outcome, tries }) {
  const [title, explanation] = OUTCOMES[outcome];
  const subject = tool ? ["an invalid call of ", h("code", {}, tool)] : "an invalid answer";
  return h(
    "div.notice.repair",
    {},
    h("p", {}, h("strong", {}, `${title}: `), subject),
    h("p", {}, h("code", {}, problem)),
    h("p.muted", {}, `${explanation} This took ${counted(tries, "more attempt")}.`),
  );
}

export function changeView({ field, wrote, sent }) {
  const [before, after] = [wrote, sent].map((value) => h("code", {}, value));
  const place = field ? ["At ", h("code", {}, field), " the"] : "The";
  return h("p.notice.change", {}, place, " model wrote ", before, ", and ", after, " was sent.");
}

export function inspectorView(turn) {
  const { inspection, usage } = turn;
  if (!inspection) return null;
  const leftOut = turn.omitted ?? inspection.left_out;
  const digest = [
    `${inspection.prompt_tokens.toLocaleString("en")} tokens in`,
    usage && `${usage.completion_tokens.toLocaleString("en")} out`,
    turn.seconds && seconds(turn.seconds),
    leftOut && "something left out",
  ];
  return h(
    "details.inspector",
    {},
    h("summary", {}, "Inspect this turn", h("span.muted", {}, digest.filter(Boolean).join(" · "))),
    facts(turn),
    h("h4", {}, "The exact prompt"),
    code(inspection.prompt, "Prompt"),
    h("h4", {}, "Left out"),
    list(leftOut ? leftOut.split(", ") : [], "Nothing. The model got all of the request."),
    h("h4", {}, "Left to the validator"),
    list(inspection.left_to_validator, "Nothing beyond what the grammar holds."),
    h("h4", {}, "Held by the grammar"),
    h("p", {}, held(inspection.callable_tools)),
    h("details", {}, h("summary", {}, "The grammar, in Lark"), code(inspection.grammar, "Grammar")),
  );
}

function held(tools) {
  const calls = tools.length ? `The model can call only ${tools.join(", ")}.` : "The model can call no tool.";
  return `${calls} The grammar fixes the shape, and the validator then checks each call or JSON answer in full.`;
}

function facts({ inspection, usage, ...turn }) {
  const rows = {
    Model: inspection.model,
    "Call format": inspection.format,
    [turn.repairs.length ? "Tokens read, with repairs" : "Tokens read"]:
      usage && tokens(usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, "cached"),
    "Tokens written":
      usage && tokens(usage.completion_tokens, usage.completion_tokens_details.reasoning_tokens, "of reasoning"),
    "First output after": turn.firstSeconds && seconds(turn.firstSeconds),
    "Whole turn": turn.seconds && seconds(turn.seconds),
    "Finish reason": turn.finish,
    "Request id": turn.requestId,
  };
  const known = Object.entries(rows).filter(([, value]) => value);
  return h("dl", {}, known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

const seconds = (value) => `${value.toFixed(2)} s`;
const tokens = (all, part, kind) => all.toLocaleString("en") + (part ? ` (${part.toLocaleString("en")} ${kind})` : "");
const code = (text, ariaLabel) => h("pre.code", { tabIndex: 0, role: "group", ariaLabel }, text);
const list = (items, otherwise) =>
  items.length ? h("ul", {}, items.map((item) => h("li", {}, h("code", {}, item)))) : h("p", {}, otherwise);
