// The quiz page.

import { byId, make, written } from "./elements.js";
import { isComposing, onKey } from "./keys.js";
import { Page } from "./page.js";

const page = new Page((view) => {
  const option = ([label, text]) =>
    make(
      "button",
      { className: "option final", onclick: answering(view, label) },
      make("b", {}, `${label[0].toUpperCase()}. `),
      written(text),
    );
  byId("choices").replaceChildren(...(view.choices ?? []).map(option));
  const isFree = view.choices?.length === 0;
  byId("free").hidden = !isFree;
  byId("how").textContent = `${isFree ? "Esc leaves the field, for the picture's keys" : "Press an option's letter or number"}. An answer is final.`;
  byId("reply").value = "";
  if (isFree) byId("reply").focus({ preventScroll: true });
  else byId("reply").blur();
});

function answering(view, reply) {
  return (event) => page.submit(event, "api/answer", { done: view.done, reply });
}

byId("send").onclick = (event) => answering(page.view, byId("reply").value)(event);
byId("reply").onkeydown = (event) => {
  if (isComposing(event)) return;
  if (event.key === "Escape") event.target.blur();
  if (event.key === "Enter" && !event.shiftKey) {
    event.preventDefault();
    byId("send").onclick(event);
  }
};
onKey((key, event) => {
  const choice = page.view?.choices?.find(([label], at) => key === String(at + 1) || key === label[0].toLowerCase());
  return choice ? answering(page.view, choice[0]) : page.viewer.action(key, event);
});
page.request("api/view");
