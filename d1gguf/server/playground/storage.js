// Work that survives a reload. Text goes to localStorage, which is written before the page can
// close; pictures are too large for it and go to IndexedDB. Either may be full or blocked.

import { byId } from "./dom.js";

// A proxy can serve several playgrounds from one origin.
const NAME = `d1gguf playground ${location.pathname}`;
const STORE = "pictures";
const unsaved = new Set();
let database;

export function loadText() {
  try {
    return JSON.parse(localStorage.getItem(NAME));
  } catch {
    return null;
  }
}

export function saveText(work) {
  return save("text", () => localStorage.setItem(NAME, JSON.stringify(work)));
}

export async function loadPictures() {
  return (await transact("readonly", store => store.get(NAME)).catch(() => null)) ?? [];
}

export function savePictures(pictures) {
  return save("pictures", () => transact("readwrite", store => store.put(pictures, NAME)));
}

async function save(part, write) {
  try {
    await write();
    unsaved.delete(part);
  } catch {
    unsaved.add(part);
  }
  byId("unsaved").hidden = !unsaved.size;
}

async function transact(mode, act) {
  database ??= openDatabase();
  const transaction = (await database).transaction(STORE, mode);
  const request = act(transaction.objectStore(STORE));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

function openDatabase() {
  return new Promise((resolve, reject) => {
    const opening = indexedDB.open(NAME);
    opening.onupgradeneeded = () => opening.result.createObjectStore(STORE);
    opening.onsuccess = () => resolve(opening.result);
    opening.onerror = () => reject(opening.error);
  });
}
