// Runs one turn, and records in its message all that the gateway says of it.

import { ApiError, ask, jsonOf, lines, send, unreachable } from "../api.js";
import { parse, stringify } from "../json.js";
import { APIS } from "../request/apis.js";

const REPAIR = ": repair ";
const DATA = "data: {";

/**
 * The record of a turn. `status` ends as `done`, `stopped` or `failed`. `notes` is the reply's `surecall` object. The
 * message itself holds the text and the calls of the first of `choices`.
 */
export const newTurn = () => ({ status: "running", repairs: [], notes: {}, choices: [] });

/** Fills `reply` as the response arrives, and calls `progressed` each time. */
export async function run({ api, route, body, headers }, reply, signal, progressed) {
  const { turn } = reply;
  const began = performance.now();
  const seconds = () => (performance.now() - began) / 1000;
  const choiceAt = (index) => (turn.choices[index] ??= { text: "", reasoning: "", calls: [], logprobs: [] });
  const response = await send(route, { body, headers: { ...headers, "x-surecall-explain": "true" }, signal });
  Object.assign(turn, { httpStatus: response.status, requestId: response.headers.get("x-request-id") });
  for (const name of ["omitted", "fallback"]) turn.notes[name] = response.headers.get(`x-surecall-${name}`);
  for await (const { repair, event } of eventsOf(response)) {
    signal.throwIfAborted();
    if (repair) turn.repairs.push(repair);
    if (event?.surecall) note(event.surecall, turn);
    if (event?.error) throw new ApiError(event.error, response.ok ? undefined : response.status);
    if (event) APIS[api].read(event, choiceAt, turn);
    const { text, reasoning, calls } = choiceAt(0);
    Object.assign(reply, { text, reasoning, calls });
    if (text || reasoning || calls.length) turn.firstSeconds ??= seconds();
    progressed();
  }
  turn.seconds = seconds();
  if (!turn.choices.some(({ finish }) => finish)) throw unreachable(); // a proxy may end a broken stream cleanly
}

async function* eventsOf(response) {
  if (!response.headers.get("content-type")?.includes("event-stream")) return yield { event: await jsonOf(response) };
  for await (const line of lines(response)) {
    if (line.startsWith(REPAIR)) yield { repair: JSON.parse(line.slice(REPAIR.length)) };
    if (line.startsWith(DATA)) yield { event: parse(line.slice(DATA.length - 1)) };
  }
}

/** The entries of a header such as `from=a; to=b, from=b; to=c`, as objects. */
export function headerEntries(text) {
  const pair = (field) => field.split("=").map(decodeURIComponent);
  return text ? text.split(", ").map((entry) => Object.fromEntries(entry.split("; ").map(pair))) : [];
}

function note({ changes = [], ...notes }, turn) {
  turn.notes = { ...turn.notes, ...JSON.parse(stringify(notes)) };
  turn.changes = changes.map((it) => ({ ...it, wrote: stringify(it.wrote), sent: stringify(it.sent) }));
  // Only a stream explains its repairs. A whole reply names them.
  if (!turn.repairs.length) turn.repairs = headerEntries(notes.repairs).filter(({ tries }) => tries);
}

/** A call of a turn that did not end may be partial or unchecked, so it is not offered to be answered. */
export function abandon(reply, status) {
  reply.turn.status = status;
  reply.calls = [];
}

/** Asks for the prompt of a turn that has ended, since only then is it known which model had it. */
export async function inspect({ api, model, body }, turn) {
  const query = { api, model: headerEntries(turn.notes.fallback).at(-1)?.to ?? model };
  try {
    turn.inspection = await ask("inspect", query, { body });
  } catch (error) {
    turn.noInspection = error.message;
  }
}
