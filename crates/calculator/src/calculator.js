// Keeps the form, the address and the result in step. The server does all the arithmetic, and draws the result.

const TYPING_PAUSE_MS = 120;
// Each id that is sent is a request to the hub.
const HUB_ID_PAUSE_MS = 600;
// An answer that takes longer than this is waiting for the hub.
const SLOW_ANSWER_MS = 700;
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

/** The fields that count now, by the names of their flags; or those too that count in another tab. */
function readFields({ ofEveryTab } = {}) {
  const fields = { mode: mode.value };
  for (const input of all(`.field:is(:not([hidden])${ofEveryTab ? ", [data-when^=mode]" : ""}) [name]`)) {
    const value = input.value.trim();
    if (input.type === "checkbox") {
      if (input.checked) fields[input.name] = "";
    } else if (input.name in CHOICES || (value && value !== input.dataset.default)) {
      fields[input.name] = value;
    }
  }
  return fields;
}

/** Returns whether there is such a field. Its name may be a flag's or a keyword's, such as `seq_len`. */
function setField(spelling, value) {
  const name = spelling.toLowerCase().replaceAll("_", "-");
  let input = all(".field [name]").findLast((each) => each.name === name);
  if (name === "mode") {
    mode.value = value.toLowerCase();
  } else if (name === "model" && [...byId("preset").options].some((option) => option.value === value)) {
    input = byId("preset");
    source.value = "preset";
  } else if (input && name in CHOICES) {
    form.elements[CHOICES[name]].value = name === "model" ? "hub" : name;
  }
  if (!input) return name === "mode";
  if (input.type === "checkbox") {
    input.checked = !["0", "false", "no", "off"].includes(value.toLowerCase());
  } else {
    // A link may use any spelling that the flag takes, such as gpu=h100. The server judges it.
    if (input.options && ![...input.options].some((option) => option.value === value)) input.add(new Option(value, value));
    input.value = value;
  }
  reveal(input);
  return true;
}

function clearField(name) {
  const input = form.elements[name.replaceAll("_", "-")];
  if (input?.type === "checkbox") input.checked = false;
  else if (input) input.value = input.dataset.default ?? "";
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
  const unknown = [...new URLSearchParams(location.search)].filter(([name, value]) => !setField(name, value));
  const names = unknown.map(([name]) => name).join(", ");
  say("unknown", names && `This page has no field for these keys of the link, and left them out: ${names}.`);
  configText = new URLSearchParams(location.hash.slice(1)).get("config") ?? history.state?.config ?? "";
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
  say("loading", "");
  result.setAttribute("aria-busy", true);
  const { signal } = (pending = new AbortController());
  timer = setTimeout(async () => {
    const fields = readFields();
    // The history also holds a config that is too large for the address.
    history.replaceState({ config: fields.config && configText }, "", address(readFields({ ofEveryTab: true })));
    const sayLoading = () => signal.aborted || say("loading", `Loading ${fields.model} from the hub…`);
    const slow = source.value === "hub" && setTimeout(sayLoading, SLOW_ANSWER_MS);
    const reply = await ask(fields, signal);
    clearTimeout(slow);
    if (!signal.aborted) show(reply);
  }, pause);
}

async function ask(fields, signal) {
  const body = JSON.stringify({ fields, config: fields.config ? configText : "" });
  try {
    const headers = { "Content-Type": "application/json" };
    const response = await fetch(key ? `key/${key}/estimate` : "estimate", { method: "POST", headers, body, signal });
    if (response.ok) return await response.json();
    if (response.status !== 413) return { errors: { "": "The server refused this page. Open the link that it printed." } };
    const limit = `${form.dataset.maxBytes / 2 ** 20} MiB`;
    return { errors: { [fields.config ? "config" : ""]: `this is over ${limit}; choose a model's config.json` } };
  } catch {
    return { errors: { "": "The server does not answer. Start batchfit serve again." } };
  }
}

function say(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: !text });
}

function show({ html, errors = {}, notes = {} }) {
  const problems = showErrors(errors);
  for (const field of all(".field")) field.querySelector(".note").textContent = notes[field.dataset.field] ?? "";
  say("loading", "");
  say("problem", problems.join(" "));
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
  const same = all("[data-set]", result).find((button) => button.dataset.set === focused.dataset.set);
  (same ?? result).focus({ preventScroll: true });
}

/** Sets the fields of a query such as `batch=4&accumulation=`, and clears the empty ones, as a step that Back undoes. */
function apply(query) {
  history.pushState(history.state, "", location.href);
  for (const [name, value] of new URLSearchParams(query)) (value ? setField : clearField)(name, value);
  // An effective batch stays, and gives the same accumulation by itself.
  if (readFields()["effective-batch"]) clearField("accumulation");
  update();
}

/** A classifier's tables of labels would not fit into a link, and only their length takes memory. */
function withoutLabels(text) {
  const counted = (_, value) => {
    if (!(value?.id2label instanceof Object)) return value;
    const { id2label, label2id, ...rest } = value;
    return { num_labels: Object.keys(id2label).length, ...rest };
  };
  try {
    return JSON.stringify(JSON.parse(text, counted));
  } catch {
    // The server reads more than strict JSON, and says what is wrong with the rest.
    return text;
  }
}

async function useConfig(file) {
  if (!file) return;
  // One byte past the limit is enough for the server to refuse a file of weights. FileReader also reads UTF-16.
  const reader = new FileReader();
  reader.readAsText(file.slice(0, Number(form.dataset.maxBytes) + 1));
  await new Promise((resolve) => reader.addEventListener("loadend", resolve));
  configText = withoutLabels(reader.result ?? "");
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
  say("unknown", "");
  if (target.type === "file") useConfig(target.files[0]);
  else if (target.type === "text") update(target.name === "model" ? HUB_ID_PAUSE_MS : TYPING_PAUSE_MS);
  else update();
});
form.addEventListener("submit", (event) => event.preventDefault());
result.addEventListener("click", ({ target }) => {
  if (target.dataset.set) apply(target.dataset.set);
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
