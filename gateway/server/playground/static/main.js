// Starts the page, and joins its parts.

import * as appearance from "./appearance.js";
import * as code from "./code.js";
import * as composer from "./composer.js";
import * as conversation from "./conversation.js";
import { byId, say } from "./dom.js";
import * as key from "./key.js";
import * as models from "./models.js";
import { requestOf } from "./request.js";
import * as setup from "./setup.js";
import { restore, save, state } from "./state.js";

const complain = (text) => say(byId("composer-problem"), text);

async function connect() {
  if (await models.load()) await setup.check();
}

/** Puts an example, a pasted request or nothing in the conversation's place. It can be undone until the next turn. */
function replace({ model, ...changes }) {
  conversation.stop();
  const before = { ...state };
  byId("undo").hidden = false;
  byId("undo").onclick = () => replace(before);
  Object.assign(state, { attachments: [] }, changes, models.has(model) && { model });
  save();
  complain("");
  setup.refresh();
  models.show();
  conversation.show();
  setup.check();
}

/** The request that Send would make, or else the one behind the last reply, with the settings as they now are. */
async function showCode() {
  const messages = composer.next() ?? state.messages.slice(0, -1);
  try {
    if (!messages.length) throw new Error("Write a message first.");
    code.show(requestOf(await setup.current(), messages));
  } catch (error) {
    complain(error.message);
  }
}

appearance.start();
const isRestored = await restore(() => complain("This browser will not store the conversation, so a reload loses it."));
if (!isRestored) Object.assign(state, setup.fromExample());

key.start(connect);
models.start(composer.show);
setup.start(replace);
conversation.start(composer.show);
composer.start();
byId("code-open").onclick = showCode;
byId("clear").onclick = () => {
  replace({ messages: [] });
  byId("draft").focus();
};
for (const close of document.querySelectorAll("[data-close]")) close.onclick = () => close.closest("dialog").close();

setup.refresh();
conversation.show();
byId("columns").inert = false;
await connect();
