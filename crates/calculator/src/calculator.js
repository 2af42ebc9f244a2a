// Keeps the form, the address and the result in step. The server does all the arithmetic, and draws the result.

const TYPING_PAUSE_MS = 120;
// Each id that is sent is a request to the hub.
const HUB_ID_PAUSE_MS = 600;
// Chat programs and browsers cut longer links.
const MAX_CONFIG_IN_ADDRESS = 64_000;
// The field that stands for each value of a choice. It is in the address even when empty, to keep that choice.
const CHOICES = { config: "source", params: "source", model: "source", gpu: "device", memory: "device" };

const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const form = document.querySelector("form");
const { mode, source } = form.elements;
const configName = form.querySelector("[name=config]");
const result = byId("result");
const tabs = all("[role=tab]");

const key = takeKey();

let configText = "";
let timer;
let pending;

/** Moves the key from the address, which users share, to the tab's storage, where a reload finds it. */
function takeKey() {
  const [, root, given] = location.pathname.match(/^(.*\/)key\/([^/]*)\/$/) ?? [];
  if (root) history.replaceState(null, "", location.origin + root + location.search + location.hash);
  try {
    if (given) sessionStorage.setItem("key", given);
    return sessionStorage.getItem("key");
  } catch {
    // The browser blocks storage, so the key lasts until a reload.
    return given;
  }
}

/** The fields that count now, by the names of their flags. */
function readFields() {
  const fields = { mode: mode.value };
  for (const input of all(".field:not([hidden]) [name]")) {
    const value = input.value.trim();
    if (input.type === "checkbox") {
      if (input.checked) fields[input.name] = "";
    } else if (input.name in CHOICES || (value && value !== input.dataset.default)) {
      fields[input.name] = value;
    }
  }
  return fields;
}

function setField(name, value) {
  let input = all(".field [name]").findLast((each) => each.name === name);
  if (name === "mode") {
    mode.value = value.toLowerCase();
  } else if (name === "model" && [...byId("preset").options].some((option) => option.value === value)) {
    input = byId("preset");
    source.value = "preset";
  } else if (input && name in CHOICES) {
    form.elements[CHOICES[name]].value = name === "model" ? "hub" : name;
  }
  if (!input) return;
  if (input.type === "checkbox") {
    input.checked = !["0", "false", "no", "off"].includes(value.toLowerCase());
    return;
  }
  // A link may use any spelling that the flag takes, such as gpu=h100. The server judges it.
  if (input.options && ![...input.options].some((option) => option.value === value)) input.add(new Option(value, value));
  input.value = value;
  reveal(input);
}

function reveal(element) {
  element.closest("details")?.setAttribute("open", "");
}

function showWhatApplies() {
  for (const element of all("[data-when]")) {
    const [choice, values] = element.dataset.when.split("=");
    element.hidden = !values.split("|").includes(form.elements[choice].value);
  }
  for (const tab of tabs) {
    const selected = tab.dataset.modes.split("|").includes(mode.value);
    tab.setAttribute("aria-selected", selected);
    tab.tabIndex = selected ? 0 : -1;
    if (selected) byId("panel").setAttribute("aria-labelledby", tab.id);
  }
  const tooLarge = configText.length > MAX_CONFIG_IN_ADDRESS ? " (too large to be kept in the link)" : "";
  byId("config-name").value = configName.value ? `Using ${configName.value}${tooLarge}` : "Or drop one on the page.";
}

function readAddress() {
  form.reset();
  configName.value = "";
  for (const [name, value] of new URLSearchParams(location.search || form.dataset.firstQuery)) setField(name, value);
  configText = new URLSearchParams(location.hash.slice(1)).get("config") ?? "";
  if (!configText) configName.value = "";
  update();
}

/** A config's text goes after the `#`, which is not sent when the page is loaded. */
function address(fields) {
  const keepsConfig = fields.config && configText.length <= MAX_CONFIG_IN_ADDRESS;
  return `?${new URLSearchParams(fields)}${keepsConfig ? `#${new URLSearchParams({ config: configText })}` : ""}`;
}

/** Asks again once the typing pauses. Only the latest question's answer is shown. */
function update(pause = 0) {
  showWhatApplies();
  clearTimeout(timer);
  pending?.abort();
  result.setAttribute("aria-busy", true);
  const { signal } = (pending = new AbortController());
  timer = setTimeout(async () => {
    const fields = readFields();
    history.replaceState(null, "", address(fields));
    const reply = await ask(fields, signal);
    if (!signal.aborted) show(reply);
  }, pause);
}

