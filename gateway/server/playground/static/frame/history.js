// The list of stored conversations.

import { button, byId, fill, h } from "../dom.js";
import { state } from "../state.js";
import { read, remove, titles } from "../storage.js";

const dialog = byId("history-dialog");
const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** `open(conversation)` opens a stored one, or for undefined the first example. */
export function start(open) {
  async function show() {
    fill(byId("history"), (await titles()).map(rowView));
  }

  function rowView({ id, title, time }) {
    const isOpen = id === state.id;
    const pick = async () => {
      const stored = !isOpen && (await read(id));
      if (stored) open(stored);
      dialog.close();
    };
    const discard = () => {
      if (!confirm(`Delete “${title}”? This cannot be undone.`)) return;
      if (isOpen) open();
      remove(id);
      show();
    };
    const label = [h("span", {}, title), h("span.muted", {}, isOpen ? "Open now" : WHEN.format(time))];
    const deleting = Object.assign(button("Delete", discard), { ariaLabel: `Delete ${title}` });
    return h("li", {}, button(label, pick, "pick"), deleting);
  }

  byId("history-open").onclick = async () => {
    await show();
    dialog.showModal();
  };
}
