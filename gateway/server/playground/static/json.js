// JSON as it was written. `JSON.parse` gives no positions, turns 1000.0 into 1000, rounds a long seed, and moves a key
// such as "2" to the front. Each of the last three changes what the model does.

const SPACE = /[ \t\r\n]*/y;
const PLAIN = /[^"\\\x00-\x1f]*/y;
const ESCAPE = /\\["\\/bfnrt]|\\u[0-9a-fA-F]{4}/y;
const LITERAL = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null/y;

/** `parse` reads `{"2": 1.0}` as `{MARK2: {MARK: "1.0"}}`. Stored conversations hold this mark, so it must stay. */
const MARK = "exact-7f3a9c1e5b20:";
const MARKED = new RegExp(`\\{\\s*"${MARK}":\\s*"([^"]*)"\\s*\\}|"${MARK}`, "g");
const KEY_OR_SCALAR = /("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|-?\d[\d.eE+-]*/g;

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

  function string() {
    const start = at;
    if (!skip('"')) return null;
    do take(PLAIN);
    while (take(ESCAPE));
    if (text[at] === "\\") throw new JsonError("In JSON a backslash is written twice, as in \\\\d.", at);
    if (text[at] === "\t") throw new JsonError("In a JSON string a tab is written \\t.", at);
    if (text[at] !== '"') throw new JsonError("This string is not closed on its line.", start);
    return text.slice(start, ++at);
  }

  function member() {
    take(SPACE);
    const start = at;
    const key = string() ?? expected("a name in double quotes");
    if (!skip(":")) expected("a colon");
    return [JSON.parse(key), { ...value(), start }];
  }

  function value() {
    take(SPACE);
    const start = at;
    const members = new Map();
    const closer = skip("{") ? "}" : skip("[") ? "]" : null;
    if (!closer) {
      if (!string() && !take(LITERAL)) expected("a value");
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

/** Gemini takes each name in snake case too. */
export const snakeCase = (name) => name.replace(/[A-Z]/g, "_$&").toLowerCase();

/** The span at `path`, or of the deepest part of it that exists. */
export function locate(span, [step, ...rest]) {
  const inner = span.members.get(step) ?? span.members.get(step && snakeCase(step));
  return inner ? locate(inner, rest) : span;
}

/** As `JSON.parse`, but `stringify` gives back each number as it was written, and each key in its place. */
export function parse(text) {
  JSON.parse(text); // the marks could make a mistake well-formed
  return JSON.parse(
    text.replace(KEY_OR_SCALAR, (token, string, colon) => {
      if (string) return colon && /^"\d+"$/.test(string) ? `"${MARK}${token.slice(1)}` : token;
      return JSON.stringify(Number(token)) === token ? token : `{"${MARK}": "${token}"}`;
    }),
  );
}

export const stringify = (value, indent) => JSON.stringify(value, null, indent).replace(MARKED, (_, n) => n ?? '"');

export const pretty = (value) => stringify(value, 2);

/** The value of `text` if it is JSON, and else `text` itself. */
export function valueOrText(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

export const isObject = (value) => value instanceof Object && !Array.isArray(value) && !(MARK in value);

/** `text` indented if it is a JSON object, and else as it is. */
export const indented = (text) => (isObject(valueOrText(text)) ? pretty(parse(text)) : text);
