// Builds elements. A string always becomes a text node, so no message can be taken for HTML.

export const byId = (id) => document.getElementById(id);

/** `h("p.muted", {title: "…"}, "text", child)`. Children that are false, null or empty are passed over. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const button = (label, onclick, kind = "quiet") => h(`button.${kind}`, { type: "button", onclick }, label);

/** Hides `element` if there is nothing to say. */
export function say(element, text) {
  if (element.textContent !== text) element.textContent = text; // a screen reader repeats every change
  element.hidden = !text;
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Whether a key is an input method's own, as while Chinese is typed. Safari tells that only by the key's code. */
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

/**
 * Runs `action` when `key` is pressed in `element`, and returns `element`. Shift+Enter still adds a line. It adds a
 * listener, since a handler in `onkeydown` cancels the key whenever it happens to return false.
 */
export function onKey(element, key, action) {
  element.addEventListener("keydown", (event) => {
    if (event.key !== key || event.shiftKey || isComposing(event)) return;
    event.preventDefault();
    action();
  });
  return element;
}

export const holdsSelection = (element) => !getSelection().isCollapsed && getSelection().containsNode(element, true);
