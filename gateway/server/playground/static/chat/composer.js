// The message box, with its images and its Send and Stop buttons.

import { button, byId, fill, h, isComposing, onKey } from "../dom.js";
import * as models from "../frame/models.js";
import { message, state } from "../state.js";
import { save } from "../storage.js";
import * as conversation from "./conversation.js";
import { dataUrl, imageView } from "./images.js";

const draft = byId("draft");
let drawn;

/** Send and Stop take each other's place, so the second click of a double click would hit the other. */
const once = (action) => (event) => {
  if (event.detail < 2) action();
};

export function start() {
  draft.oninput = () => {
    state.draft = draft.value;
    save();
    conversation.complain("");
    show();
  };
  onKey(draft, "Enter", send);
  draft.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    const isCells = types.includes("text/plain") && types.includes("text/html"); // they come with a picture of them
    if (!files.length || isCells) return;
    event.preventDefault();
    attach(files);
  });
  byId("send").onclick = once(send);
  byId("stop").onclick = once(conversation.stop);
  byId("attach").onclick = () => byId("files").click();
  byId("files").onchange = async ({ target }) => {
    await attach(target.files);
    target.value = "";
  };
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !isComposing(event) && !document.querySelector("dialog[open]")) conversation.stop();
  });
}

export function show() {
  if (draft.value !== state.draft) draft.value = state.draft;
  byId("send").hidden = conversation.isRunning();
  byId("send").disabled = !models.mayAnswer() || !next();
  byId("send").textContent = !drafted().length && next() ? "Run" : "Send";
  byId("stop").hidden = !conversation.isRunning();
  byId("attach").hidden = !models.canSee();
  if (drawn !== state.attachments) fill(byId("attachments"), (drawn = state.attachments).map(attachmentView));
}

/** The message that is being written, in a list, or an empty list. */
function drafted() {
  const { draft: text, attachments: images } = state;
  return text.trim() || images.length ? [message("user", { text, images })] : [];
}

/** The conversation that would be sent now, if any. A pasted one may be sent as it is. */
export function next() {
  const last = state.messages.at(-1);
  const isOwnReply = last?.role === "assistant" && !last.entries && !last.others?.prefix;
  const awaitsReply = isOwnReply ? last.calls.some((call) => call.result !== null) : last || state.isPasted;
  return drafted().length || awaitsReply ? [...state.messages, ...drafted()] : null;
}

function send() {
  if (byId("send").disabled) return;
  conversation.continueFrom(next(), () => Object.assign(state, { draft: "", attachments: [] }));
}

async function attach(files) {
  if (!models.canSee()) return conversation.complain("This model cannot see images.");
  const other = [...files].find((file) => !file.type.startsWith("image/"));
  if (other) return conversation.complain(`${other.name} is not an image.`);
  conversation.complain("");
  try {
    const urls = await Promise.all([...files].map(dataUrl));
    setAttachments([...state.attachments, ...urls]);
  } catch (error) {
    conversation.complain(error.message);
  }
}

function attachmentView(url, index) {
  const remove = () => {
    setAttachments(state.attachments.toSpliced(index, 1));
    draft.focus();
  };
  return h("div", {}, imageView(url), button("Remove", remove));
}

function setAttachments(urls) {
  state.attachments = urls;
  save();
  show();
}
