// What the pages add to plain forms: shortcuts, choosing rows, drafts that outlive a page, and polite polling.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// Shortcuts. An element names its own key in data-key.

const shortcutsSwitch = document.getElementById("shortcuts");
if (shortcutsSwitch) {
  shortcutsSwitch.checked = !localStorage.getItem("no-shortcuts");
  shortcutsSwitch.addEventListener("change", () => {
    localStorage.setItem("no-shortcuts", shortcutsSwitch.checked ? "" : "yes");
  });
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("textarea, select, input:not([type=checkbox])");
  if (event.key === "Escape") {
    if (isTyping) event.target.blur();
    closeMenus();
    return;
  }
  if (event.key === "Enter" && event.target.type === "checkbox") {
    event.preventDefault();
    event.target.closest("tr, li")?.querySelector("[data-row]")?.click();
    return;
  }
  const isChord = event.ctrlKey || event.metaKey || event.altKey;
  if (isTyping || isChord || !shortcutsSwitch?.checked || document.querySelector("dialog[open]")) return;
  if (obey(event)) event.preventDefault();
});

function obey(event) {
  if (event.key === "j" || event.key === "k") return moveBy(event.key === "j" ? 1 : -1);
  if (event.repeat) return false; // a key that is held down must not judge one case after another
  if (event.key === "x") {
    event.target.closest("tr, li")?.querySelector("[type=checkbox]")?.click();
    return true;
  }
  const target = all("[data-key]").find((element) => element.dataset.key === event.key);
  if (!target || target.closest("form[hidden]")) return false;
  if (target.matches("input, textarea")) target.focus();
  else target.click();
  return true;
}

function moveBy(step) {
  const links = [...all(".to-judge [data-row]"), ...all("[data-row]:not(.to-judge *)")]; // a case's own first
  const at = links.findIndex((link) => link.closest("tr, li").contains(document.activeElement));
  links[Math.max(at + step, 0)]?.focus();
  return true;
}

// Menus, dialogs and filters.

function closeMenus(except) {
  for (const menu of all("details.menu[open]")) menu.open = menu === except;
}

document.addEventListener("click", (event) => {
  closeMenus(event.target.closest("details.menu"));
  const opener = event.target.closest("[data-opens]");
  if (opener) document.getElementById(opener.dataset.opens).showModal();
});

for (const form of all("[data-submits-on-change]")) form.addEventListener("change", () => form.requestSubmit());

// On a narrow screen a table has no heading, so each cell shows the name of its column.

htmx.onLoad((part) => {
  for (const cell of all("tbody td", part).filter((cell) => cell.textContent.trim())) {
    const name = cell.closest("table").tHead?.rows[0].cells[cell.cellIndex]?.textContent;
    if (name) cell.dataset.column = name;
  }
});

// Choosing the rows that a verdict is for.

const verdictForm = document.getElementById("verdict");
const checkboxes = () => [...(verdictForm?.elements ?? [])].filter((field) => field.type === "checkbox");
const chosen = () => new Set(checkboxes().filter((box) => box.checked).map((box) => box.value));

function showChoice() {
  for (const counter of all("[data-chosen]")) counter.textContent = chosen().size;
  if (verdictForm?.hasAttribute("data-needs-choice")) verdictForm.hidden = !chosen().size;
}

document.addEventListener("change", ({ target }) => {
  // One payment may be listed under several of its entities.
  const isLinked = (box) => target.hasAttribute("data-chooses-all") || box.value === target.value;
  if (target.type === "checkbox") for (const box of checkboxes().filter(isLinked)) box.checked = target.checked;
  showChoice();
});
window.addEventListener("pageshow", showChoice);

// Drafts. What is typed or ticked stays in this tab until the server says that its form has been saved, so
// neither a lapsed session, a refusal nor a look at another page loses it.

