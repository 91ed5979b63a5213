// Every request that the page makes. All go to the gateway that served it.

import { parse, stringify } from "./json.js";

const KEY = "surecall-key";

export class ApiError extends Error {
  /** It takes the `error` of any API. Gemini's `code` is the status, and has the gateway's code in `details`. */
  constructor({ message, code, details }, status) {
    super(message);
    Object.assign(this, { code: details?.[0]?.reason ?? code, status });
  }
}

export const storedKey = () => sessionStorage.getItem(KEY);
export const setKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

/** Gives the response, whatever its status. A request with a `body` is a POST. */
export function send(path, { body, headers, signal, key = storedKey() }) {
  return fetch(path, {
    method: body === undefined ? "GET" : "POST",
    headers: { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }), ...headers },
    body: body === undefined ? undefined : stringify(body),
    signal,
  }).catch(asUnreachable);
}

/** Gives the JSON of one of the playground's own routes, or throws its error. */
export async function ask(route, query, options) {
  const response = await send(`playground/${route}?${new URLSearchParams(query)}`, options);
  const reply = await jsonOf(response);
  if (!response.ok) throw new ApiError(reply.error, response.status);
  return reply;
}

/** Gives the JSON of a reply or an error. It throws for any other response, such as a proxy's error page. */
export async function jsonOf(response) {
  const text = await response.text().catch(asUnreachable);
  const isJson = response.headers.get("content-type")?.includes("json");
  const reply = isJson ? parse(text) : null;
  if (reply && (response.ok || reply.error?.message)) return reply;
  throw new ApiError({ message: `The server answered with status ${response.status}.` }, response.status);
}

export async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { done, value } = await reader.read().catch(asUnreachable);
    if (done) return;
    const whole = (rest + value).split("\n");
    rest = whole.pop();
    yield* whole;
  }
}

export const unreachable = (message = "The connection to the gateway failed.") =>
  new ApiError({ code: "unreachable", message });

function asUnreachable(error) {
  if (error.name === "AbortError") throw error;
  throw error.name === "TimeoutError" ? unreachable("The gateway does not answer.") : unreachable();
}
