// The organiser's page: polling, and rendering of everything but the map and its gallery.
import { createElement, getElement, setText } from "./dom.js";
import { createLanguageSwitch, language, selectWording, translatePage } from "./language.js";
import { renderMap } from "./organiser_map.js";
import { formatNumber, TEXTS } from "./organiser_texts.js";

const POLL_INTERVAL_MS = 5000;
const [POLL_TIMEOUT_MS, DOWNLOAD_TIMEOUT_MS] = [10_000, 120_000];

const state = {
  token: null, // It stays in memory: never in a URL or in storage.
  overview: null, // The response of api/overview.
  photoIndex: null, // The response of api/photos.
  questionName: null, // The question on the map.
  notice: null, // A key of TEXTS.
};
let renderedContent;

async function sendRequest(url, timeoutMs) {
  const headers = { Authorization: `Bearer ${state.token}` };
  const response = await fetch(url, { headers, signal: AbortSignal.timeout(timeoutMs) });
  if (!response.ok) throw response;
  return response;
}

async function pollOverview() {
  try {
    const overview = await (await sendRequest("api/overview", POLL_TIMEOUT_MS)).json();
    if (state.photoIndex?.revision !== overview.photo_revision) {
      state.photoIndex = await (await sendRequest("api/photos", DOWNLOAD_TIMEOUT_MS)).json();
    }
    Object.assign(state, { overview, notice: null });
  } catch (error) {
    Object.assign(state, error.status === 401 ? { token: null, notice: "invalidToken" } : { notice: "noResponse" });
  }
  if (state.token) setTimeout(pollOverview, POLL_INTERVAL_MS);
  renderPage();
}

async function downloadVotes() {
  try {
    const href = URL.createObjectURL(await (await sendRequest("api/export", DOWNLOAD_TIMEOUT_MS)).blob());
    createElement("a", { href, download: "votes.csv" }).click();
    setTimeout(URL.revokeObjectURL, DOWNLOAD_TIMEOUT_MS, href);
  } catch {
    state.notice = "downloadFailed";
    renderPage();
  }
}

function buildQuestionCard(question, { photos, target }, texts) {
  const { lang, text } = selectWording(question.wording);
  const [label, explain] = texts.statuses[question.status];
  const counts = { photos, target, below: question.photos_below_target, missing: question.missing_votes };
  const required = Math.max(Math.ceil((photos * target) / 2), 1);
  return createElement(
    "article",
    { className: question.status.replaceAll(" ", "-") },
    createElement("h2", { lang }, text),
    createElement("p", {}, createElement("strong", {}, label), " ", explain(counts)),
    createElement("progress", { max: required, value: required - question.missing_votes, ariaLabel: texts.progress }),
    createElement("small", {}, texts.questionDetails(question)),
  );
}

function renderTotals(overview, texts) {
  const fields = ["photos", "voters", "votes", ...(overview.unreadable ? ["unreadable"] : [])];
  const buildTotal = (field) =>
    createElement("div", {}, createElement("dt", {}, texts[field]), createElement("dd", {}, formatNumber(overview[field])));
  const flags = Object.entries(overview.flagged).map(([flag, count]) =>
    createElement("li", {}, `${texts.flags[flag]}: `, createElement("strong", {}, formatNumber(count))),
  );
  getElement("totals").replaceChildren(...fields.map(buildTotal));
  getElement("flags").replaceChildren(...flags);
  getElement("flag-section").hidden = !flags.length;
}

function renderCoverageTable(photos, target, texts) {
  const groups = [...Map.groupBy(photos, ({ votes }) => Math.min(votes, target))].sort(([a], [b]) => a - b);
  const buildRow = (tag, ...cells) => createElement("tr", {}, ...cells.map((cell) => createElement(tag, {}, cell)));
  const rows = groups.map(([votes, { length }]) => {
    const bar = createElement("progress", { max: photos.length, value: length, ariaLabel: texts.share });
    return buildRow("td", votes < target ? votes : `≥ ${target}`, formatNumber(length), bar);
  });
  const caption = createElement("caption", {}, texts.layers.coverage);
  getElement("coverage").replaceChildren(caption, buildRow("th", texts.votes, texts.photos, texts.share), ...rows);
}

function renderSelectedQuestion(texts) {
  const { overview, photoIndex, questionName } = state;
  const question = overview.questions.find(({ name }) => name === questionName) ?? overview.questions[0];
  const photos = photoIndex.photos.map((photo) => {
    const votes = question.vote_counts[photo.number] ?? 0;
    return { ...photo, votes, score: votes ? question.scores[photo.number] : null };
  });
  renderMap({ photos, regions: photoIndex.regions, target: overview.target, texts });
  renderCoverageTable(photos, overview.target, texts);
}

function renderPage() {
  const [texts, { overview, token }] = [TEXTS[language], state];
  translatePage(texts);
  setText(getElement("status"), texts[state.notice] ?? "");
  getElement("login").hidden = Boolean(token);
  getElement("overview").hidden = !token || !overview;
  if (getElement("overview").hidden) return;

  const { time, ...content } = overview;
  const timeFormat = { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" };
  setText(getElement("updated"), texts.updated(new Date(time * 1000).toLocaleString(language, timeFormat)));
  // Rendering unchanged content would discard the text selection and reload the gallery.
  if (renderedContent === (renderedContent = language + JSON.stringify(content))) return;

  getElement("questions").replaceChildren(...overview.questions.map((question) => buildQuestionCard(question, overview, texts)));
  renderTotals(overview, texts);
  const labels = overview.questions.map(({ wording }) => selectWording(wording).text);
  const selectedIndex = Math.max(overview.questions.findIndex(({ name }) => name === state.questionName), 0);
  GeolivMap.renderSwitch(getElement("question-switch"), labels, selectedIndex, (index) => {
    state.questionName = overview.questions[index].name;
    renderSelectedQuestion(texts);
  });
  renderSelectedQuestion(texts);
}

getElement("login").onsubmit = (event) => {
  event.preventDefault();
  // Other characters are invalid in a header, and occur in no valid token.
  const token = getElement("token").value.trim();
  Object.assign(state, /^[!-~]+$/.test(token) ? { token, notice: null } : { notice: "invalidToken" });
  renderPage();
  if (state.token) pollOverview();
};
getElement("download").onclick = downloadVotes;
createLanguageSwitch(renderPage);
renderPage();
