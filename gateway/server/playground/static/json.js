// JSON with positions, so that a problem can be shown at its place. `JSON.parse` gives none for a value.

const SPACE = /[ \t\r\n]*/y;
const STRING = /"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"/y;
const LITERAL = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null/y;

export class JsonError extends Error {
  constructor(message, position) {
    super(message);
    this.position = position;
  }
}

/** The span `{start, end, members}` of the value in `text`. A member's span begins at its key. Throws `JsonError`. */
export function outline(text) {
  let at = 0;

  function take(pattern) {
    pattern.lastIndex = at;
    const found = pattern.exec(text)?.[0];
    at += found?.length ?? 0;
    return found;
  }

  function skip(character) {
    take(SPACE);
    if (text[at] !== character) return false;
    at += 1;
    return true;
  }

  function expected(what) {
    throw new JsonError(`Expected ${what}.`, at);
  }

  function member() {
    take(SPACE);
    const start = at;
    const key = take(STRING) ?? expected("a name in double quotes");
    if (!skip(":")) expected("a colon");
    return [JSON.parse(key), { ...value(), start }];
  }

  function value() {
    take(SPACE);
    const start = at;
    const members = new Map();
    const closer = skip("{") ? "}" : skip("[") ? "]" : null;
    if (!closer) {
      if (!take(STRING) && !take(LITERAL)) expected(text[at] === '"' ? "a whole string on one line" : "a value");
    } else if (!skip(closer)) {
      do members.set(...(closer === "}" ? member() : [String(members.size), value()]));
      while (skip(","));
      if (!skip(closer)) expected(`a comma or ${closer}`);
    }
    return { start, end: at, members };
  }

  const root = value();
  take(SPACE);
  if (at < text.length) expected("the end of the text");
  return root;
}

/** The span at `path`, or of the deepest part of it that exists. */
export function locate(span, [step, ...rest]) {
  // Gemini takes each name in snake case too, and its errors use camel case.
  const inner = span.members.get(step) ?? span.members.get(step?.replace(/[A-Z]/g, "_$&").toLowerCase());
  return inner ? locate(inner, rest) : span;
}

/** As `JSON.parse`, but where the browser can, an integer past 2^53 keeps its digits when it is written again. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value,
  );
}

export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

export const pretty = (value) => JSON.stringify(value, null, 2);

/** `text` indented if it is JSON, and else as it is. Only spaces change, so each value stays as it was written. */
export function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = () => "\n" + "  ".repeat(depth);
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return (depth++, token + line());
    if (token === "}" || token === "]") return (depth--, line() + token);
    return token === "," ? token + line() : token === ":" ? ": " : token.trim();
  });
}
