// Draws the timeline of page.py. Times are nanoseconds. The user's strings are only ever text.
"use strict";

const { rows, lanes } = JSON.parse(document.getElementById("data").textContent);
const [board, tip, readout] = ["lanes", "tip", "view"].map((id) => document.getElementById(id));
const LEVEL = 24, MARGIN = 4, SHORTEST_VIEW = 100, FONT = "12px system-ui, sans-serif";
const KERNEL_COLOURS = ["#3b6fd0", "#15857a", "#7a55c7", "#2b8a3e", "#1c7fa6", "#a3489e"];
const COLOURS = {
  copy: "#c2610c", call: "#6f7a8c", trace: "#9a7410", compile: "#bf4560", steal: "#d9363e",
};

rows.forEach((row, number) => {
  row.colour = COLOURS[row.kind] ?? KERNEL_COLOURS[number % KERNEL_COLOURS.length];
});
let first = Infinity, last = 0;
for (const lane of lanes) {
  lane.levels = 1;
  lane.events = lane.events.map(([row, start, length, depth, bytes, details]) => {
    const end = start + (length ?? 0);
    first = Math.min(first, start);
    last = Math.max(last, end);
    lane.levels = Math.max(lane.levels, depth + 1);
    return { row: rows[row], start, end, instant: length === null, depth, bytes, details };
  });
}
if (!lanes.length) first = 0;
const whole = around(first, last, 0.01);
let view = whole, chosen = null;

function around(start, end, margin) {
  const length = Math.max(end - start, SHORTEST_VIEW);
  return { start: start - length * margin, length: length * (1 + 2 * margin) };
}

function scaled(number, units) {
  let step = 0;
  for (; number >= 999.5 && step < units.length - 1; step++) number /= 1000;
  return `${step ? number.toPrecision(3) : Math.round(number)} ${units[step]}`;
}
const TIME_UNITS = ["ns", "µs", "ms", "s"];
const duration = (time) => scaled(time, TIME_UNITS);
const size = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB", "PB"]);

function add(parent, name, text = "", className = "") {
  const element = Object.assign(document.createElement(name), { textContent: text, className });
  return parent.appendChild(element);
}

function addLane(device, name, height, className) {
  const lane = add(board, "div", "", className), label = add(lane, "div");
  add(label, "b", device);
  add(label, "span", name);
  label.title = `${device} ${name}`;
  const canvas = add(lane, "canvas");
  canvas.style.height = `${height}px`;
  return canvas;
}

// Drawing

/** A cleared context, with the grid drawn, and the position on it of any time. */
function begin(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d"), x = (time) => (time - view.start) / view.length * width;
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: FONT, textBaseline: "middle", fillStyle: "#8883" });
  const { times } = ticks(width);
  for (const time of times) pen.fillRect(Math.round(x(time)), 0, 1, height);
  return { pen, x, width };
}

function ticks(width) {
  const least = view.length / Math.max(width, 1) * 110, power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((each) => each >= least);
  const times = [], end = view.start + view.length;
  for (let k = Math.max(0, Math.ceil(view.start / step)); k * step < end; k++) times.push(k * step);
  return { step, times };
}

function drawRuler() {
  const { pen, x, width } = begin(ruler), { step, times } = ticks(width);
  const unit = Math.max(0, Math.min(3, Math.floor(Math.log10(view.start + view.length) / 3)));
  const decimals = Math.max(0, 3 * unit - Math.floor(Math.log10(step)));
  pen.fillStyle = getComputedStyle(board).color;
  pen.globalAlpha = 0.7;
  for (const time of times) {
    pen.fillText(`${(time / 1000 ** unit).toFixed(decimals)} ${TIME_UNITS[unit]}`, x(time) + 5, 14);
  }
}

function drawLane(lane) {
  const { pen, x, width } = begin(lane.canvas), height = LEVEL - 2;
  // How far each level is painted: of the events in one pixel, only the first is drawn.
  const painted = new Array(lane.levels).fill(-1);
  for (const event of lane.events) {
    const left = Math.max(x(event.start), -1), right = Math.min(x(event.end), width + 1);
    if (left > width) break;
    if (right < 0 || (right <= painted[event.depth] && event.row !== chosen)) continue;
    const top = MARGIN + event.depth * LEVEL, length = Math.max(right - left, 1);
    painted[event.depth] = left + length;
    pen.globalAlpha = chosen && event.row !== chosen ? 0.25 : 1;
    pen.fillStyle = event.row.colour;
    pen.beginPath();
    if (event.instant) {
      for (const [across, down] of [[0, 3], [5, 11], [0, 19], [-5, 11]]) {
        pen.lineTo(left + across, top + down);
      }
    } else if (length < 6) {
      pen.rect(left, top, length, height);
    } else {
      pen.roundRect(left, top, length - 1, height, 3);
    }
    pen.fill();
    if (length < 40) continue;
    pen.save();
    pen.clip();
    pen.fillStyle = "#fff";
    pen.fillText(`${event.row.title}  ${event.row.place}`, left + 6, top + height / 2 + 1);
    pen.restore();
  }
}

