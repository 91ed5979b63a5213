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

/** A key handler that runs `action` on Enter. Shift+Enter adds a line, and an input method keeps its own Enter. */
export const onEnter = (action) => (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  action();
};