async function ask(fields, signal) {
  const body = JSON.stringify({ fields, config: fields.config ? configText : "" });
  try {
    const headers = { "Content-Type": "application/json" };
    const response = await fetch(key ? `key/${key}/estimate` : "estimate", { method: "POST", headers, body, signal });
    if (response.ok) return await response.json();
    return { errors: { [response.status === 413 && fields.config ? "config" : ""]: await response.text() } };
  } catch {
    return { errors: { "": "The server does not answer. Start batchfit serve again." } };
  }
}

function show({ html, errors = {} }) {
  const problems = showErrors(errors);
  byId("problem").textContent = problems.join(" ");
  byId("problem").hidden = !problems.length;
  result.inert = problems.length > 0;
  if (html) replaceResult(html);
  const most = result.querySelector("[data-key=max_batch]")?.textContent;
  byId("status").textContent = problems[0] ?? `${byId("verdict").textContent}${most ? ` · largest batch ${most}` : ""}`;
  result.setAttribute("aria-busy", false);
}

/** Puts each message beside its field. Returns what to say in place of a result. */
function showErrors(errors) {
  const unplaced = new Map(Object.entries(errors));
  const labels = [];
  for (const field of all(".field")) {
    const message = field.hidden ? undefined : unplaced.get(field.dataset.field);
    const input = field.querySelector("input, select");
    field.querySelector(".error").textContent = message ?? "";
    if (input) input.ariaInvalid = message ? "true" : null;
    if (!message) continue;
    unplaced.delete(field.dataset.field);
    labels.push(field.querySelector("label")?.textContent ?? "Kind of run");
    reveal(field);
  }
  return [...(labels.length ? [`No result yet. Check: ${labels.join(", ")}.`] : []), ...unplaced.values()];
}

/** What was unfolded stays so, and the keyboard keeps its place. */
function replaceResult(html) {
  const unfolded = all("details[open]", result).map((details) => details.id);
  const focused = result.contains(document.activeElement) && document.activeElement;
  // The server has escaped every name and message in it.
  result.innerHTML = html;
  for (const id of unfolded) byId(id)?.setAttribute("open", "");
  if (!focused) return;
  const same = all("[data-flags]", result).find((button) => button.dataset.flags === focused.dataset.flags);
  (same ?? result).focus({ preventScroll: true });
}

/** Sets the fields that flags such as `--batch 4 --checkpointing` name, as a step that Back undoes. */
function applyFlags(flags) {
  history.pushState(null, "", location.href);
  for (const [, name, value] of flags.matchAll(/--(\S+)(?: (?!--)(\S+))?/g)) setField(name, value ?? "");
  update();
}

async function useConfig(file) {
  if (!file) return;
  // One byte past the limit is enough for the server to refuse a file of weights. FileReader also reads UTF-16.
  const reader = new FileReader();
  reader.readAsText(file.slice(0, Number(form.dataset.maxBytes) + 1));
  await new Promise((resolve) => reader.addEventListener("loadend", resolve));
  configText = reader.result ?? "";
  // Lets the same file be chosen again after an edit.
  byId("config").value = "";
  setField("config", file.name);
  update();
}

async function copyCommand(button) {
  getSelection().selectAllChildren(byId("command"));
  const copied = navigator.clipboard.writeText(byId("command").textContent);
  button.textContent = await copied.then(() => "Copied", () => "Selected");
}

function selectTab(tab) {
  const modes = tab.dataset.modes.split("|");
  if (!modes.includes(mode.value)) mode.value = modes[0];
  tab.focus();
  update();
}

tabs.forEach((tab, index) => {
  tab.addEventListener("click", () => selectTab(tab));
  tab.addEventListener("keydown", (event) => {
    const next = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
    if (next === undefined || event.altKey) return;
    event.preventDefault();
    selectTab(tabs.at(next % tabs.length));
  });
});
form.addEventListener("input", ({ target }) => {
  if (target.type === "file") useConfig(target.files[0]);
  else if (target.type === "text") update(target.name === "model" ? HUB_ID_PAUSE_MS : TYPING_PAUSE_MS);
  else update();
});
form.addEventListener("submit", (event) => event.preventDefault());
result.addEventListener("click", ({ target }) => {
  if (target.dataset.flags) applyFlags(target.dataset.flags);
  if ("copy" in target.dataset) copyCommand(target);
});
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") useConfig(event.dataTransfer.files[0]);
  });
}
addEventListener("popstate", readAddress);
readAddress();
