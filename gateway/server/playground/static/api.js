// Every request that the page makes. All go to the gateway that served it.

import { parse } from "./json.js";

const KEY = "surecall-key";
const REPAIR = ": repair ";
const DATA = "data: ";

export class ApiError extends Error {
  constructor({ message, code, param }, status) {
    super(message);
    Object.assign(this, { code, param, status });
  }
}

/** It fires `unauthorized`, with the error as its detail, whenever the gateway refuses the key. */
export const events = new EventTarget();

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const setKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

export const get = async (path) => (await send(path)).json();

/** `body` is JSON text. */
export const post = async (path, body, signal) => parse(await (await send(path, { body, signal })).text());

/** Streams a chat. It yields `{requestId}`, then each `{chunk}` and `{repair}`. */
export async function* chat({ body, headers }, signal) {
  const response = await send("v1/chat/completions", {
    body: JSON.stringify({ ...body, stream: true, stream_options: { include_usage: true } }),
    headers: { ...headers, "x-surecall-explain": "true" },
    signal,
  });
  yield { requestId: response.headers.get("x-request-id") };
  for await (const line of lines(response.body)) {
    if (line === `${DATA}[DONE]`) return;
    if (line.startsWith(REPAIR)) yield { repair: JSON.parse(line.slice(REPAIR.length)) };
    if (line.startsWith(DATA)) yield { chunk: JSON.parse(line.slice(DATA.length), withDigits) };
  }
  throw unreachable();
}

/** Where the browser can, a changed number keeps its digits when it is written again. */
const withDigits = (key, value, context) =>
  (key === "wrote" || key === "sent") && context?.source ? JSON.rawJSON(context.source) : value;

async function* lines(stream) {
  const reader = stream.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { done, value } = await reader.read().catch(asUnreachable);
    if (done) return;
    const whole = (rest + value).split("\n");
    rest = whole.pop();
    yield* whole;
  }
}

async function send(path, { body, headers, signal } = {}) {
  const response = await fetch(path, {
    method: body === undefined ? "GET" : "POST",
    headers: {
      "content-type": "application/json",
      ...(hasKey() && { authorization: `Bearer ${sessionStorage.getItem(KEY)}` }),
      ...headers,
    },
    body,
    signal,
  }).catch(asUnreachable);
  if (response.ok) return response;
  const told = await response.json().catch(() => null); // a proxy's error page is not JSON
  const fallback = { message: `The server answered with status ${response.status}.` };
  const error = new ApiError(told?.error?.message ? told.error : fallback, response.status);
  if (response.status === 401) events.dispatchEvent(new CustomEvent("unauthorized", { detail: error }));
  throw error;
}

const unreachable = () => new ApiError({ code: "unreachable", message: "The connection to the gateway failed." });

function asUnreachable(error) {
  throw error.name === "AbortError" ? error : unreachable();
}
