// Draws the steps on a canvas, since a large build has too many of them for one element each.
"use strict";

const AXIS_HEIGHT = 22;
const MAX_ZOOM = 1024;
const TICK_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600];

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const canvas = byId("steps");
const scroller = byId("scroller");
const lanes = packIntoLanes(data.steps.map(readStep));
const laneHeight = Math.max(2, Math.min(22, Math.floor(360 / lanes.length)));
let zoom = 1;
let isDrawPending = false;

function readStep([cell, source, name, start, seconds, cpuSeconds, mebibytes, succeeded]) {
  const names = data.names;
  return {
    cell: names[cell], source: names[source], name: names[name],
    kind: succeeded ? data.kinds[names[name]] : "stopped",
    start, end: start + seconds, cpuSeconds, mebibytes, succeeded, isDimmed: false,
  };
}

// Each step takes the first lane that is free, so the lanes show how many cores were in use.
function packIntoLanes(steps) {
  const rounding = 0.002;
  const lanes = [];
  for (const step of steps) {
    const free = lanes.find((lane) => lane.at(-1).end <= step.start + rounding);
    if (free) free.push(step);
    else lanes.push([step]);
  }
  return lanes;
}

function formatTime(seconds) {
  if (seconds < 60) return `${Number(seconds.toFixed(2))}s`;
  const whole = Math.round(seconds);
  const parts = [[Math.floor(whole / 3600), "h"], [Math.floor(whole / 60) % 60, "m"], [whole % 60, "s"]];
  return parts.filter(([number]) => number).map((part) => part.join("")).join(" ");
}

function pixelsPerSecond() {
  return scroller.clientWidth * zoom / (data.seconds || 1);
}

function draw() {
  isDrawPending = false;
  const width = scroller.clientWidth;
  const height = AXIS_HEIGHT + lanes.length * laneHeight + 4;
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";

  const style = getComputedStyle(document.documentElement);
  const colours = {};
  for (const name of ["line", "quiet", "card", "stopped", ...Object.values(data.kinds)]) {
    colours[name] = style.getPropertyValue(`--${name}`);
  }
  drawAxis(context, colours, width, height);
  lanes.forEach((lane, number) => drawLane(context, colours, width, lane, number));
}

function drawAxis(context, colours, width, height) {
  const scale = pixelsPerSecond();
  const spacing = TICK_SECONDS.find((seconds) => seconds * scale >= 75) ?? TICK_SECONDS.at(-1);
  for (let tick = Math.floor(scroller.scrollLeft / scale / spacing); ; tick++) {
    const x = Math.round(tick * spacing * scale - scroller.scrollLeft);
    if (x >= width) break;
    context.fillStyle = colours.line;
    context.fillRect(x, 0, 1, height);
    context.fillStyle = colours.quiet;
    const label = formatTime(tick * spacing);
    if (x + 4 + context.measureText(label).width <= width) context.fillText(label, x + 4, 9);
  }
}

function drawLane(context, colours, width, lane, number) {
  const scale = pixelsPerSecond();
  const offset = scroller.scrollLeft;
  const top = AXIS_HEIGHT + number * laneHeight;
  for (const step of lane) {
    const left = Math.max(step.start * scale - offset, 0);
    const right = Math.min(step.end * scale - offset, width);
    if (right < left) continue;
    const length = right - left;
    context.globalAlpha = step.isDimmed ? 0.12 : 1;
    context.fillStyle = colours[step.kind];
    // A highlighted step stays visible however short it is.
    const least = byId("filter").value && !step.isDimmed ? 2 : 0.2;
    context.fillRect(left, top, Math.max(length > 4 ? length - 1 : length, least), laneHeight - 1);
    if (laneHeight >= 14 && length > 40) {
      const label = step.source.split("/").at(-1);
      if (context.measureText(label).width < length - 8) {
        context.fillStyle = "#0b0e14";
        context.fillText(label, left + 4, top + laneHeight / 2);
      }
    }
  }
}

function drawSoon() {
  if (!isDrawPending) requestAnimationFrame(draw);
  isDrawPending = true;
}

function setZoom(wanted) {
  const half = scroller.clientWidth / 2;
  const middle = (scroller.scrollLeft + half) / zoom;
  zoom = wanted;
  byId("timeline").style.width = `${zoom * 100}%`;
  scroller.scrollLeft = middle * zoom - half;
  byId("zoom-out").disabled = zoom <= 1;
  byId("zoom-in").disabled = zoom >= MAX_ZOOM;
  drawSoon();
}

function highlight() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  for (const step of lanes.flat()) {
    const text = `${step.cell} ${step.source} ${step.name}`.toLowerCase();
    step.isDimmed = !words.every((word) => text.includes(word));
  }
  drawSoon();
}

function stepAt(x, y) {
  const lane = lanes[Math.floor((y - AXIS_HEIGHT) / laneHeight)] ?? [];
  const time = (x + scroller.scrollLeft) / pixelsPerSecond();
  const reach = 2 / pixelsPerSecond();
  const near = lane.filter((step) => !step.isDimmed && step.start - reach <= time && time <= step.end + reach);
  return near.find((step) => step.start <= time && time <= step.end) ?? near[0];
}

function describe(step) {
  const facts = [`${formatTime(step.end - step.start)} from ${formatTime(step.start)}`];
  if (step.cpuSeconds) facts.push(`${formatTime(step.cpuSeconds)} of CPU`);
  facts.push(`${step.mebibytes} MiB`);
  if (!step.succeeded) facts.push("failed or stopped");
  if (step.cell) facts.push(step.cell);
  return `${step.source}: ${step.name}, ${facts.join(", ")}`;
}

function showDetail(event) {
  let text = event.target.title;
  if (event.target === canvas) {
    const step = stepAt(event.offsetX, event.offsetY);
    text = step && describe(step);
  }
  if (text) byId("detail").textContent = text;
}

byId("zoom-in").addEventListener("click", () => setZoom(zoom * 2));
byId("zoom-out").addEventListener("click", () => setZoom(zoom / 2));
byId("filter").addEventListener("input", highlight);
scroller.addEventListener("pointermove", showDetail);
scroller.addEventListener("pointerdown", showDetail);
scroller.addEventListener("scroll", drawSoon);
addEventListener("resize", drawSoon);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawSoon);
setZoom(1);
