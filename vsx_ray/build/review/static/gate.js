// Decides whether an input can be meant for the question on screen.

// Longer than the gap in a double click or tap, and shorter than anyone needs to judge a question.
const PAUSE_MS = 500;

export class Gate {
  #isShown = false;
  #openedAt = Infinity;
  #timer;

  // `changed` is told whenever the gate opens or closes.
  constructor(changed) {
    this.changed = changed;
    document.addEventListener("visibilitychange", () => this.pause());
  }

  // The question is being replaced, or its pictures are not there yet.
  close() {
    this.#isShown = false;
    this.pause();
  }

  shown() {
    this.#isShown = true;
    this.pause();
  }

  pause() {
    clearTimeout(this.#timer);
    this.#set(Infinity);
    if (this.#isShown && !document.hidden) this.#timer = setTimeout(() => this.#set(performance.now()), PAUSE_MS);
  }

  // A refused input starts the pause again, so that no run of quick presses gets through.
  admits(event) {
    // By the event's own time, since a busy browser delivers input late.
    const isMeant = event.timeStamp >= this.#openedAt && !event.repeat && !(event.detail > 1);
    if (!isMeant) this.pause();
    return isMeant;
  }

  #set(openedAt) {
    this.#openedAt = openedAt;
    this.changed(openedAt < Infinity);
  }
}
