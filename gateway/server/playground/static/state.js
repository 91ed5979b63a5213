// The open conversation. Each part of its request stands in one place here, which the page both shows and sends.

export const blank = () => ({
  id: newId(),
  /** Until it is changed, a conversation is not worth keeping once it is left. */
  isTouched: false,
  api: "chat",
  /** Where `api` comes from: the shape of the `tools`, a pasted `request`, or the `user`. */
  apiSource: "tools",
  isPasted: false,
  model: "",
  stream: true,
  confidence: true,
  outOfBounds: "",
  system: "",
  hasSchema: false,
  // The texts of the three editors. `fields` is the rest of the request, which most controls only read and write.
  tools: "",
  schema: "",
  fields: "",
  /** The tools that were last pasted over. If that was with a request, they come back when it is loaded. */
  coveredTools: "",
  /** Each is made by `message`, or else is a pasted one, as in `request/entries.js`. */
  messages: [],
  /** The lists of messages that Undo and Redo bring back. */
  undo: [],
  redo: [],
  draft: "",
  attachments: [],
});

export const newId = () => crypto.getRandomValues(new Uint32Array(3)).join("-");

export const state = blank();

/**
 * `images` are URLs. A call is `{id, name, arguments, isCustom, result}`, whose result is null until it is given.
 * A reply that was generated here also has `turn`, which `chat/turn.js` fills.
 */
export const message = (role, fields) => ({ role, text: "", reasoning: "", images: [], calls: [], ...fields });
