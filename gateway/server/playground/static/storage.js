// Keeps each key's conversations in IndexedDB, since images and prompts soon outgrow localStorage.

import { viewOf } from "./request/entries.js";
import { fromVersion1 } from "./request/version1.js";
import { blank, newId, state } from "./state.js";

const VERSION = 2;
const STORE = "state";
const VERSION_1_KEY = "current";
const OPEN = "surecall-conversation";

/** Each tab tells the others which conversation it has written. */
const channel = new BroadcastChannel("surecall-playground");
let database = null;
let owner;
let onWritten;
let time = 0;

/** `kind` is "conversation", or "title" for its line in the list. */
const keyOf = (kind, id) => [VERSION, owner, kind, id];
const reading = () => database.transaction(STORE).objectStore(STORE);

/** Gives this tab's conversation, or else the latest, if any. `written(isStored)` tells how each write ended. */
export async function start(keyName, written) {
  [owner, onWritten] = [keyName, written];
  channel.onmessage = ({ data: id }) => {
    // Another tab has gone on from the conversation that is open here, so this version becomes one of its own.
    if (id !== state.id) return;
    state.id = newId();
    if (state.isTouched) keep();
  };
  try {
    const opening = indexedDB.open("surecall-playground", 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore(STORE);
    database = await outcome(opening);
    const old = await outcome(reading().get(VERSION_1_KEY));
    if (old) write(fromVersion1(old), VERSION_1_KEY);
    const latest = (await titles())[0];
    return (await read(sessionStorage.getItem(OPEN) ?? "")) ?? (latest && (await read(latest.id)));
  } catch {
    written(false);
  }
}

/** Hands the open conversation to another key. */
export function changeOwner(keyName) {
  owner = keyName;
  keep();
}

/** Stores a change that the user made to the open conversation. */
export function save() {
  state.isTouched = true;
  keep();
}

export function keep() {
  write(state);
  sessionStorage.setItem(OPEN, state.id);
  channel.postMessage(state.id);
}

/** Makes `conversation` the open one. */
export function open(conversation) {
  if (!state.isTouched) remove(state.id);
  Object.assign(state, blank(), conversation);
  sessionStorage.setItem(OPEN, state.id);
}

export const read = (id) => outcome(reading().get(keyOf("conversation", id)));

/** Gives `{id, title, time}` for each conversation, with the latest first. */
export async function titles() {
  const range = IDBKeyRange.bound(keyOf("title", ""), keyOf("title", []));
  return database ? (await outcome(reading().getAll(range))).sort((a, b) => b.time - a.time) : [];
}

export function remove(id) {
  writing((store) => ["conversation", "title"].forEach((kind) => store.delete(keyOf(kind, id))));
}

function write(conversation, replacedKey) {
  const { id, messages, draft } = conversation;
  const first = messages.find(({ role }) => role === "user");
  const title = (first ? (viewOf(first).texts[0]?.value ?? "") : draft).trim().slice(0, 100) || "No message yet";
  time = Math.max(Date.now(), time + 1); // two writes in one millisecond keep their order
  writing((store) => {
    store.put(conversation, keyOf("conversation", id));
    store.put({ id, title, time }, keyOf("title", id));
    if (replacedKey) store.delete(replacedKey);
    store.transaction.oncomplete = () => onWritten(true);
  });
}

function writing(change) {
  if (!database) return;
  const transaction = database.transaction(STORE, "readwrite");
  transaction.onabort = () => onWritten(false);
  change(transaction.objectStore(STORE));
  transaction.commit(); // now, since the page may be about to close
}

function outcome(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
