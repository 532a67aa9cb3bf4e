// The language of a page: that of ?lang=, else the last selection, else the browser's.
import { createElement, getElement, setText } from "./dom.js";
import { readStored, writeStored } from "./storage.js";

const LANGUAGE_NAMES = { en: "English", nl: "Nederlands", es: "Español" };
const url = new URL(location);

export let language = [url.searchParams.get("lang"), readStored("language"), ...navigator.languages, "en"]
  .map((tag) => tag?.toLowerCase().split(/[-_]/)[0])
  .find((code) => Object.hasOwn(LANGUAGE_NAMES, code));

/** Create the language buttons, which call `onChange`. A <select> would capture the arrow keys. */
export function createLanguageSwitch(onChange) {
  const selectLanguage = (code) => {
    writeStored("language", (language = code));
    if (url.searchParams.has("lang")) {
      url.searchParams.set("lang", code);
      history.replaceState(null, "", url);
    }
    onChange();
  };
  for (const [code, name] of Object.entries(LANGUAGE_NAMES)) {
    getElement("languages").append(createElement("button", { lang: code, onclick: () => selectLanguage(code) }, name));
  }
}

/** Fill each element that has a data-text attribute from `texts`, and mark the current language. */
export function translatePage(texts) {
  document.documentElement.lang = language;
  for (const element of document.querySelectorAll("[data-text]")) setText(element, texts[element.dataset.text]);
  getElement("languages").ariaLabel = texts.language;
  for (const button of getElement("languages").children) button.ariaPressed = button.lang === language;
}

/** Return the `lang` and `text` of `wording` in the current language, or else in its first one. */
export function selectWording(wording) {
  const lang = language in wording ? language : Object.keys(wording)[0];
  return { lang, text: wording[lang] };
}

export function renderWording(element, wording) {
  const { lang, text } = selectWording(wording);
  element.lang = lang;
  setText(element, text);
}
