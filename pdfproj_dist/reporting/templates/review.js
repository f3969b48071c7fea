
const byId = (id) => document.getElementById(id);
const { key, task, rows, labels, checked, reserved } = JSON.parse(byId("data").textContent);
const cards = [...document.querySelectorAll(".card")];
const [chooser, typed, matches] = ["chooser", "typed", "matches"].map(byId);
const shownAs = new Map(labels);
const shown = (label) => shownAs.get(label) ?? label;

// By a card's index, its label, or null if it is rejected. A card that is absent is unreviewed.
let decisions = {};
let current = 0;
let audioContext;

function withStorage(action) {
  try {
    action(localStorage, `pdfproj-review-${key}`);
  } catch {
    byId("forgetful").hidden = false;
  }
}

function restore() {
  withStorage((storage, name) => (decisions = JSON.parse(storage.getItem(name)) ?? {}));
  draw();
}

function draw() {
  const counts = { accepted: 0, relabelled: 0, rejected: 0, open: 0 };
  cards.forEach((card, index) => {
    const label = decisions[index];
    const [state, text] =
      label === undefined ? ["open", `Is it ${shown(rows[index].label)}?`]
      : label === null ? ["rejected", "Rejected"]
      : label === rows[index].label ? ["accepted", `Accepted as ${shown(label)}`]
      : ["relabelled", `Relabelled as ${shown(label)}`];
    counts[state]++;
    card.dataset.state = state;
    card.querySelector("output").textContent = text;
  });
  byId("progress").textContent =
    `${cards.length - counts.open} of ${cards.length} reviewed: ${counts.accepted} accepted, ` +
    `${counts.relabelled} relabelled, ${counts.rejected} rejected`;
  byId("save").disabled = counts.open === cards.length;
}

function select(index) {
  cards[current].removeAttribute("aria-current");
  current = index;
  cards[current].setAttribute("aria-current", "true");
}

function move(step) {
  if (!cards[current + step]) return;
  select(current + step);
  cards[current].focus({ preventScroll: true });
  cards[current].scrollIntoView({ block: "nearest" });
  if (step && byId("autoplay").checked) play();
}

function decide(label) {
  decisions[current] = label;
  withStorage((storage, name) => storage.setItem(name, JSON.stringify(decisions)));
  draw();
  move(label !== undefined && cards[current + 1] ? 1 : 0);
}

// A decision moves on, so on an open card this undoes the one before.
function undo() {
  if (decisions[current] === undefined && decisions[current - 1] !== undefined) move(-1);
  decide(undefined);
}

function silence() {
  for (const audio of document.querySelectorAll("audio")) if (!audio.paused) audio.pause();
}

function play() {
  const audio = cards[current].querySelector("audio");
  silence();
  audio.currentTime = 0;
  audio.play().catch(() => {}); // the next key may interrupt it
}

// An audio element cannot stop within milliseconds.
async function playEvent() {
  const card = cards[current];
  if (!card.dataset.event) return;
  silence();
  audioContext ??= new AudioContext();
  const encoded = atob(card.querySelector("audio").src.split(",")[1]);
  const bytes = Uint8Array.from(encoded, (character) => character.charCodeAt(0));
  const buffer = await audioContext.decodeAudioData(bytes.buffer);
  const [start, end] = card.dataset.event.split(" ").map((share) => share * buffer.duration);
  const source = new AudioBufferSourceNode(audioContext, { buffer });
  source.connect(audioContext.destination);
  source.start(0, start, end - start);
}

