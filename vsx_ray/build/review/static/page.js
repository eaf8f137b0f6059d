// What the review and the quiz share: asking the server, and showing a question.

import { byId, make, write, written } from "./elements.js";
import { Gate } from "./gate.js";
import { Viewer } from "./viewer.js";

const TIMEOUT_MS = 30_000;
const ROLES = { system: "System", user: "User", assistant: "Assistant" };
const NO_REPLY =
  "vsx review does not reply. Check the connection and try again. If it has stopped, run it again and open the new address.";

async function ask(path, body) {
  const sending = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  let response, content;
  try {
    response = await fetch(path, { ...sending, signal: AbortSignal.timeout(TIMEOUT_MS) });
    content = await response.json();
  } catch {
    throw new Error(NO_REPLY);
  }
  if (!response.ok) throw new Error(content.error ?? NO_REPLY);
  return content;
}

export class Page {
  view = null;
  #isAsking = false;
  #failure = null;

  // `draw(view)` fills in what is particular to the page.
  constructor(draw) {
    this.draw = draw;
    this.viewer = new Viewer(byId("viewer"));
    this.gate = new Gate((isOpen) => {
      document.body.dataset.ready = isOpen;
      for (const button of document.querySelectorAll(".final")) button.ariaDisabled = !isOpen;
    });
  }

  get isAsking() {
    return this.#isAsking;
  }

  notify(text = "") {
    byId("notice").textContent = text;
  }

  // Sends a verdict or an answer, if `event` can be meant for the question on screen.
  submit(event, path, body) {
    if (this.#isAsking) {
      this.notify("Ignored: still waiting for vsx review.");
    } else if (this.gate.admits(event)) {
      this.request(path, body);
    } else if (!event.repeat) {
      this.notify(this.#failure ?? "Ignored: the question had only just appeared. Look at it, then press again.");
    }
  }

  // One at a time, and never queued or sent again: it would reach a question that came later.
  async request(path, body) {
    if (this.#isAsking) return;
    this.#isAsking = true;
    document.body.ariaBusy = true;
    try {
      this.#show(await ask(path, body));
    } catch (error) {
      this.notify(body ? `Not saved: ${error.message}` : error.message);
    } finally {
      this.#isAsking = false;
      document.body.ariaBusy = false;
    }
  }

  #show(view) {
    this.view = view;
    this.notify(view.notice);
    byId("progress").replaceChildren(
      make("bdi", {}, view.name),
      `: ${view.done.toLocaleString("en")} of ${view.total.toLocaleString("en")} done`,
    );
    Object.assign(byId("bar"), { max: view.total, value: view.done });
    byId("main").hidden = !view.pictures;
    byId("end").hidden = Boolean(view.pictures);
    if (view.pictures) {
      write(byId("question"), view.question);
      byId("history").replaceChildren(
        ...view.history.map(([role, text]) => make("div", { className: "turn" }, make("b", {}, ROLES[role]), written(text, "p"))),
      );
    }
    this.draw(view);
    this.gate.close();
    scrollTo(0, 0);
    byId("text").scrollTo(0, 0);
    byId("history").scrollTo(0, byId("history").scrollHeight);
    if (view.pictures) this.#showPictures(view);
  }

  async #showPictures(view) {
    this.#failure = "Ignored: the picture had not loaded yet. Look at it, then press again.";
    const failed = await this.viewer.show(view);
    // The server's reason is in the body, which an image element does not give.
    const reason = failed && (await ask(failed).catch((error) => error.message));
    if (view !== this.view) return;
    const cause = reason === NO_REPLY ? "Reload the page." : reason;
    this.#failure = failed ? `The picture cannot be shown, so nothing can be saved for it. ${cause}` : null;
    if (failed) this.notify(this.#failure);
    else this.gate.shown();
  }
}