function draw() {
  drawRuler();
  lanes.forEach(drawLane);
  readout.textContent = `${duration(view.length)} in view`;
}

// Moving

function show({ start, length }) {
  length = Math.min(Math.max(length, SHORTEST_VIEW), whole.length);
  start = Math.min(Math.max(start, whole.start), whole.start + whole.length - length);
  view = { start, length };
  tip.hidden = true;
  draw();
}

/** `fixed` is the part of the way across the view that stays where it is. */
function zoom(factor, fixed = 0.5) {
  const length = Math.max(view.length / factor, SHORTEST_VIEW);
  show({ start: view.start + (view.length - length) * fixed, length });
}
const pan = (part) => show({ ...view, start: view.start + view.length * part });

function eventAt(lane, { offsetX, offsetY }) {
  const pixel = view.length / lane.canvas.clientWidth, time = view.start + offsetX * pixel;
  const depth = Math.floor((offsetY - MARGIN) / LEVEL);
  let found = null, nearest = 5 * pixel;
  for (const event of lane.events) {
    const distance = Math.max(event.start - time, time - event.end, 0);
    if (event.depth === depth && distance < nearest) [found, nearest] = [event, distance];
  }
  return found;
}

function describe(event, pointer) {
  tip.hidden = !event;
  if (!event) return;
  const { row, bytes } = event, length = event.end - event.start;
  const facts = event.instant ? [] : [duration(length)];
  if (bytes) facts.push(size(bytes));
  if (bytes && length) facts.push(`${size(bytes / length * 1e9)}/s`);
  const details = Object.entries(event.details).map((pair) => pair.join(" "));
  tip.replaceChildren();
  add(tip, "b", row.title);
  add(tip, "span", [...facts, ...details].join(" · "));
  add(tip, "span", row.method, "fs-dim");
  add(tip, "span", row.place, "fs-dim");
  add(tip, "code", row.source);
  tip.style.left = "0";
  const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
  const below = pointer.clientY + 18, fits = below + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(pointer.clientX + 12, room))}px`;
  tip.style.top = `${fits ? below : pointer.clientY - tip.offsetHeight - 10}px`;
}

/** Dims all but the spans of `row`, and fits them in the view. A second click undoes it. */
function choose(row) {
  chosen = chosen === row ? null : row;
  for (const line of lines) line.classList.toggle("chosen", rows[line.dataset.row] === chosen);
  const own = lanes.flatMap((lane) => lane.events.filter((event) => event.row === chosen));
  const start = own.reduce((least, event) => Math.min(least, event.start), Infinity);
  const end = own.reduce((most, event) => Math.max(most, event.end), 0);
  show(own.length ? around(start, end, 0.05) : whole);
  board.scrollIntoView({ block: "nearest" });
}

const ruler = addLane("", "", 28, "lane ruler");
for (const lane of lanes) {
  const canvas = addLane(lane.device, lane.name, lane.levels * LEVEL + 2 * MARGIN - 2, "lane");
  let held = null;
  lane.canvas = canvas;
  canvas.onpointerdown = (pointer) => {
    held = pointer.clientX;
    canvas.setPointerCapture(pointer.pointerId);
  };
  canvas.onlostpointercapture = () => { held = null; };
  canvas.onpointerleave = () => { tip.hidden = true; };
  canvas.onpointermove = (pointer) => {
    if (held === null) return describe(eventAt(lane, pointer), pointer);
    pan((held - pointer.clientX) / canvas.clientWidth);
    held = pointer.clientX;
  };
  canvas.ondblclick = (pointer) => {
    const event = eventAt(lane, pointer);
    show(event ? around(event.start, event.end, 0.05) : whole);
  };
  canvas.onwheel = (wheel) => {
    wheel.preventDefault();
    if (Math.abs(wheel.deltaX) > Math.abs(wheel.deltaY)) pan(wheel.deltaX / canvas.clientWidth);
    else zoom(2 ** (-wheel.deltaY / 200), wheel.offsetX / canvas.clientWidth);
  };
}

const lines = document.querySelectorAll("tr[data-row]");
for (const line of lines) {
  const row = rows[line.dataset.row];
  line.style.setProperty("--colour", row.colour);
  line.tabIndex = 0;
  line.onclick = () => choose(row);
  line.onkeydown = ({ key }) => { if (key === "Enter") choose(row); };
}

const KEYS = {
  "+": () => zoom(2), "=": () => zoom(2), "-": () => zoom(0.5), "0": () => show(whole),
  ArrowLeft: () => pan(-0.2), ArrowRight: () => pan(0.2),
};
board.onkeydown = ({ key, ctrlKey, metaKey }) => { if (!ctrlKey && !metaKey) KEYS[key]?.(); };
for (const [id, key] of [["in", "+"], ["out", "-"], ["all", "0"]]) {
  document.getElementById(id).onclick = KEYS[key];
}
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").onchange = draw;
draw();
