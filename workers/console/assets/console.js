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
  const isChord = event.ctrlKey || event.metaKey || event.altKey;
  if (isTyping || isChord || !shortcutsSwitch?.checked || document.querySelector("dialog[open]")) return;
  if (obey(event)) event.preventDefault();
});

function obey(event) {
  if (event.key === "j" || event.key === "k") return moveBy(event.key === "j" ? 1 : -1);
  if (event.repeat) return false; // a key that is held down must not judge one case after another
  if (event.key === "x") {
    event.target.closest("tr")?.querySelector("[type=checkbox]")?.click();
    return true;
  }
  const target = all("[data-key]").find((element) => element.dataset.key === event.key);
  if (!target || target.closest("form[hidden]")) return false;
  if (target.matches("input, textarea")) target.focus();
  else target.click();
  return true;
}

function moveBy(step) {
  const links = all("[data-row]");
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
showChoice();

// Drafts. What is typed stays in this tab until the server says that it has been saved, so neither a lapsed
// session nor a refusal loses it.

const draftKey = (name) => `draft ${document.body.dataset.person} ${name}`;
sessionStorage.removeItem(draftKey(document.body.dataset.saved));

for (const form of all("form[data-draft]")) {
  const key = draftKey(form.dataset.draft);
  const fields = all("[data-kept]", form);
  const keep = () => sessionStorage.setItem(key, JSON.stringify(fields.map((field) => field.value)));
  if (form.hasAttribute("data-is-newer")) keep();
  JSON.parse(sessionStorage.getItem(key))?.forEach((value, at) => (fields[at].value = value));
  form.addEventListener("input", keep);
  form.querySelector("[data-discards]")?.addEventListener("click", ({ target }) => {
    sessionStorage.removeItem(key);
    location.assign(target.dataset.discards);
  });
}
for (const result of all("[data-outdated-by]")) {
  document.getElementById(result.dataset.outdatedBy).addEventListener("input", () => result.replaceChildren());
}
document.querySelector("[data-forgets-drafts]")?.addEventListener("submit", () => sessionStorage.clear());

// Polling, which waits while rows are chosen or nobody is looking, and says when the console does not answer.

const offline = document.getElementById("offline");
const isPoll = (event) => event.detail.elt.hasAttribute("data-polls");

document.addEventListener("htmx:beforeRequest", (event) => {
  if (isPoll(event) && (document.hidden || chosen().size)) event.preventDefault();
});
document.addEventListener("htmx:beforeSwap", (event) => {
  const isPollOfPage = event.detail.target.hasAttribute("data-polls");
  offline.hidden = !(isPollOfPage && event.detail.xhr.status !== 200);
  if (isPollOfPage && (!offline.hidden || chosen().size)) event.detail.shouldSwap = false;
});
for (const name of ["htmx:sendError", "htmx:timeout"]) document.addEventListener(name, () => (offline.hidden = false));
