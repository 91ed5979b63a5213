// Shows a request as curl or as Python. The key is read from the environment, so that a copy never holds it.

import { storedKey } from "../api.js";
import { byId } from "../dom.js";
import { pretty, stringify } from "../json.js";

const SHARED = ["model", "tools", "tool_choice", "parallel_tool_calls", "temperature", "top_p", "stream"];
/** The method of OpenAI's client for each of its APIs, and its parameters. Any other field goes in `extra_body`. */
const METHODS = {
  chat: ["chat.completions", [...SHARED, "messages", "response_format", "seed", "max_completion_tokens", "stop"]],
  responses: ["responses", [...SHARED, "input", "instructions", "text", "max_output_tokens", "reasoning"]],
};
const LITERALS = { true: "True", false: "False", null: "None" };
const KEY = 'os.environ["SURECALL_API_KEY"]';

const url = (path) => new URL(path, document.baseURI).href;
const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function curl({ route, body, headers }) {
  return [
    `curl ${shellQuoted(url(route))}`,
    ...(storedKey() ? ['-H "authorization: Bearer $SURECALL_API_KEY"'] : []),
    "-H 'content-type: application/json'",
    ...Object.entries(headers).map(([name, value]) => `-H '${name}: ${value}'`),
    // On standard input, since an image is longer than an argument may be.
    `--data-binary @- <<'JSON'\n${pretty(body)}\nJSON\n`,
  ].join(" \\\n  ");
}

function python(request) {
  const program = request.api in METHODS ? withSdk(request) : withHttpx(request);
  return storedKey() ? `import os\n\n${program}` : program;
}

function withSdk({ api, stream, body, headers }) {
  const [method, parameters] = METHODS[api];
  const others = Object.entries(body).filter(([name]) => !parameters.includes(name));
  const given = Object.entries(body).filter(([name]) => parameters.includes(name));
  if (others.length) given.push(["extra_body", Object.fromEntries(others)]);
  if (Object.keys(headers).length) given.push(["extra_headers", headers]);
  return `from openai import OpenAI

client = OpenAI(base_url=${literal(url("v1"))}, api_key=${storedKey() ? KEY : '"unused"'})
reply = client.${method}.create(
${given.map(([name, value]) => `    ${name}=${literal(value)},`).join("\n")}
)
${stream ? "for event in reply:\n    print(event.to_json())" : "print(reply.to_json())"}
`;
}

/** The body is text, since these APIs hold arguments as objects, whose numbers Python would write otherwise. */
function withHttpx({ route, body, headers }) {
  const all = { "content-type": "application/json", ...headers };
  return `import httpx

reply = httpx.post(
    ${literal(url(route))},
    headers=${literal(all)}${storedKey() ? ` | {"authorization": "Bearer " + ${KEY}}` : ""},
    content=r"""${pretty(body)}""",
    timeout=None,
)
print(reply.text)
`;
}

/** JSON is Python, but for three words. */
function literal(value) {
  return stringify(value, 4)
    .replace(/"[^"\\]*(?:\\.[^"\\]*)*"|true|false|null/g, (token) => LITERALS[token] ?? token)
    .replaceAll("\n", "\n    ");
}

export function show(request) {
  const write = () => {
    byId("code").textContent = { curl, python }[byId("language").value](request);
    byId("code-status").textContent = "";
  };
  byId("language").onchange = write;
  byId("code-copy").onclick = copy;
  write();
  byId("code-dialog").showModal();
}

async function copy() {
  try {
    await navigator.clipboard.writeText(byId("code").textContent);
    byId("code-status").textContent = "Copied.";
  } catch {
    // A page that is served over plain HTTP from another machine has no clipboard.
    getSelection().selectAllChildren(byId("code"));
    byId("code-status").textContent = "The code is selected. Press Ctrl+C or ⌘C to copy it.";
  }
}
