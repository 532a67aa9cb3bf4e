// JSON values in localStorage. Where storage is blocked, values last only as long as the page.

// Surveys behind one reverse proxy share an origin, and differ in their path.
const getStorageKey = (name) => `geoliv:${new URL(".", location).pathname}:${name}`;

export function readStored(name) {
  try {
    return JSON.parse(localStorage.getItem(getStorageKey(name)));
  } catch {
    return null;
  }
}

export function writeStored(name, value) {
  try {
    localStorage.setItem(getStorageKey(name), JSON.stringify(value));
  } catch {}
}

/** Call `listener` when another tab changes the value `name`. */
export function watchStored(name, listener) {
  addEventListener("storage", (event) => event.key === getStorageKey(name) && listener());
}
