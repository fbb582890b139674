"use strict";
// Whatever comes from a wheel reaches the page as a text node, and the command as a quoted word.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const AXES = {
  project: "Package", platform: "Platform", python: "Python", torch: "torch", accelerator: "Compute", abi: "C++ ABI",
};
const FIRST_SHOWN = 5;
const ALL = "all packages";
const chosen = { installer: "pip" };

// A wheel can be chosen once for each index that lists it. A torch's own index is preferred.
function listings(wheel) {
  const project = hasSeveralProjects ? [wheel.project[0], ALL] : wheel.project;
  const href = wheel.href ?? `${wheel.variant}/${wheel.project[0]}/${encodeURIComponent(wheel.file)}`;
  const needsTorch = wheel.torch[0] !== "none";
  const pinsTorch = needsTorch && (wheel.torch.length > 1 || wheel.alsoIn.length > 0);
  const own = { ...wheel, project, href, pinsTorch };
  const others = data.variants.filter((variant) => wheel.alsoIn.includes(variant.name));
  const shared = others.map(({ name, torch, abi }) => ({ ...own, variant: name, torch: [torch], abi: [abi] }));
  own.torch = wheel.torch.filter((torch) => !others.some((other) => other.torch === torch && other.abi === wheel.abi[0]));
  return own.torch.length ? [...shared, own] : shared;
}
const hasSeveralProjects = data.wheels.some((wheel) => wheel.project[0] !== data.wheels[0].project[0]);
data.wheels = data.wheels.flatMap(listings);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const quoted = (word) => (/^[\w%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const valuesOf = (wheels, axis) =>
  [...new Set(wheels.flatMap((wheel) => wheel[axis]))].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
const isRelease = (wheel) => !wheel.nightly && !/^[^+]*(a|b|rc)\d/.test(wheel.version);

// The wheels come newest first.
function best(wheels) {
  const usable = wheels.filter((wheel) => wheel.yanked === null);
  return usable.find(isRelease) ?? usable[0];
}

// Keeps the choice just made, and as many of the others as some wheel has along with it.
function settle(first) {
  let wheels = data.wheels;
  for (const axis of new Set([first, ...Object.keys(AXES)].filter((name) => name in AXES))) {
    if (!wheels.some((wheel) => wheel[axis].includes(chosen[axis]))) {
      chosen[axis] = (best(wheels) ?? wheels[0])[axis].at(-1);
    }
    wheels = wheels.filter((wheel) => wheel[axis].includes(chosen[axis]));
  }
  return wheels;
}

function row(axis, title, values, exists) {
  const options = values.map((value) => {
    const input = make("input", { type: "radio", name: axis, value, checked: value === chosen[axis] });
    const marks = exists(value) ? {} : { className: "elsewhere", title: "Choosing this changes another choice" };
    return make("label", marks, input, make("span", {}, value));
  });
  const group = make("div", { className: "options", role: "radiogroup", ariaLabel: title }, ...options);
  return make("div", { className: "row" }, make("span", { className: "axis" }, title), group);
}

function showChoices() {
  const ofProject = data.wheels.filter((wheel) => wheel.project.includes(chosen.project));
  const rows = Object.entries(AXES).flatMap(([axis, title]) => {
    const values = valuesOf(axis === "project" ? data.wheels : ofProject, axis);
    if (values.length === 1 && (["project", "abi"].includes(axis) || values[0] === "none")) return [];
    const others = Object.keys(AXES).filter((other) => other !== axis);
    const near = ofProject.filter((wheel) => others.every((other) => wheel[other].includes(chosen[other])));
    return [row(axis, title, values, (value) => axis === "project" || near.some((w) => w[axis].includes(value)))];
  });
  byId("choices").replaceChildren(...rows, row("installer", "Installer", ["pip", "uv"], () => true));
}

// Returns the wheel to install of each project.
function bestOfEach(wheels) {
  const names = [...new Set(wheels.map((wheel) => wheel.project[0]))].sort();
  return names.map((name) => best(wheels.filter((wheel) => wheel.project[0] === name))).filter(Boolean);
}

function showCommand(wheels) {
  byId("copy").hidden = !wheels.length;
  byId("copy").textContent = "Copy";
  byId("hint").textContent = "";
  if (!wheels.length) {
    byId("command").textContent = "Every wheel for this choice has been yanked.";
    return;
  }
  const base = data.base ? data.base.replace(/\/*$/, "/") : new URL(".", location.href).href;
  const isUv = chosen.installer === "uv";
  // With its label, the version cannot be taken for one of the same name on another index.
  const words = ["pip", "install", ...wheels.map((wheel) => `${wheel.project[0]}==${wheel.version}`)];
  if (wheels.some((wheel) => wheel.pinsTorch) && chosen.torch !== "nightly") words.push(`torch==${chosen.torch}.*`);
  for (const variant of new Set(wheels.map((wheel) => wheel.variant))) {
    words.push(isUv ? "--index" : "--extra-index-url", `${base}${variant}/`);
  }
  const backend = wheels.find((wheel) => wheel.backend)?.backend;
  const uvFindsTorch = isUv && backend && !/nightly|dev/.test(chosen.torch) && chosen.abi === "as torch";
  if (uvFindsTorch) words.push(`--torch-backend=${backend}`);
  const spans = [...(isUv ? ["uv"] : []), ...words].map((word) => make("span", {}, quoted(word)));
  byId("command").replaceChildren(...spans.flatMap((span) => [" ", span]).slice(1));
  if (backend && !uvFindsTorch) {
    byId("hint").textContent = `First install the ${backend} build of torch ${chosen.torch}.`;
  }
}

function card(wheel) {
  const size = wheel.size < 2 ** 20 ? `${Math.ceil(wheel.size / 1024)} KiB` : `${(wheel.size / 2 ** 20).toFixed(1)} MiB`;
  const chips = (jit) => data.gpus[wheel.gpus].filter((gpu) => gpu.jit === jit).map((gpu) =>
    make("li", { className: jit ? "jit" : "", title: gpu.names.join(", ") },
      make("b", {}, gpu.arch), ` ${gpu.names.slice(0, 2).join(", ")}`));
  const fact = (title, className, ...content) => [make("dt", {}, title), make("dd", { className }, ...content)];
  const list = (title, items) => (items.length ? fact(title, "", make("ul", { className: "chips" }, ...items)) : []);
  const where = wheel.testedOn.length ? `on ${wheel.testedOn.join(", ")}` : "without a GPU";
  return make("article", { className: "card" },
    make("div", { className: "heading" },
      make("a", { className: "file", href: wheel.href }, wheel.file), make("span", { className: "quiet" }, size)),
    make("dl", {},
      ...(wheel.yanked === null ? [] : fact("Yanked", "warn", wheel.yanked || "No reason was given")),
      ...list("Runs on", chips(false)),
      ...list("Through PTX", chips(true)),
      ...(wheel.suites.length
        ? fact("Tests", "good", `Passed ${wheel.suites.join(", ")} ${where}`)
        : fact("Tests", "warn", "Untested"))));
}

function show(first, limit = FIRST_SHOWN) {
  const wheels = settle(first);
  showChoices();
  showCommand(bestOfEach(wheels));
  byId("count").textContent = `${wheels.length} ${wheels.length === 1 ? "wheel" : "wheels"} for this choice`;
  byId("wheels").replaceChildren(...wheels.slice(0, limit).map(card));
  byId("more").hidden = wheels.length <= limit;
  byId("more").textContent = `Show ${wheels.length - limit} more`;
}

byId("choices").addEventListener("change", ({ target }) => {
  chosen[target.name] = target.value;
  show(target.name);
  document.querySelector(`input[name=${target.name}]:checked`).focus();
});
byId("more").addEventListener("click", () => show(null, Infinity));
byId("copy").addEventListener("click", async () => {
  try {
    await navigator.clipboard.writeText(byId("command").textContent);
    byId("copy").textContent = "Copied";
  } catch {  // a page without HTTPS has no clipboard object
    getSelection().selectAllChildren(byId("command"));
    byId("copy").textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  }
});
if (data.wheels.length) {
  byId("chooser").hidden = false;
  show(null);
}
