// All that survives a reload. It is kept in IndexedDB, since images and prompts soon outgrow localStorage.

export const DEFAULTS = {
  tools: "",
  choice: '"auto"', // `tool_choice`, as JSON text
  parallel: true,
  outOfBounds: "",
  system: "",
  answerMode: "text",
  answer: "",
  temperature: "",
  top_p: "",
  top_k: "",
  seed: "",
  max_tokens: "",
  effort: "",
  extra: "",
};

export const state = {
  model: "",
  settings: { ...DEFAULTS },
  /** Made by `message`. */
  messages: [],
  draft: "",
  attachments: [],
};

/**
 * `images` are URLs. A call is `{id, name, arguments, isCustom, result}`, whose result is null until it is given.
 * A reply that was generated here also has `turn`, which `turn.js` fills.
 */
export const message = (role, fields) => ({ role, text: "", reasoning: "", images: [], calls: [], ...fields });

const STORE = "state";
let database = null;
let onFailure = () => {};

/** Whether there was anything to restore. `failed` is called whenever the browser will not keep the state. */
export async function restore(failed) {
  onFailure = failed;
  try {
    const opening = indexedDB.open("surecall-playground", 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore(STORE);
    database = await outcome(opening);
    const saved = await outcome(database.transaction(STORE).objectStore(STORE).get("current"));
    if (saved) Object.assign(state, saved, { settings: { ...DEFAULTS, ...saved.settings } });
    return Boolean(saved);
  } catch {
    failed();
    return false;
  }
}

export function save() {
  if (!database) return;
  const transaction = database.transaction(STORE, "readwrite");
  transaction.onabort = onFailure;
  transaction.objectStore(STORE).put(state, "current");
  transaction.commit(); // now, since the page may be about to close
}

function outcome(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
