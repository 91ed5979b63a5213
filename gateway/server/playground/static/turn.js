// Runs one turn, and records in its message all that the gateway says of it.

import { ApiError, chat, post } from "./api.js";

/** The record of a turn. `status` ends as `done`, `stopped` or `failed`. */
export const newTurn = (setup) => ({ setup, status: "running", repairs: [] });

/** Fills `reply` as the stream arrives, and calls `progressed` each time. It never throws. */
export async function run(request, reply, signal, progressed) {
  const { turn } = reply;
  let began;
  try {
    // First, so that even a turn that is refused can show its prompt.
    turn.inspection = await post("playground/inspect", JSON.stringify(request.body), signal);
    began = performance.now();
    for await (const { requestId, repair, chunk } of chat(request, signal)) {
      if (requestId) turn.requestId = requestId;
      if (repair) turn.repairs.push(repair);
      if (chunk) add(chunk, reply);
      if (reply.text || reply.reasoning || reply.calls.length) turn.firstSeconds ??= secondsSince(began);
      progressed();
    }
    turn.status = "done";
  } catch (error) {
    abandon(reply, signal.aborted ? "stopped" : "failed");
    if (!signal.aborted) turn.error = { message: error.message, code: error.code, param: error.param };
  }
  if (began) turn.seconds = secondsSince(began);
}

/** A call of a turn that did not end may be partial or unchecked, so it is not offered to be answered. */
export function abandon(reply, status) {
  reply.turn.status = status;
  reply.calls = [];
}

const secondsSince = (time) => (performance.now() - time) / 1000;

const asText = ({ field, wrote, sent }) => ({ field, wrote: JSON.stringify(wrote), sent: JSON.stringify(sent) });

function add({ choices, usage, surecall, error }, reply) {
  if (usage) reply.turn.usage = usage;
  if (surecall?.omitted) reply.turn.omitted = surecall.omitted;
  if (surecall?.changes) reply.turn.changes = surecall.changes.filter(({ choice }) => !choice).map(asText);
  if (error) throw new ApiError(error);
  const choice = choices.find(({ index }) => index === 0);
  if (!choice) return;
  if (choice.delta.refusal) throw new ApiError({ message: choice.delta.refusal });
  if (choice.finish_reason) reply.turn.finish = choice.finish_reason;
  reply.text += choice.delta.content ?? "";
  reply.reasoning += choice.delta.reasoning_content ?? "";
  for (const { index, id, custom, function: called } of choice.delta.tool_calls ?? []) {
    const { name } = custom ?? called;
    reply.calls[index] ??= { id, name, arguments: "", isCustom: Boolean(custom), result: null };
    reply.calls[index].arguments += custom ? custom.input : called.arguments;
  }
}
