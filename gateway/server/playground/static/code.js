// Shows a request as curl or as Python. The key is read from the environment, so that a copy never holds it.

import { hasKey } from "./api.js";
import { byId } from "./dom.js";
import { pretty } from "./json.js";

/** The parameters of OpenAI's client among those that the page sets. Any other field goes in `extra_body`. */
const PARAMETERS = new Set([
  ...["model", "messages", "tools", "tool_choice", "parallel_tool_calls", "response_format"],
  ...["temperature", "top_p", "seed", "max_tokens", "stop", "reasoning_effort"],
]);
const LITERALS = { true: "True", false: "False", null: "None" };

const baseUrl = () => new URL("v1", document.baseURI).href;
const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function curl({ body, headers }) {
  return [
    `curl ${shellQuoted(`${baseUrl()}/chat/completions`)}`,
    ...(hasKey() ? ['-H "authorization: Bearer $SURECALL_API_KEY"'] : []),
    "-H 'content-type: application/json'",
    ...Object.entries(headers).map(([name, value]) => `-H '${name}: ${value}'`),
    // On standard input, since an image is longer than an argument may be.
    `--data-binary @- <<'JSON'\n${pretty(body)}\nJSON\n`,
  ].join(" \\\n  ");
}

function python({ body, headers }) {
  const fields = Object.entries(body);
  const others = fields.filter(([name]) => !PARAMETERS.has(name));
  const given = fields.filter(([name]) => PARAMETERS.has(name));
  if (others.length) given.push(["extra_body", Object.fromEntries(others)]);
  if (Object.keys(headers).length) given.push(["extra_headers", headers]);
  return `${hasKey() ? "import os\n\n" : ""}from openai import OpenAI

client = OpenAI(base_url=${literal(baseUrl())}, api_key=${hasKey() ? 'os.environ["SURECALL_API_KEY"]' : '"unused"'})
reply = client.chat.completions.create(
${given.map(([name, value]) => `    ${name}=${literal(value)},`).join("\n")}
)
print(reply.choices[0].message)
`;
}

/** JSON is Python, but for three words. */
function literal(value) {
  return JSON.stringify(value, null, 4)
    .replace(/"(?:[^"\\]|\\.)*"|true|false|null/g, (token) => LITERALS[token] ?? token)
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
