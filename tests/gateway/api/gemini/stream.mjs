// node stream.mjs PACKAGE URL: reads two streams with Google's JavaScript SDK, and prints what it made of each.
import { createRequire } from "node:module";

const [, , name, baseUrl] = process.argv;
const { GoogleGenAI } = createRequire(new URL("../../../../.venv-tools/", import.meta.url))(name);
const client = new GoogleGenAI({ apiKey: "unused", vertexai: false, httpOptions: { baseUrl } });

async function read() {
  const seen = { text: "", error: null };
  try {
    for await (const chunk of await client.models.generateContentStream({ model: "gemini-x", contents: "Go." })) {
      seen.text += chunk.text ?? "";
    }
  } catch (error) {
    seen.error = error.message;
  }
  return seen;
}

console.log(JSON.stringify([await read(), await read()]));
