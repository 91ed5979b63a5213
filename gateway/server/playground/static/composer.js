// The message box, with its images and its Send and Stop buttons.

import * as conversation from "./conversation.js";
import { button, byId, fill, h, onEnter, say } from "./dom.js";
import { dataUrl, imageView } from "./images.js";
import * as models from "./models.js";
import { message, save, state } from "./state.js";

const draft = byId("draft");

export function start() {
  draft.oninput = () => {
    state.draft = draft.value;
    save();
    show();
  };
  draft.onkeydown = onEnter(send);
  draft.onpaste = (event) => models.canSee() && attach(event.clipboardData.files);
  byId("send").onclick = send;
  byId("stop").onclick = conversation.stop;
  byId("attach").onclick = () => byId("files").click();
  byId("files").onchange = async ({ target }) => {
    await attach(target.files);
    target.value = "";
  };
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !document.querySelector("dialog[open]")) conversation.stop();
  });
}

export function show() {
  if (draft.value !== state.draft) draft.value = state.draft;
  byId("send").hidden = conversation.isRunning();
  byId("send").disabled = !models.isReady() || !next();
  byId("send").textContent = !drafted().length && next() ? "Run" : "Send";
  byId("stop").hidden = !conversation.isRunning();
  byId("attach").hidden = !models.canSee();
  fill(byId("attachments"), state.attachments.map(attachmentView));
}

/** The message that is being written, in a list, or an empty list. */
export function drafted() {
  const { draft: text, attachments: images } = state;
  return text.trim() || images.length ? [message("user", { text, images })] : [];
}

/** The conversation that would be sent now. A pasted one may await a reply as it is. */
export function next() {
  const last = state.messages.at(-1);
  const isAnswered = last?.calls.some((call) => call.result !== null);
  const awaitsReply = last && (last.role !== "assistant" || last.others?.prefix || isAnswered);
  return drafted().length || awaitsReply ? [...state.messages, ...drafted()] : null;
}

function send() {
  if (next()) conversation.continueFrom(next(), () => Object.assign(state, { draft: "", attachments: [] }));
}

async function attach(files) {
  try {
    const urls = await Promise.all([...files].filter((file) => file.type.startsWith("image/")).map(dataUrl));
    setAttachments([...state.attachments, ...urls]);
  } catch (error) {
    say(byId("composer-problem"), error.message);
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
