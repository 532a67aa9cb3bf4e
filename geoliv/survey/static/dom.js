// Strings enter a page only as text nodes, so user-supplied text is never parsed as markup.
export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Set the text of `element` only if it differs, so that a live region is not announced again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}
