// A question's pictures, with zoom, pan, contrast and boxes. Several pictures move together.

import { make } from "./elements.js";

const ZOOM_STEP = 1.5;
// Screen pixels for one pixel of the picture, at the most.
const LARGEST_SCALE = 64;
const PAN_PIXELS = 80;
// The sliders are in doublings.
const LEVEL_STEP = 0.25;
// The share of pixels that auto contrast turns black, and white. Small, as the objects may be.
const CLIPPED = 0.001;
const BOX_COLOURS = ["#00e5ff", "#ffea00", "#ff6ec7", "#76ff03", "#ff9100", "#b9a2ff"];
const ARROWS = { arrowleft: [1, 0], arrowright: [-1, 0], arrowup: [0, 1], arrowdown: [0, -1] };

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

class Pane {
  constructor(address, caption) {
    this.address = address;
    this.image = make("img", { src: address, alt: "The picture in question", draggable: false });
    // The filter is on a frame of the pane's size, which a zoomed image far exceeds.
    this.frame = make("div", { className: "frame" }, this.image);
    this.boxes = make("div", { className: "boxes" });
    this.element = make("div", { className: "pane loading" }, this.frame, this.boxes);
    if (caption) this.element.append(make("span", { className: "caption" }, caption));
  }

  // The scale at which the whole picture fits.
  get fit() {
    const { element, image } = this;
    return Math.min(element.clientWidth / image.naturalWidth, element.clientHeight / image.naturalHeight);
  }

  // `centre` is in fractions of the picture. Returns it, moved so that no edge comes further in than it must.
  place(zoom, centre) {
    const scale = this.fit * zoom;
    const room = [this.element.clientWidth, this.element.clientHeight];
    this.size = [this.image.naturalWidth * scale, this.image.naturalHeight * scale];
    const kept = centre.map((share, axis) => {
      const margin = Math.min(room[axis] / this.size[axis], 1) / 2;
      return clamp(share, margin, 1 - margin);
    });
    this.corner = kept.map((share, axis) => room[axis] / 2 - share * this.size[axis]);
    const [left, top, width, height] = [...this.corner, ...this.size].map((length) => `${length}px`);
    for (const { style } of [this.image, this.boxes]) Object.assign(style, { left, top, width, height });
    // Shrinking without smoothing would drop whole rows, and small objects with them.
    this.image.style.imageRendering = scale * devicePixelRatio >= 1 ? "pixelated" : "auto";
    return kept;
  }

  // The grey levels of the part in view, sorted.
  levels() {
    const { clientWidth: width, clientHeight: height } = this.element;
    const canvas = make("canvas", { width, height }).getContext("2d");
    canvas.imageSmoothingEnabled = false;
    canvas.drawImage(this.image, ...this.corner, ...this.size);
    const { data } = canvas.getImageData(0, 0, width, height);
    const levels = [];
    for (let at = 0; at < data.length; at += 4) {
      if (data[at + 3] === 255) levels.push((data[at] + data[at + 1] + data[at + 2]) / 3);
    }
    return Uint8Array.from(levels).sort();
  }
}

function boxElement({ name, edges: [left, top, right, bottom], kind }, colour) {
  const label = make("span", {}, kind === "object" ? name : `${name} (${kind})`);
  const element = make("div", { className: kind === "object" ? "box" : "box unsure" }, label);
  const shares = { left, top, width: right - left, height: bottom - top };
  for (const [side, share] of Object.entries(shares)) element.style[side] = `${100 * share}%`;
  element.style.color = colour;
  return element;
}

export class Viewer {
  panes = [];
  zoom = 1;
  centre = [0.5, 0.5];
  #isLoaded = false;
  #pointers = new Map();

