// The form for a question's words. It opens with no word from the server, so no letter typed is lost.

import { byId, direction, make } from "./elements.js";
import { isComposing } from "./keys.js";

function field(name, value, ...beside) {
  const area = make("textarea", { value, rows: 1, ariaLabel: name, dir: direction(value) });
  area.oninput = () => fit(area);
  return make("div", { className: "field" }, make("label", {}, make("span", { className: "quiet" }, name), area), ...beside);
}

function fit(area) {
  area.dir = direction(area.value);
  area.style.height = "auto";
  area.style.height = `${area.scrollHeight + 3}px`;
}

const areas = () => [...byId("fields").querySelectorAll("textarea")];

export class Editor {
  // `save(event)` is asked to send `wording`, and `toggled` is told when the form opens or closes.
  constructor(save, toggled) {
    this.toggled = toggled;
    byId("save").onclick = save;
    byId("cancel").onclick = () => this.close();
    byId("add").onclick = () => this.#fill({ ...this.wording, negatives: [...this.wording.negatives, ""] }, -1);
    addEventListener("keydown", (event) => {
      // While an input method composes a word, Enter and Esc belong to it.
      if (!this.isOpen || isComposing(event)) return;
      if (event.key === "Escape") this.close();
      if (event.key === "Enter" && !event.shiftKey && !event.target.matches("#editor button")) {
        event.preventDefault();
        if (!event.repeat) save(event);
      }
    });
  }

  get isOpen() {
    return !byId("editor").hidden;
  }

  get wording() {
    const [question, answer, ...negatives] = areas().map((area) => area.value);
    return { question, answer, negatives };
  }

  open(wording) {
    byId("editor").hidden = false;
    this.toggled();
    this.#fill(wording, 0);
  }

  close() {
    // A hidden field keeps the focus until the next frame, and would swallow a shortcut.
    document.activeElement.blur();
    byId("editor").hidden = true;
    this.toggled();
  }

  #fill({ question, answer, negatives }, focused) {
    const wrong = negatives.map((text, at) => {
      const onclick = (event) => {
        // The second half of a double click would remove the answer that moved up.
        if (event.detail > 1) return;
        this.#fill({ ...this.wording, negatives: this.wording.negatives.toSpliced(at, 1) }, at + 1);
      };
      const remove = make("button", { ariaLabel: `Remove wrong answer ${at + 1}`, onclick }, "Remove");
      return field(`Wrong answer ${at + 1}`, text, remove);
    });
    byId("fields").replaceChildren(field("Question", question), field("Right answer", answer), ...wrong);
    areas().forEach(fit);
    const area = areas().at(focused);
    area.focus();
    area.setSelectionRange(area.value.length, area.value.length);
  }
}
