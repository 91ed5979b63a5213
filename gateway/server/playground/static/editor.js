// A JSON editor that marks problems at their place. The marks are drawn on a copy of the text, behind the textarea.

import { button, byId, fill, h } from "./dom.js";
import { JsonError, locate, outline } from "./json.js";
import { save, state } from "./state.js";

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
   * It edits the setting `name`. `read(text, signal)` gets well-formed JSON, and gives a reading with `problems`, each
   * a `{path, message}`. `summary(reading)` describes one that has none. `onRead(reading)` gets null for no text.
   */
  constructor(name, options) {
    this.#name = name;
    this.#options = options;
    this.#input = byId(name);
    this.#backdrop = this.#input.previousElementSibling;
    this.#status = byId(`${name}-status`);
    this.#input.oninput = () => {
      state.settings[name] = this.#input.value;
      save();
      this.#changed();
      this.#timer = setTimeout(() => this.check(), PAUSE_MS);
    };
  }

  /** Shows the setting as it now is. */
  refresh() {
    this.#input.value = state.settings[this.#name];
    this.#changed();
  }

  /** Gives `{reading}`, `{problem}` for the text's first problem, or `{error}` if it could not be checked. */
  async check() {
    const asked = (this.#outcome ??= this.#read(this.#checking.signal));
    const outcome = await asked;
    if (outcome.error?.name === "AbortError") return this.check(); // the text has changed meanwhile
    if (outcome.error && this.#outcome === asked) this.#outcome = null; // so that the next check tries again
    return outcome;
  }

  #changed() {
    clearTimeout(this.#timer);
    this.#checking.abort();
    this.#checking = new AbortController();
    this.#outcome = null;
    this.#mark([]);
  }

  async #read(signal) {
    const { read, summary, onRead } = this.#options;
    const text = this.#input.value;
    try {
      const root = text.trim() ? outline(text) : null;
      const reading = root && (await read(text, signal));
      const problems = (reading?.problems ?? []).map(({ path, message }) => ({ ...locate(root, path), message }));
      this.#show(problems, reading && !problems.length && summary?.(reading));
      onRead?.(reading);
      return problems.length ? { problem: problems[0].message } : { reading };
    } catch (error) {
      if (error instanceof JsonError) {
        const start = Math.min(error.position, text.trimEnd().length - 1);
        this.#show([{ start, end: start + 1, message: error.message }]);
        return { problem: error.message };
      }
      if (!signal.aborted) fill(this.#status, h("p.muted", {}, `Not checked. ${error.message}`));
      return { error };
    }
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