  constructor(root) {
    const button = (text, title, onclick) => make("button", { title, ariaLabel: title, onclick }, text);
    const slider = (id, min, max) =>
      make("input", {
        ...{ id, type: "range", min, max, step: "any", value: 0 },
        oninput: () => this.#draw(),
        // Otherwise the arrow keys would go on moving the slider.
        onpointerup: (event) => event.target.blur(),
      });
    this.root = root;
    this.stage = make("div", { id: "stage" });
    this.scale = make("output", { id: "scale" });
    this.contrast = slider("contrast", -1, 6);
    this.brightness = slider("brightness", -2, 6);
    this.legend = make("p", { id: "legend" });
    this.boxButton = button("Boxes (B)", "Boxes (B)", () => this.#toggleBoxes());
    Object.assign(this.boxButton, { ariaPressed: true, hidden: true });
    const tools = [
      button("−", "Zoom out (−)", () => this.#zoomBy(1 / ZOOM_STEP)),
      this.scale,
      button("+", "Zoom in (+)", () => this.#zoomBy(ZOOM_STEP)),
      button("Reset (0)", "Reset (0)", () => this.#reset()),
      button("Auto contrast (/)", "Auto contrast (/)", () => this.#stretch()),
      this.boxButton,
      make("label", { title: "Keys: [ and ]" }, "Contrast", this.contrast),
      make("label", { title: "Keys: comma and full stop" }, "Brightness", this.brightness),
    ];
    const help = "Scroll or + − to zoom. Drag or Shift+arrows to pan. [ and ] change contrast, comma and full stop brightness.";
    root.append(
      this.stage,
      make("div", { id: "tools" }, ...tools),
      this.legend,
      make("p", { id: "help", className: "quiet" }, help),
    );
    this.#listen();
    new ResizeObserver(() => this.#draw()).observe(this.stage);
  }

  // Resolves when the pictures are on screen, with the address of one that failed, if any.
  async show({ pictures, sensors = [], boxes = [] }) {
    // The next question on the same pictures keeps the zoom and contrast.
    if (!this.#isLoaded || String(pictures) !== String(this.panes.map((pane) => pane.address))) {
      const caption = (at) => pictures.length > 1 && [`Picture ${at + 1}`, sensors[at]].filter(Boolean).join(" · ");
      this.#isLoaded = false;
      this.panes = pictures.map((address, at) => new Pane(address, caption(at)));
      this.stage.replaceChildren(...this.panes.map((pane) => pane.element));
      this.stage.style.setProperty("--columns", Math.ceil(Math.sqrt(pictures.length)));
      this.#reset();
    }
    const { panes } = this;
    this.#showBoxes(boxes);
    const failures = await Promise.all(panes.map((pane) => pane.image.decode().catch(() => pane.address)));
    const failed = failures.find(Boolean);
    if (panes === this.panes && !failed) {
      this.#isLoaded = true;
      for (const pane of panes) pane.element.classList.remove("loading");
      this.#draw();
    }
    return failed;
  }

  // What a key does here. No letter but B is taken, and that only where there are boxes, as a quiz has none.
  action(key, event) {
    if (event.shiftKey && ARROWS[key]) return () => this.#pan(this.panes[0], ARROWS[key].map((way) => way * PAN_PIXELS));
    const slide = (slider, way) => () => {
      slider.valueAsNumber += way * LEVEL_STEP;
      this.#draw();
    };
    return {
      "+": () => this.#zoomBy(ZOOM_STEP),
      "=": () => this.#zoomBy(ZOOM_STEP),
      "-": () => this.#zoomBy(1 / ZOOM_STEP),
      0: () => this.#reset(),
      "[": slide(this.contrast, -1),
      "]": slide(this.contrast, 1),
      ",": slide(this.brightness, -1),
      ".": slide(this.brightness, 1),
      "/": () => this.#stretch(),
      b: this.boxButton.hidden ? undefined : () => this.#toggleBoxes(),
    }[key];
  }

  #showBoxes(boxes) {
    const names = [...new Set(boxes.map((box) => box.name))].sort();
    const colour = (name) => BOX_COLOURS[names.indexOf(name) % BOX_COLOURS.length];
    this.panes[0]?.boxes.replaceChildren(...boxes.map((box) => boxElement(box, colour(box.name))));
    this.boxButton.hidden = this.legend.hidden = !boxes.length;
    this.legend.replaceChildren(
      ...names.map((name) => {
        const swatch = make("i");
        swatch.style.background = colour(name);
        return make("span", {}, swatch, make("bdi", {}, name), ` × ${boxes.filter((box) => box.name === name).length}`);
      }),
    );
  }

  #toggleBoxes() {
    this.boxButton.ariaPressed = !this.root.classList.toggle("without-boxes");
  }

  #reset() {
    this.zoom = 1;
    this.contrast.value = this.brightness.value = 0;
    this.#draw();
  }

  #draw(leader = this.panes[0]) {
    if (!this.#isLoaded || !leader?.element.clientWidth) return;
    this.centre = leader.place(this.zoom, this.centre);
    for (const pane of this.panes) {
      pane.place(this.zoom, this.centre);
      pane.frame.style.filter = `brightness(${2 ** this.brightness.value}) contrast(${2 ** this.contrast.value})`;
    }
    this.scale.value = `${Math.round(100 * leader.fit * this.zoom)}%`;
    this.root.classList.toggle("zoomed", this.zoom >= 2);
  }

  #pan(pane, pixels) {
    if (!this.#isLoaded) return;
    this.centre = this.centre.map((share, axis) => share - pixels[axis] / pane.size[axis]);
    this.#draw(pane);
  }

  // What lies under `point`, a place in the window, stays there.
  #zoomBy(factor, pane = this.panes[0], point = null) {
    if (!this.#isLoaded || !pane) return;
    const zoom = clamp(this.zoom * factor, 1, Math.max(LARGEST_SCALE / pane.fit, 1));
    const { x, y, width, height } = pane.element.getBoundingClientRect();
    const offset = point ? [point[0] - x - width / 2, point[1] - y - height / 2] : [0, 0];
    this.centre = this.centre.map((share, axis) => share + (offset[axis] / pane.size[axis]) * (1 - this.zoom / zoom));
    this.zoom = zoom;
    this.#draw(pane);
  }

  // Spreads the levels in view from black to white.
  #stretch() {
    if (!this.#isLoaded) return;
    const ranges = this.panes.map((pane) => {
      const levels = pane.levels();
      const clipped = Math.floor(CLIPPED * levels.length);
      return [levels[clipped] / 255, levels.at(-1 - clipped) / 255];
    });
    const [black, white] = [Math.min(...ranges.map(([low]) => low)), Math.max(...ranges.map(([, high]) => high))];
    if (!(black < white)) return;
    // Brightness moves the middle of the range to mid-grey, about which contrast then spreads it.
    this.brightness.value = -Math.log2(white + black);
    this.contrast.value = Math.log2((white + black) / (white - black));
    this.#draw();
  }

  #listen() {
    const { stage } = this;
    const paneOf = (event) => this.panes.find((pane) => pane.element.contains(event.target)) ?? this.panes[0];
    const pointOf = (event) => [event.clientX, event.clientY];
    const wheel = (event) => {
      event.preventDefault();
      // A pinch on a trackpad comes as a wheel with Ctrl, in small steps.
      const steps = clamp(-event.deltaY / (event.deltaMode ? 3 : event.ctrlKey ? 30 : 100), -1, 1);
      this.#zoomBy(ZOOM_STEP ** steps, paneOf(event), pointOf(event));
    };
    stage.addEventListener("wheel", wheel, { passive: false });
    stage.ondblclick = (event) => this.#zoomBy(ZOOM_STEP ** 2, paneOf(event), pointOf(event));
    stage.onpointerdown = (event) => {
      if (event.button) return;
      event.target.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, pointOf(event));
    };
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, (event) => this.#pointers.delete(event.pointerId));
    }
    stage.onpointermove = (event) => {
      const [from, to] = [this.#pointers.get(event.pointerId), pointOf(event)];
      if (!from) return;
      const other = [...this.#pointers].find(([id]) => id !== event.pointerId)?.[1];
      this.#pointers.set(event.pointerId, to);
      // Two fingers pan by the point midway between them, and zoom about it.
      this.#pan(paneOf(event), to.map((place, axis) => (place - from[axis]) / (other ? 2 : 1)));
      if (!other) return;
      const gap = (point) => Math.max(Math.hypot(point[0] - other[0], point[1] - other[1]), 1);
      this.#zoomBy(gap(to) / gap(from), paneOf(event), to.map((place, axis) => (place + other[axis]) / 2));
    };
  }
}
