// The review page.

import { Editor } from "./editor.js";
import { byId, make, written } from "./elements.js";
import { isComposing, onKey } from "./keys.js";
import { Page } from "./page.js";

const page = new Page(draw);
const editor = new Editor(
  (event) => judge(event, "accept", editor.wording),
  () => {
    byId("card").hidden = byId("moves").hidden = editor.isOpen;
    // Other buttons now lie under the pointer.
    if (!editor.isOpen) page.gate.pause();
  },
);

function go(move, at = page.view?.index ?? 0, text = "") {
  page.request(`api/view?${new URLSearchParams({ move, at, text })}`);
}

function judge(event, action, edit = null) {
  const { index, decision, wording } = page.view;
  page.submit(event, "api/verdict", { index, seen_decision: decision, seen_wording: wording, action, edit });
}

function edit(wording) {
  // Otherwise the reply would close the form, and what was being typed would act as shortcuts.
  if (!page.isAsking) editor.open(wording);
}

function answers({ answer, negatives }) {
  const line = (className, sign, text) => make("li", { className }, make("b", {}, sign), written(text));
  return [line("right", "✓ ", answer), ...negatives.map((text) => line("wrong", "✗ ", text))];
}

function otherVerdict({ name, decision, edit: wording }) {
  const element = make("div", { className: "turn" }, make("b", {}, make("bdi", {}, name), ` ${decision} it`));
  if (wording) {
    const adopt = make("button", { onclick: () => edit(wording) }, "Use this wording");
    element.append(written(wording.question, "p"), make("ul", {}, ...answers(wording)), adopt);
  }
  return element;
}

function dispute({ index, question, verdicts }) {
  const link = make("button", { onclick: () => go("to", index) }, `No. ${index + 1}`);
  return make("li", {}, link, make("div", {}, written(question, "p"), make("p", { className: "quiet" }, verdicts.join(", "))));
}

function draw(view) {
  // A reload then shows the same question.
  history.replaceState(null, "", `#${view.index + 1}`);
  // An edit that was refused as out of date stays in the form, to be saved again.
  if (!(view.stale && editor.isOpen)) editor.close();
  byId("dispute").hidden = !view.disputed;
  if (view.summary) {
    byId("report").replaceChildren(...view.summary.map((line) => make("p", {}, line)));
    byId("disputes").replaceChildren(...view.disputes.map(dispute));
    return;
  }
  byId("about").replaceChildren(...view.about.flatMap((text) => [" · ", make("bdi", {}, text)]).slice(1));
  const isEdited = JSON.stringify(view.wording) !== JSON.stringify(view.original);
  const kept = view.decision === "rejected" && isEdited ? ", with your edit kept" : "";
  Object.assign(byId("verdict"), { textContent: (view.decision ?? "no verdict yet") + kept, className: view.decision ?? "" });
  byId("answers").replaceChildren(...answers(view.wording));
  byId("others").replaceChildren(...view.others.map(otherVerdict));
}

function goByAddress() {
  const number = location.hash.match(/^#(\d{1,9})$/)?.[1];
  if (number) go("to", number - 1);
  else go("resume");
}

// Each button's id, its key and what it does.
const VERDICTS = [
  ["accept", "a", (event) => judge(event, "accept")],
  ["reject", "r", (event) => judge(event, "reject")],
  ["edit", "e", () => edit(page.view.wording)],
];
const MOVES = [
  ["back", "arrowleft", () => go("to", page.view.index - 1)],
  ["forward", "arrowright", () => go("to", page.view.index + 1)],
  ["skip", "n", () => go("open")],
  ["dispute", "d", () => page.view.disputed && go("dispute")],
  ["find", "g", () => byId("find").focus()],
];

for (const [id, , action] of [...VERDICTS, ...MOVES]) byId(id).onclick = action;
byId("restore").onclick = () => edit(page.view.original);
byId("find").onkeydown = (event) => {
  if (isComposing(event) || !["Enter", "Escape"].includes(event.key)) return;
  if (event.key === "Enter") go("find", 0, event.target.value);
  event.target.value = "";
  event.target.blur();
};
onKey((key, event) => {
  const shortcuts = !page.view || editor.isOpen ? [] : [...(page.view.summary ? [] : VERDICTS), ...MOVES];
  return page.viewer.action(key, event) ?? shortcuts.find(([, own]) => own === key)?.[2];
});
addEventListener("hashchange", () => editor.isOpen || goByAddress());
addEventListener("beforeunload", (event) => {
  if (editor.isOpen && JSON.stringify(editor.wording) !== JSON.stringify(page.view.wording)) event.preventDefault();
});
goByAddress();
