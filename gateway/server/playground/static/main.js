// Starts the page, and joins its parts. `state.js` holds the conversation, and `request/request.js` makes its request.

import * as composer from "./chat/composer.js";
import * as conversation from "./chat/conversation.js";
import { byId, say } from "./dom.js";
import * as appearance from "./frame/appearance.js";
import * as code from "./frame/code.js";
import * as history from "./frame/history.js";
import * as key from "./frame/key.js";
import * as models from "./frame/models.js";
import { requestOf, setupOf, withoutHistory } from "./request/request.js";
import * as setup from "./setup/setup.js";
import { state } from "./state.js";
import * as storage from "./storage.js";

const UNSTORED = "This browser will not store your work, so a reload loses it.";

/** The name of the key whose conversations these are. */
let owner;
let wasRefused = false;

/** Opens a stored conversation, or a new one, which has no `id`. The one that is left stays in the history. */
function open(next = setup.example(0)) {
  conversation.stop();
  storage.open({ ...next, model: next.model || state.model || models.firstName() });
  if (!next.id) storage.keep();
  conversation.complain("");
  setup.show();
  conversation.show();
  models.poll();
}

async function connected(keyName) {
  const [before, isReplacement] = [owner, wasRefused];
  [owner, wasRefused] = [keyName, false];
  if (before === undefined) {
    open(await storage.start(keyName, (isStored) => say(byId("storage-problem"), isStored ? "" : UNSTORED)));
    byId("columns").inert = false;
  } else if (before === keyName) {
    setup.check();
  } else if (isReplacement) {
    storage.changeOwner(keyName); // the old key can never open this conversation again
  } else {
    location.reload();
  }
}

/** The request that Send would make, or else the one behind the last reply, with the settings as they now are. */
function showCode() {
  const messages = composer.next() ?? state.messages.slice(0, -1);
  try {
    if (!messages.length && !state.isPasted) throw new Error("Write a message first.");
    code.show(requestOf(setupOf(state), messages));
  } catch (error) {
    conversation.complain(error.message);
  }
}

appearance.start();
key.start(models.poll);
history.start(open);
setup.start(open, () => conversation.complain(""));
conversation.start(composer.show);
composer.start();
models.start({
  changed: composer.show,
  connected,
  refused(error) {
    wasRefused = true;
    key.open(error);
  },
});
byId("model").addEventListener("change", () => conversation.complain(""));
byId("code-open").onclick = showCode;
byId("clear").onclick = () => {
  const { id, isTouched, isPasted, messages, undo, redo, draft, attachments, ...settings } = state;
  open({ ...settings, fields: withoutHistory(settings.fields), coveredTools: "" });
  byId("draft").focus();
};
for (const close of document.querySelectorAll("[data-close]")) close.onclick = () => close.closest("dialog").close();
