// All state of the voting page, and every transition. This module neither renders nor fetches.
import { readStored, watchStored, writeStored } from "./storage.js";

// Input this soon after a change of screen or pair was meant for the previous one.
const INPUT_LOCK_MS = 400;

// These fields survive a reload, and are shared between tabs.
const PERSISTENT_FIELDS = {
  voterKey: null, // Null before consent.
  round: null, // {question, wording, count}
  lastVote: null, // {pair, winner, round (before the vote), isStored, isUndoRequested}
};
const readPersistentFields = () => ({ ...PERSISTENT_FIELDS, ...readStored("voter") });

export const state = {
  ...readPersistentFields(),
  survey: null, // The response of api/survey.
  pairs: [], // The displayed pair and the preloaded one, with decoded images.
  isExhausted: false, // The server had no further pair.
  isInputLocked: false,
  notice: null, // A key of TEXTS.
};

const listeners = [];
let lockTimer;

export const subscribe = (listener) => listeners.push(listener);

export function updateState(changes) {
  const getView = () => `${getScreen()} ${state.pairs[0]?.ticket}`;
  const previousView = getView();
  Object.assign(state, changes);
  if (Object.keys(changes).some((field) => field in PERSISTENT_FIELDS)) {
    writeStored("voter", { voterKey: state.voterKey, round: state.round, lastVote: state.lastVote });
  }
  if (getView() !== previousView) {
    state.isInputLocked = true;
    clearTimeout(lockTimer);
    lockTimer = setTimeout(updateState, INPUT_LOCK_MS, { isInputLocked: false });
  }
  for (const listener of listeners) listener();
}

watchStored("voter", () => {
  const { voterKey, round } = state;
  Object.assign(state, readPersistentFields());
  // Pairs were requested for one voter and question. The other tab may have changed either.
  const isCurrent = state.voterKey === voterKey && state.round?.question === round?.question;
  updateState({ pairs: isCurrent ? state.pairs : [], isExhausted: false });
});

// Queries

const createRound = ({ question, wording }) => ({ question, wording, count: 0 });
const serialiseQuestion = ({ question, wording }) => JSON.stringify([question, wording]);

// A different question never replaces the displayed one without the screen between rounds.
const isRoundOver = ({ round, pairs, survey } = state) =>
  round.count >= survey.votes_per_round || serialiseQuestion(pairs[0]) !== serialiseQuestion(round);

export const isVotePending = ({ lastVote } = state) => Boolean(lastVote && (!lastVote.isStored || lastVote.isUndoRequested));
export const canAdvance = () => state.pairs.length > 0 && !state.isInputLocked && !isVotePending();
export const canUndo = () => Boolean(state.lastVote && !state.lastVote.isUndoRequested);
export const needsPair = () =>
  Boolean(state.survey && state.voterKey) && state.pairs.length < 2 && !state.isExhausted && !isVotePending();

/** Return the id of the visible section, or null while the survey is loading. */
export function getScreen() {
  if (!state.survey) return null;
  if (!state.voterKey) return state.survey.has_pairs ? "welcome" : "finished";
  if (!state.pairs.length) return state.isExhausted ? "finished" : "ballot";
  return isRoundOver() ? "round-end" : "ballot";
}

/** Return the question of the next pair to request, or null if that pair starts a round. */
export function getNextQuestion({ pairs, survey } = state) {
  const round = getScreen() === "round-end" ? createRound(pairs[0]) : state.round;
  return round && round.count + pairs.length < survey.votes_per_round ? round.question : null;
}

// Transitions on the voter's input

export function castVote(winner) {
  if (getScreen() !== "ballot" || !canAdvance()) return;
  const { images, ...pair } = state.pairs[0];
  updateState({ lastVote: { pair, winner, round: state.round, isStored: false }, notice: null });
}

export function requestUndo() {
  if (canUndo()) updateState({ lastVote: { ...state.lastVote, isUndoRequested: true } });
}

export function startRound() {
  if (canAdvance()) updateState({ round: createRound(state.pairs[0]), lastVote: null, notice: null });
}

// Transitions on the server's responses, each of which may be outdated on arrival

/** Append `pair` (null if none is left), which was requested while `displayedTicket` was shown. */
export function receivePair(pair, displayedTicket) {
  if (state.pairs.some(({ ticket }) => ticket !== displayedTicket)) return;
  if (!pair) updateState({ isExhausted: true });
  else updateState({ pairs: [...state.pairs, pair], ...(!state.round && { round: createRound(pair) }) });
}

export function confirmVote(ticket, { lastVote } = state) {
  const pairs = state.pairs.filter((pair) => pair.ticket !== ticket);
  if (lastVote?.pair.ticket !== ticket) return updateState({ pairs });
  const round = { ...lastVote.round, count: lastVote.round.count + 1 };
  const advance = !lastVote.isUndoRequested && { pairs, round, isExhausted: false };
  updateState({ lastVote: { ...lastVote, isStored: true }, ...advance });
}

/** Display `pair` again with its new ticket. It is null if one of its photos has been withdrawn. */
export function confirmUndo(ticket, pair, { lastVote } = state) {
  if (lastVote?.pair.ticket !== ticket) return;
  updateState({ pairs: pair ? [pair] : [], round: lastVote.round, lastVote: null, isExhausted: false, notice: "undone" });
}

export function rejectVote(notice) {
  updateState({ pairs: [], lastVote: null, isExhausted: false, notice });
}

export function resetVoter() {
  updateState({ ...PERSISTENT_FIELDS, pairs: [], isExhausted: false, notice: null });
}
