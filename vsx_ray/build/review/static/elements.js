// Making elements. Users' text only ever becomes a text node.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const RIGHT_TO_LEFT = /[\p{sc=Hebrew}\p{sc=Arabic}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;

// By most of the words. dir="auto" goes by the first letter, and sentences often open with "RGB" or "CT".
export function direction(text) {
  const words = text.match(/\p{L}[\p{L}\p{M}]*/gu) ?? [];
  const leftward = words.filter((word) => RIGHT_TO_LEFT.test(word)).length;
  if (2 * leftward === words.length) return "auto";
  return 2 * leftward > words.length ? "rtl" : "ltr";
}

export function write(element, text) {
  element.classList.add("written");
  return Object.assign(element, { textContent: text, dir: direction(text) });
}

export const written = (text, tag = "span") => write(make(tag), text);
