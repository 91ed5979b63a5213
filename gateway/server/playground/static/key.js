// Asks for an API key whenever the gateway refuses a request for want of one.

import { events, forgetKey, hasKey, setKey } from "./api.js";
import { byId, say } from "./dom.js";

/** `connect` tries the gateway again. */
export function start(connect) {
  const dialog = byId("key-dialog");
  let isRefused = false;

  function open(problem) {
    say(byId("key-problem"), problem);
    byId("key-open").hidden = false;
    byId("key-forget").hidden = !hasKey();
    if (!dialog.open) dialog.showModal();
    byId("key").select();
  }

  events.addEventListener("unauthorized", ({ detail }) => {
    isRefused = true;
    open(hasKey() ? `The gateway refused this key. ${detail.message}` : "");
  });
  byId("key-open").hidden = !hasKey();
  byId("key-open").onclick = () => open("");
  byId("key-forget").onclick = () => {
    forgetKey();
    connect();
  };
  byId("key-form").onsubmit = async (event) => {
    event.preventDefault();
    setKey(byId("key").value.trim());
    isRefused = false;
    await connect();
    if (isRefused) return;
    byId("key").value = "";
    dialog.close();
  };
}
