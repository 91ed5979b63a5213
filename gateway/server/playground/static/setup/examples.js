// Starting points. Between them they show the tool shapes that can be pasted.

import { pretty } from "../json.js";

const object = (properties, required = Object.keys(properties)) => ({ type: "object", properties, required });

const weather = {
  type: "function",
  function: {
    name: "get_weather",
    description: "Get the current weather in a city.",
    parameters: object({ city: { type: "string" }, unit: { enum: ["celsius", "fahrenheit"] } }, ["city"]),
  },
};

const fan = {
  name: "set_fan",
  description: "Set the fan speed.",
  input_schema: object({ speed: { type: "integer", minimum: 0, maximum: 3 } }),
};

const files = [
  {
    name: "list_directory",
    description: "List the files in a directory.",
    inputSchema: object({ path: { type: "string" } }),
  },
  { name: "read_file", description: "Read a text file.", inputSchema: object({ path: { type: "string" } }) },
];

const meeting = {
  name: "schedule_meeting",
  description: "Schedule a meeting.",
  parameters: {
    type: "OBJECT",
    properties: { topic: { type: "STRING" }, attendees: { type: "ARRAY", items: { type: "STRING" } } },
    required: ["topic", "attendees"],
  },
};

const person = object({ name: { type: "string" }, born: { type: "integer" }, city: { type: "string" } });

export const EXAMPLES = [
  { title: "Weather (OpenAI)", draft: "What is the weather in Paris?", tools: pretty([weather]) },
  { title: "A value out of bounds (Anthropic)", draft: "Set the fan to speed 9.", tools: pretty([fan]) },
  {
    title: "A meeting (Gemini)",
    draft: "Schedule a meeting about the budget with Ana and Bo.",
    tools: pretty([{ functionDeclarations: [meeting] }]),
  },
  { title: "Files (MCP)", draft: "Which files are in /srv/app?", tools: pretty({ tools: files }) },
  {
    title: "A JSON answer",
    draft: "Ada Lovelace was born in London in 1815.",
    hasSchema: true,
    schema: pretty(person),
    fields: pretty({ response_format: { type: "json_schema", json_schema: { name: "answer" } } }),
  },
];
