// A tool loop of the Vercel AI SDK. Usage: node ai_sdk_loop.mjs BASE_URL chat|responses|messages, in a folder of its own.
import { execSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";

const load = (name) => import(createRequire(`${process.env.PACKAGES}/`).resolve(name));
const [{ streamText, stepCountIs, tool }, { createOpenAI }, { createAnthropic }, { z }] = await Promise.all(
  ["ai", "@ai-sdk/openai", "@ai-sdk/anthropic", "zod"].map(load),
);

const [url, api] = process.argv.slice(2);
const settings = { baseURL: `${url}/v1`, apiKey: "unused" };
const model = api === "messages" ? createAnthropic(settings)("claude-sonnet-4-5") : createOpenAI(settings)[api]("gpt-4o");
const path = z.string();
const tools = {
  read: tool({ inputSchema: z.object({ path }), execute: ({ path }) => [{ line: 1, text: readFileSync(path, "utf8") }] }),
  edit: tool({
    inputSchema: z.object({ path, before: z.string(), after: z.string() }),
    execute: ({ path, before, after }) => {
      writeFileSync(path, readFileSync(path, "utf8").replace(before, after));
      return { edited: true };
    },
  }),
  run: tool({ inputSchema: z.object({ command: z.string() }), execute: ({ command }) => execSync(command).toString() }),
};
console.log(await streamText({ model, tools, prompt: "Change the greeting.", stopWhen: stepCountIs(6) }).text);
