// What a reply's `surecall` object tells: fallbacks, repairs, changes, confidence, and what was not sent.

import { counted, h } from "../dom.js";
import { headerEntries } from "./turn.js";

const OUTCOMES = {
  repaired: ["Repaired", "The model was shown the problem, and corrected it."],
  rechosen: ["Chosen again", "Nobody had given the value, so the model chose a valid one."],
  coerced: ["Coerced", "The value was brought within its bounds, so it may not be the one that was meant."],
  text: ["Answered in words", "The model was shown the problem, and replied without the call."],
  refused: ["Refused", "The model gave no correction that could be accepted."],
  cut: ["Cut short", "The token limit was reached before a correction was written."],
};
const OCCASIONS = { unavailable: "was unavailable", refused: "wrote an invalid call or answer", unsure: "was unsure" };
const SOURCES = { user: "The user", tool: "A tool's result", schema: "The schema", none: "Nowhere: the model's own" };

const code = (text) => h("code", {}, text);
const percent = (score) => `${Math.floor(score * 100)}%`;
const notice = (kind, title, ...rest) => h(`div.notice.${kind}`, {}, h("p", {}, h("strong", {}, `${title}: `), rest));

/** What stands above a reply. */
export function noticesView({ notes, repairs, status }) {
  const verb = status === "done" ? " answered." : " was asked.";
  const fallback = ({ from, to, reason }) =>
    notice("fallback", "Fallback", code(from), ` ${OCCASIONS[reason]}, so `, code(to), verb);
  return [headerEntries(notes.fallback).map(fallback), repairs.map(repairView)];
}

function repairView({ tool, problem, field, outcome, tries }) {
  const [title, explanation] = OUTCOMES[outcome];
  const view = notice("repair", title, tool ? ["an invalid call of ", code(tool)] : "an invalid answer");
  if (problem) view.append(h("p", {}, code(problem)));
  else if (field) view.append(h("p", {}, code(`at ${field}`), " Tick Stream and run again to see the reason."));
  const cost = Number(tries) > 0 && ` This took ${counted(Number(tries), "more attempt")}.`;
  view.append(h("p.muted", {}, explanation, cost));
  return view;
}

/** The changes and the confidence of the first choice's call at `index`, or for null those of its answer. */
export function reportView({ changes = [], notes: { confidence = [] } }, index) {
  const isOwn = ({ choice, call = null, withheld }) => !choice && call === index && !withheld;
  const [changed, scored] = [changes.filter(isOwn), confidence.find(isOwn)];
  const changeRow = (it) => [place(it.field), code(it.wrote), code(it.sent), OUTCOMES[it.outcome]?.[0]];
  const scoreRow = ([field, { score, source }]) => [place(field), percent(score), SOURCES[source]];
  return [
    changed.length && table("changes", ["Changed", "The model wrote", "Sent", "Why"], changed.map(changeRow)),
    scored &&
      table("scores", ["Field", "Confidence", "Source"], [
        ...Object.entries(scored.fields).map(scoreRow),
        [index === null ? "The whole answer" : "The whole call", percent(scored.score), ""],
      ]),
  ];
}

const place = (field) => (field ? code(field) : "All of it");

function table(kind, heads, rows) {
  const row = (tag, cells) => h("tr", {}, cells.map((cell) => h(tag, {}, cell)));
  return h(`div.report.${kind}`, {}, h("table", {}, row("th", heads), rows.map((cells) => row("td", cells))));
}

/** What stands below a reply: its answer's report, what was held back, and its other choices. */
export function afterwordsView({ turn }) {
  const { confidence = [], rejected = [] } = turn.notes;
  const withheld = ({ tool, withheld: json, score }) =>
    json && notice("withheld", `Withheld at ${percent(score)} confidence`, code(`${tool ?? ""} ${json}`));
  const refused = ({ tool, json }) => json && notice("withheld", "Not sent", code(`${tool ?? ""} ${json}`));
  const other = ({ text, calls, refusal }, index) =>
    h(
      "details.choice",
      {},
      h("summary", {}, `Choice ${index + 2}, which the conversation does not go on from`),
      h("p.text", {}, refusal ?? text),
      calls.map((call) => h("p", {}, code(`${call.name} ${call.arguments}`))),
    );
  const unsure = confidence.map(withheld).filter(Boolean);
  return [reportView(turn, null), unsure.length ? unsure : rejected.map(refused), turn.choices.slice(1).map(other)];
}
