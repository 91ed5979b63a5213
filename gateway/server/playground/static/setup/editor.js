// A JSON editor that marks problems at their place. The marks are drawn on a copy of the text, behind the textarea.

import { button, byId, fill, h } from "../dom.js";
import { JsonError, locate, outline, parse } from "../json.js";
import { state } from "../state.js";

const PAUSE_MS = 250;

export class Editor {
  #name;
  #input;
  #backdrop;
  #status;
  #options;
  #timer;
  #checking = new AbortController();
  #outcome = null;

  /**
   * It edits `state[name]`, and calls `onInput()` for each change. `read(value, signal)` gives a reading with
   * `problems`, each a `{path, message}`, and a `summary` for when it has none. `onRead(reading)` then gets it.
   */
  constructor(name, options) {
    this.#name = name;
    this.#options = options;
    this.#input = byId(name);
    this.#backdrop = this.#input.previousElementSibling;
    this.#status = byId(`${name}-status`);
    this.#input.oninput = () => {
      state[name] = this.#input.value;
      this.#changed();
      options.onInput();
      this.#timer = setTimeout(() => this.check(), PAUSE_MS);
    };
  }

  /** Shows the text as it now is, and has it checked anew by the next `check`. */
  refresh() {
    if (this.#input.value !== state[this.#name]) this.#input.value = state[this.#name];
    this.#changed();
  }

  /** Ends once the text has been checked, or could not be. */
  async check() {
    const asked = (this.#outcome ??= this.#read(this.#checking.signal));
    const outcome = await asked;
    if (outcome === "outdated") return this.check();
    if (outcome === "unchecked" && this.#outcome === asked) this.#outcome = null; // so that the next check tries again
  }

  #changed() {
    clearTimeout(this.#timer);
    this.#checking.abort();
    this.#checking = new AbortController();
    this.#outcome = null;
    this.#mark([]);
  }

  async #read(signal) {
    const { read, onRead } = this.#options;
    const text = this.#input.value;
    try {
      const root = text.trim() ? outline(text) : null;
      const reading = root ? await read(parse(text), signal) : { problems: [] };
      signal.throwIfAborted();
      const problems = reading.problems.map(({ path, message }) => ({ ...locate(root, path), message }));
      this.#show(problems, !problems.length && reading.summary);
      onRead?.(reading);
    } catch (error) {
      if (signal.aborted) return "outdated";
      if (!(error instanceof JsonError)) {
        this.#show([]);
        fill(this.#status, h("p.muted", {}, `Not checked. ${error.message}`));
        return "unchecked";
      }
      const start = Math.min(error.position, text.trimEnd().length - 1);
      this.#show([{ start, end: start + 1, message: error.message }]);
    }
    return "checked";
  }

  #show(problems, summary) {
    this.#mark(problems);
    this.#input.ariaInvalid = String(problems.length > 0);
    fill(this.#status, problems.map((problem) => this.#link(problem)), summary && h("p.good", {}, summary));
  }

  #link({ start, end, message }) {
    const before = this.#input.value.slice(0, start).split("\n");
    const place = `Line ${before.length}, column ${before.at(-1).length + 1}`;
    const go = () => {
      this.#input.focus({ preventScroll: true });
      this.#input.setSelectionRange(start, end);
      this.#backdrop.querySelector(`mark[data-start="${start}"]`)?.scrollIntoView({ block: "center" });
    };
    return button([h("strong", {}, `${place}: `), message], go, "problem");
  }

  #mark(spans) {
    const text = this.#input.value;
    const parts = [];
    let at = 0;
    for (const { start, end } of spans.toSorted((a, b) => a.start - b.start)) {
      if (start < at) continue;
      const mark = h("mark", {}, text.slice(start, end));
      mark.dataset.start = start;
      parts.push(text.slice(at, start), mark);
      at = end;
    }
    fill(this.#backdrop, parts, `${text.slice(at)}\n`); // a textarea shows a last empty line, and a pre does not
  }
}
