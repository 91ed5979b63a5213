// Shows a turn's error: what happened, the gateway's own words, and what to try.

import { h } from "../dom.js";

const KNOWN = {
  tool_call_failed: ["The call was refused", "Describe the tool more clearly, or let the model decide to call."],
  response_format_failed: ["The answer was refused", "Describe the schema's fields, or loosen the rule that failed."],
  low_confidence: ["The model was too unsure", "Give the missing value in a message, or lower `min_confidence`."],
  context_length_exceeded: ["The conversation is too long", "Shorten a message, or start a new conversation."],
  invalid_schema: ["A schema is not usable", "Correct it under the tools and settings."],
  invalid_value: ["The request is not valid"],
  unsupported_parameter: ["The request asks for something unsupported"],
  invalid_api_key: ["The key was refused", "Enter another under “API key”."],
  permission_denied: ["This is not allowed"],
  model_not_found: ["There is no such model", "Pick another at the top of the page."],
  request_too_large: ["The request is too large", "Remove an image, or shorten a message."],
  rate_limit_exceeded: ["A limit was reached", "Wait a moment, then run it again."],
  engine_unavailable: ["The model is not ready", "Run it again once the model is."],
  engine_error: ["The engine failed", "The gateway's log has the cause."],
  timeout: ["The turn took too long", "Set a token limit, or lower the reasoning effort."],
  unreachable: ["The gateway cannot be reached", "Check that it is running, then run this again."],
};

export function errorView({ code, message, status }) {
  const [title, advice] = KNOWN[code] ?? ["The turn failed"];
  return h(
    "div.notice.bad",
    {},
    h("p", {}, h("strong", {}, title), " ", h("code", {}, [status, code].filter(Boolean).join(" "))),
    h("p", {}, message),
    advice && h("p", {}, advice),
  );
}
