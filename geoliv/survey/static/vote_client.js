// Synchronisation of the voting page's state with the server.
import { createElement } from "./dom.js";
import * as store from "./vote_state.js";

const { state, updateState } = store;
const REQUEST_TIMEOUT_MS = 15_000;
const [MIN_BACKOFF_MS, MAX_BACKOFF_MS] = [500, 4000];

/** Return the parsed response, retrying until it succeeds. A client error throws the Response. */
async function sendRequest(url, body, parse = (response) => response.json()) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${state.voterKey}` };
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  for (let backoffMs = MIN_BACKOFF_MS; ; backoffMs = Math.min(backoffMs * 2, MAX_BACKOFF_MS)) {
    try {
      const response = await fetch(url, { ...options, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
      if (!response.ok) throw response;
      const result = await parse(response);
      if (state.notice === "waiting") updateState({ notice: null });
      return result;
    } catch (error) {
      if (error.status < 500 && error.status !== 429) throw error;
    }
    updateState({ notice: "waiting" });
    await new Promise((resolve) => setTimeout(resolve, backoffMs));
  }
}

async function loadImage({ url }) {
  const blob = await sendRequest(url, null, (response) => response.blob());
  const image = createElement("img", { src: URL.createObjectURL(blob), draggable: false });
  await image.decode();
  URL.revokeObjectURL(image.src);
  return image;
}

/** Return `pair` with its decoded `images`, or null if a photo is withdrawn or unreadable. */
async function loadImages(pair) {
  try {
    const [left, right] = await Promise.all([pair.left, pair.right].map(loadImage));
    return { ...pair, images: { left, right } };
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  }
}

async function fetchPair() {
  const ticket = state.pairs[0]?.ticket;
  const { pair } = await sendRequest("api/pairs", { question: store.getNextQuestion(), ticket });
  const loadedPair = pair && (await loadImages(pair));
  if (loadedPair || !pair) store.receivePair(loadedPair, ticket);
}

// Both requests are idempotent, so a reload or a second tab may repeat them.
async function sendLastVote() {
  const { pair, winner, isStored } = state.lastVote;
  if (isStored) {
    const { ticket } = await sendRequest("api/undo", { ticket: pair.ticket });
    store.confirmUndo(pair.ticket, await loadImages({ ...pair, ticket }));
  } else {
    await sendRequest("api/votes", { ticket: pair.ticket, winner });
    store.confirmVote(pair.ticket);
  }
}

function handleError(error) {
  if (error.status === 403) store.resetVoter(); // The key belongs to an earlier survey at this URL.
  else if (error.status === 409) store.rejectVote("notUndone");
  else if (error.status === 410) store.rejectVote("questionChanged");
  else updateState({ notice: "failed" });
}

/** Return a function that repeats `step` while `isRequired()`, and never runs concurrently. */
function createWorker(isRequired, step) {
  let isRunning = false;
  return async () => {
    if (isRunning) return;
    isRunning = true;
    while (isRequired() && state.notice !== "failed") await step().catch(handleError);
    isRunning = false;
  };
}

export const registerVoter = createWorker(
  () => !state.voterKey,
  async () => updateState({ voterKey: (await sendRequest("api/voters", {})).key }),
);

export function startClient() {
  // The workers are independent, so that a stalled preload cannot delay a vote.
  store.subscribe(createWorker(store.isVotePending, sendLastVote));
  store.subscribe(createWorker(store.needsPair, fetchPair));
  sendRequest("api/survey").then((survey) => updateState({ survey }), handleError);
}
