// The answer browser. Users' and models' text only ever enters the page as text nodes.
"use strict";
(() => {
  const PAGE = 20;
  const VERDICTS = { r: "✓ right", w: "✗ wrong", u: "✗ unreadable", c: "✗ cut off" };
  const byId = (id) => document.getElementById(id);
  const index = JSON.parse(byId("answer-index").textContent);
  const names = new Map(index.names);
  const lost = new Set(index.lost);
  const form = byId("filters");
  const field = (name) => form.querySelector(`[name="${name}"]`);
  const loaded = new Map();
  let found = [], sides = [], page = 0, latest = 0;

  function element(tag, className, ...children) {
    const made = document.createElement(tag);
    made.className = className;
    made.append(...children);
    return made;
  }

  function text(tag, className, words) {
    return Object.assign(element(tag, className, words), { dir: "auto" });
  }

  // Data

  function fromFolder(name) {
    return new Promise((resolve) => {
      const script = Object.assign(document.createElement("script"), { src: `answers/${name}.js` });
      script.onload = script.onerror = () => {
        resolve(script.dataset.block);
        script.remove();
      };
      document.head.append(script);
    });
  }

  async function unpack(name) {
    const packed = byId(`block-${name}`)?.textContent ?? (await fromFolder(name));
    if (!packed) return null;
    const zipped = new Blob([Uint8Array.from(atob(packed), (one) => one.charCodeAt(0))]).stream();
    return new Response(zipped.pipeThrough(new DecompressionStream("gzip"))).json();
  }

  function block(name) {
    // The six that are in use, and a few before them.
    const promise = loaded.get(name) ?? unpack(name);
    loaded.delete(name);
    loaded.set(name, promise);
    if (loaded.size > 12) loaded.delete(loaded.keys().next().value);
    return promise;
  }

  const at = (column, line) => column.texts[column.codes[line]];

  // Under circular evaluation a question has several lines. Two cells share it only if it is worded alike.
  function linesByQuestion(asked) {
    const units = new Map();
    asked.unit.codes.forEach((unit, line) => units.get(unit)?.push(line) ?? units.set(unit, [line]));
    const key = (line) => JSON.stringify([asked.unit, asked.question, asked.pictures].map((one) => at(one, line)));
    return new Map([...units.values()].map((lines) => [key(lines[0]), lines]));
  }

  async function side(benchmark, cell) {
    const [asked, graded, replies] = await Promise.all(new Map(benchmark.passes).get(cell).map(block));
    asked.lines ??= linesByQuestion(asked);
    return { name: names.get(cell), asked, replies, ...graded };
  }

  function passes(side, lines, wanted) {
    if (!wanted || !lines) return !wanted;
    const verdicts = lines.map((line) => side.verdicts[line]);
    if (wanted === "unreadable") return verdicts.some((one) => one === "u" || one === "c");
    return verdicts.every((one) => one === "r") === (wanted === "right");
  }

  // Cards

  function picture(key) {
    const absent = (why) => element("p", "note absent", why);
    if (lost.has(key)) return absent("The picture has moved or changed since it was evaluated.");
    const embedded = byId(`picture-${key}`)?.textContent;
    const image = Object.assign(new Image(), { alt: "The question's picture", title: "Click to enlarge" });
    image.onclick = () => image.closest(".card").classList.toggle("large");
    image.onerror = () => {
      image.replaceWith(absent("This picture is in the sweep's thumbnails folder."));
      byId("alone").hidden = false;
    };
    image.src = embedded ? `data:image/jpeg;base64,${embedded}` : `thumbnails/${encodeURIComponent(key)}.jpg`;
    return image;
  }

  const choices = (asked, line) => JSON.parse(at(asked.choices, line) || "{}");
  const pictures = (asked, line) => at(asked.pictures, line).split(" ").filter(Boolean);

  function reply(side, line, pass) {
    const verdict = side.verdicts[line], label = at(side.labels, line);
    const option = choices(side.asked, line)[label];
    const read = label ? `, read as ${option && option.toLowerCase() !== label ? `${label}. ${option}` : label}` : "";
    const raw = side.replies ? text("pre", "", at(side.replies, line)) : null;
    if (!raw) byId("alone").hidden = false;
    return element(
      "div", `reply ${verdict === "r" ? "right" : "wrong"}`,
      element("p", "", pass, element("b", "", VERDICTS[verdict]), text("span", "", read)),
      raw ?? element("p", "note", "The reply is in the sweep's answers folder."),
    );
  }

  function answers(side, lines) {
    const replies = lines?.map((line, pass) => reply(side, line, lines.length > 1 ? `Pass ${pass + 1}: ` : ""));
    return element("div", "side", text("h4", "", side.name), ...(replies ?? [element("p", "note", "Not asked.")]));
  }

  function card({ asked, line, lines }) {
    const answer = at(asked.answer, line);
    const options = Object.entries(choices(asked, line)).map(([label, option]) =>
      text("li", label === answer ? "key" : "", option.toLowerCase() === label ? option : `${label}. ${option}`));
    const turns = JSON.parse(at(asked.history, line) || "[]");
    const where = [asked.sensor, asked.task, asked.id].map((column) => at(column, line));
    return element(
      "article", "card",
      element("div", "pictures", ...(index.pictures ? pictures(asked, line).map(picture) : [])),
      element(
        "div", "asked",
        element("p", "note", where.filter((word) => word && word !== "unspecified").join(" · ")),
        ...turns.map(([role, words]) => text("p", "turn", `${role}: ${words}`)),
        text("p", "question", at(asked.question, line)),
        element("ul", "", ...(options.length ? options : [text("li", "key", at(asked.answer_text, line))])),
      ),
      ...sides.map((one, place) => answers(one, lines[place])),
    );
  }

  function showPage(number) {
    const last = Math.max(Math.ceil(found.length / PAGE) - 1, 0);
    page = Math.min(Math.max(number, 0), last);
    byId("cards").replaceChildren(...found.slice(page * PAGE, (page + 1) * PAGE).map(card));
    for (const pager of document.querySelectorAll(".pager")) {
      pager.querySelector(".previous").disabled = page === 0;
      pager.querySelector(".next").disabled = page === last;
      Object.assign(pager.querySelector("input"), { value: page + 1, max: last + 1 });
      pager.querySelector(".pages").textContent = last + 1;
    }
  }

  // Filters

  // Keeps the choice where it is still on offer.
  function offer(name, options, chosen = field(name).value) {
    field(name).replaceChildren(...options.map(([value, label]) => new Option(label, value, false, value === chosen)));
  }

  function offerLabels(name, questions) {
    const labels = [...new Set(questions.map(({ asked, line }) => at(asked[name], line)))].filter(Boolean).sort();
    offer(name, [["", "all"], ...labels.map((label) => [label, label])]);
    const chosen = field(name).value;
    return chosen ? questions.filter(({ asked, line }) => at(asked[name], line) === chosen) : questions;
  }

  function mentions({ asked, line }, words) {
    return [asked.id, asked.question, asked.choices].some((column) => at(column, line).toLowerCase().includes(words));
  }

  async function update(cells = [field("first").value, field("second").value]) {
    const turn = ++latest, benchmark = index.benchmarks[field("benchmark").selectedIndex];
    byId("cards").ariaBusy = "true";
    const offered = benchmark.passes.map(([cell]) => [cell, names.get(cell)]);
    ["first", "second"].forEach((name, place) => offer(name, offered, cells[place]));
    const both = await Promise.all(["first", "second"].map((name) => side(benchmark, field(name).value)));
    if (turn !== latest) return;
    sides = both;
    const every = [...new Set(sides.flatMap(({ asked }) => [...asked.lines.keys()]))].map((key) => {
      const lines = sides.map(({ asked }) => asked.lines.get(key)), first = lines[0] ? 0 : 1;
      return { asked: sides[first].asked, line: lines[first][0], lines };
    });
    const wanted = [field("first-result").value, field("second-result").value];
    const words = field("words").value.trim().toLowerCase();
    const differ = field("differ").checked, embedded = byId("embedded").checked;
    const isRight = (one, place) => passes(sides[place], one.lines[place], "right");
    found = offerLabels("task", offerLabels("sensor", every)).filter((one) =>
      sides.every((side, place) => passes(side, one.lines[place], wanted[place])) &&
      (!differ || (one.lines.every(Boolean) && isRight(one, 0) !== isRight(one, 1))) &&
      (!words || mentions(one, words)) &&
      (!embedded || pictures(one.asked, one.line).every((key) => byId(`picture-${key}`))));
    const count = (place) => found.filter((one) => isRight(one, place)).length.toLocaleString("en");
    byId("count").textContent =
      `${found.length.toLocaleString("en")} of ${every.length.toLocaleString("en")} questions. ` +
      `The first cell got ${count(0)} of them right, and the second ${count(1)}.` +
      (benchmark.blind ? " In this pass the model was given a blank image in place of the one shown." : "");
    showPage(0);
    byId("cards").ariaBusy = "false";
  }

  offer("benchmark", index.benchmarks.map(({ name }) => [name, name]));
  byId("folder").textContent = index.folder;
  for (const control of [form, byId("embedded")]) control.addEventListener("input", () => update());
  for (const pager of document.querySelectorAll(".pager")) {
    const turnTo = (number) => {
      showPage(number);
      if (byId("cards").getBoundingClientRect().top < 0) byId("answers").scrollIntoView();
    };
    pager.querySelector(".previous").onclick = () => turnTo(page - 1);
    pager.querySelector(".next").onclick = () => turnTo(page + 1);
    pager.querySelector("input").onchange = (event) => turnTo(Math.trunc(event.target.value) - 1);
  }
  update(index.start);
})();
