// Asks for an API key. A new key replaces the tab's own only once the gateway has taken it.

import { ask, forgetKey, setKey, storedKey } from "../api.js";
import { byId, say } from "../dom.js";

const PATIENCE_MS = 10_000;
const dialog = byId("key-dialog");
const input = byId("key");
const complain = (text) => say(byId("key-problem"), text);

/** `connect` tries the gateway again. */
export function start(connect) {
  byId("key-open").hidden = !storedKey();
  byId("key-open").onclick = () => open();
  byId("key-forget").onclick = () => {
    forgetKey();
    location.reload(); // so that nothing of this key's stays on the page
  };
  input.oninput = () => complain("");
  dialog.onclose = () => (input.value = "");
  byId("key-form").onsubmit = async (event) => {
    event.preventDefault();
    const key = input.value.trim();
    try {
      await ask("states", {}, { key, signal: AbortSignal.timeout(PATIENCE_MS) });
    } catch (error) {
      input.select();
      return complain(error.message);
    }
    setKey(key);
    dialog.close();
    connect();
  };
}

/** `refusal` is the gateway's error for the tab's key. */
export function open(refusal) {
  complain(refusal && storedKey() ? refusal.message : "");
  byId("key-open").hidden = false;
  byId("key-forget").hidden = !storedKey();
  if (!dialog.open) dialog.showModal();
  input.select();
}
