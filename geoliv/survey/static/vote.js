// Rendering and input handling of the voting page.
import { createElement, getElement, setText } from "./dom.js";
import { createLanguageSwitch, language, renderWording, translatePage } from "./language.js";
import { registerVoter, startClient } from "./vote_client.js";
import { canAdvance, canUndo, castVote, getScreen, requestUndo, startRound, state, subscribe } from "./vote_state.js";
import { TEXTS } from "./vote_texts.js";

const SIDES = ["left", "right"];
const SHORTCUTS = { arrowleft: "left", arrowright: "right", arrowdown: "equal", "=": "equal", u: "undo" };

/** Return whether the browser needs `key` to scroll or pan the page. */
function isScrollKey(key) {
  const { scrollWidth, clientWidth, scrollHeight, clientHeight } = document.documentElement;
  if (!key.startsWith("Arrow")) return false;
  return visualViewport.scale > 1.01 || (key === "ArrowDown" ? scrollHeight > clientHeight : scrollWidth > clientWidth);
}

function buildCredit({ author, licence, date, link }, texts) {
  const credit = [author, licence, date].filter(Boolean).join(", ");
  const nodes = credit ? [`${texts.photo}: ${credit} `] : [];
  if (/^https?:\/\//i.test(link)) nodes.push(createElement("a", { href: link, target: "_blank", rel: "noreferrer" }, texts.source));
  return nodes;
}

function renderPhoto(side, pair, texts) {
  const [button, image] = [getElement(side), pair?.images[side]];
  // Replacing an element would cancel a click on it, and take the focus from a credit's link.
  if (image && button.firstChild === image && button.ariaLabel === texts[side]) return;
  button.ariaLabel = texts[side];
  button.replaceChildren(image ? Object.assign(image, { alt: texts[side] }) : "");
  getElement(`${side}-credit`).replaceChildren(...(pair ? buildCredit(pair[side], texts) : []));
}

function renderPage() {
  const [texts, screen, { survey, round, pairs }] = [TEXTS[language], getScreen(), state];
  translatePage(texts);
  setText(getElement("status"), texts[state.notice] ?? "");
  if (!screen) return;

  renderWording(getElement("consent"), survey.consent);
  renderWording(getElement("question"), round?.wording ?? { [language]: texts.loading });
  if (pairs.length) renderWording(getElement("next-question"), pairs[0].wording);
  for (const side of SIDES) renderPhoto(side, pairs[0], texts);
  setText(getElement("finished-title"), state.voterKey ? texts.thanks : texts.closed);

  const [count, size] = [round?.count ?? 0, survey.votes_per_round];
  setText(getElement("count"), texts.count(Math.min(count, size), size));
  Object.assign(getElement("progress"), { max: size, value: count });
  for (const id of [...SIDES, "equal", "next-round"]) getElement(id).ariaDisabled = !canAdvance();
  getElement("ballot").ariaBusy = !canAdvance();
  getElement("undo").ariaDisabled = !canUndo();
  getElement("controls").hidden = !state.voterKey;
  getElement("equal").hidden = getElement("shortcuts").hidden = screen !== "ballot";

  const isNewScreen = getElement(screen).hidden;
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== screen;
  if (isNewScreen) getElement(screen).querySelector("h1").focus();
  setText(getElement("shortcuts"), texts.shortcuts(isScrollKey("ArrowDown") ? "=" : "↓"));
}

for (const winner of [...SIDES, "equal"]) getElement(winner).onclick = () => castVote(winner);
getElement("undo").onclick = requestUndo;
getElement("start").onclick = registerVoter;
getElement("next-round").onclick = startRound;
getElement("reload").onclick = () => location.reload();
document.onkeydown = (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
  const id = SHORTCUTS[event.key.toLowerCase()];
  if (!id || event.altKey || event.ctrlKey || event.metaKey || isScrollKey(event.key)) return;
  event.preventDefault();
  if (!event.repeat) getElement(id).click();
};
onresize = renderPage;

createLanguageSwitch(renderPage);
subscribe(renderPage);
renderPage();
startClient();