// The labels that hold what is typed, an exact match first; and last that text as a new label.
function offerLabels() {
  const text = typed.value.trim();
  const wanted = text.toLowerCase();
  const known = new Set([...shownAs.keys(), ...Object.values(decisions).filter(Boolean)]);
  const folded = (label) => shown(label).toLowerCase();
  const rank = (label) => (folded(label) === wanted) + folded(label).startsWith(wanted);
  const found = [...known].filter((label) => folded(label).includes(wanted));
  const offers = found.sort((a, b) => rank(b) - rank(a)).map((label) => [label, shown(label)]);
  if (text && !reserved.includes(wanted) && !found.some((label) => folded(label) === wanted)) {
    offers.push([text, `New label: ${text}`]);
  }
  const buttons = offers.map(([label, textContent]) => {
    const onclick = () => {
      chooser.close();
      decide(label);
    };
    const properties = { className: "label", textContent, onclick };
    return Object.assign(document.createElement("button"), properties);
  });
  matches.replaceChildren(...buttons);
}

function relabel() {
  typed.value = "";
  offerLabels();
  chooser.showModal();
}

// An apostrophe keeps a spreadsheet from running text as a formula, and reading drops it.
function cell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^(?=[' ]*[=+@-])/, "'").replaceAll('"', '""')}"`;
}

function manifest() {
  const reviewed = rows.flatMap((row, i) => (decisions[i] === undefined ? [] : [[row, decisions[i]]]));
  // A fault that was trained on would become a second label.
  const isFault = (label) => task === "one-class" && label !== null && label !== labels[0][0];
  const width = reviewed.some(([, label]) => isFault(label)) ? 5 : 4;
  const lines = [["path", "start", "end", "label", "split"].slice(0, width)];
  for (const [row, label] of reviewed) {
    const split = isFault(label) ? "test" : row.split;
    const add = (span, text) => lines.push([row.path, ...span, text, split].slice(0, width).map(cell));
    if (task === "detect" || label === null) add(row.checked, checked);
    if (label !== null) add(row.span, label);
  }
  return lines.map((line) => `${line.join(",")}\n`).join("");
}

function save() {
  if (byId("save").disabled) return;
  const href = URL.createObjectURL(new Blob([manifest()], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "corrections.csv" }).click();
}

const actions = new Map([
  ["a", () => decide(rows[current].label)],
  ["r", () => decide(null)],
  ["l", relabel],
  ["m", () => rows[current].heard !== null && decide(rows[current].heard)],
  ["u", undo],
  ["s", save],
  ["e", playEvent],
  [" ", () => (move(0), play())],
  ...["arrowright", "j"].map((name) => [name, () => move(1)]),
  ...["arrowleft", "k"].map((name) => [name, () => move(-1)]),
  ...labels.slice(0, 9).map(([label], index) => [`${index + 1}`, () => decide(label)]),
]);

addEventListener("keydown", (event) => {
  const name = event.key.toLowerCase();
  const isControls = name === " " && event.target.matches("button, input, summary, audio");
  if (chooser.open || isControls || event.ctrlKey || event.metaKey || event.altKey) return;
  if (!actions.has(name)) return;
  event.preventDefault();
  // A key that is held down would decide on sounds that nobody has heard.
  if (!event.repeat || name.startsWith("arrow")) actions.get(name)();
});

chooser.addEventListener("keydown", (event) => {
  const stops = [typed, ...matches.children];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  // The first match is already lit while the text has the focus.
  if (step) stops[Math.min(Math.max(1, stops.indexOf(event.target)) + step, stops.length - 1)].focus();
  else if (event.key === "Enter" && event.target === typed && !event.isComposing) stops[1]?.click();
  else return;
  event.preventDefault();
});

cards.forEach((card, index) => {
  card.addEventListener("focusin", () => select(index));
  card.addEventListener("click", ({ target }) => {
    select(index);
    if (target.matches("img, svg, rect")) play();
    else if (target.value === "u") decide(undefined);
    else if (target.matches("button")) actions.get(target.value)();
  });
});
typed.addEventListener("input", offerLabels);
byId("cancel").addEventListener("click", () => chooser.close());
byId("save").addEventListener("click", save);
addEventListener("storage", restore); // the same page in another tab

restore();
select(Math.max(0, cards.findIndex((card) => card.dataset.state === "open")));