const isKept = (field) => field.name && !["hidden", "password", "submit", "button"].includes(field.type);
const nameOf = (field) => (field.type === "checkbox" ? `${field.name} ${field.value}` : field.name);

for (const key of Object.keys(sessionStorage).filter((key) => key.startsWith("draft "))) {
  const { saved } = document.body.dataset;
  if (saved && JSON.parse(sessionStorage.getItem(key)).sentAs === saved) sessionStorage.removeItem(key);
}

for (const form of all("form[data-draft]")) {
  const key = `draft ${document.body.dataset.person} ${form.getAttribute("action")} ${form.dataset.draft}`;
  const fields = () => [...form.elements].filter(isKept);
  const stored = () => JSON.parse(sessionStorage.getItem(key))?.values ?? {};
  const keep = (sentAs) => {
    const entries = fields().map((field) => [nameOf(field), field.type === "checkbox" ? field.checked : field.value]);
    sessionStorage.setItem(key, JSON.stringify({ sentAs, values: { ...stored(), ...Object.fromEntries(entries) } }));
  };
  if (form.hasAttribute("data-is-newer")) {
    keep();
    history.replaceState(null, "", form.action); // so that a reload does not post the older text again
  }
  const values = stored();
  for (const field of fields().filter((field) => nameOf(field) in values)) {
    field[field.type === "checkbox" ? "checked" : "value"] = values[nameOf(field)];
  }
  const menu = form.closest("details");
  if (menu && Object.keys(values).length && document.querySelector("#notice.error")) menu.open = true;
  for (const name of ["input", "change"]) {
    document.addEventListener(name, ({ target }) => (target.form === form || target.hasAttribute("data-chooses-all")) && keep());
  }
  form.addEventListener("submit", () => keep(form.elements.once.value));
  form.querySelector("[data-discards]")?.addEventListener("click", ({ target }) => {
    sessionStorage.removeItem(key);
    location.assign(target.dataset.discards);
  });
}
showChoice();

for (const result of all("[data-outdated-by]")) {
  document.getElementById(result.dataset.outdatedBy).addEventListener("input", () => {
    htmx.trigger(document.getElementById(result.dataset.askedBy), "htmx:abort");
    result.replaceChildren();
  });
}
document.querySelector("[data-forgets-drafts]")?.addEventListener("submit", () => sessionStorage.clear());

// A form is sent once. The server sees to that too, but only within one process.

const MOMENT_OF_A_DOUBLE_CLICK = 2000;
const sentAt = new WeakMap();

document.addEventListener("submit", (event) => {
  if (event.defaultPrevented || event.target.method !== "post") return;
  if (Date.now() - (sentAt.get(event.target) ?? 0) < MOMENT_OF_A_DOUBLE_CLICK) event.preventDefault();
  else sentAt.set(event.target, Date.now());
});

// Polling. It waits while nobody is looking, never moves a row that someone is at, and says when the console
// does not answer or the session has lapsed.

const offline = document.getElementById("offline");
const isInUse = (part) =>
  part.id === "cases" && (chosen().size || part.querySelector("tbody:hover, tbody:focus-within"));

document.addEventListener("htmx:beforeRequest", (event) => {
  if (event.detail.elt.hasAttribute("data-polls") && document.hidden) event.preventDefault();
});
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  const hasLapsed = detail.xhr.status === 401;
  const isPoll = detail.target.hasAttribute("data-polls");
  document.getElementById("lapsed").hidden = !hasLapsed;
  offline.hidden = hasLapsed || !isPoll || detail.xhr.status === 200;
  if (hasLapsed || !offline.hidden) detail.shouldSwap = false;
  else if (isPoll && isInUse(detail.target)) {
    detail.swapOverride = "none"; // the totals still change
    document.getElementById("held")?.removeAttribute("hidden");
  }
});
for (const name of ["htmx:sendError", "htmx:timeout"]) document.addEventListener(name, () => (offline.hidden = false));
