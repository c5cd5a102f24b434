// Adds small conveniences. Pages work without it.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const MINUTE_STYLE = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

function localTime(date, style) {
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const second = style === "second" ? "2-digit" : undefined;
  return date.toLocaleString(undefined, { ...MINUTE_STYLE, year, second });
}

function localise(root) {
  for (const label of all("[data-zone]", root)) {
    label.textContent = label.closest("form").elements.zone.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
  }
  for (const time of all("time", root)) {
    time.title = time.textContent;
    time.textContent = localTime(new Date(time.dateTime), time.dataset.style);
  }
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  const text = source?.textContent ?? location.href;
  // Browsers offer the clipboard only on HTTPS and localhost.
  if (!navigator.clipboard) return source ? getSelection().selectAllChildren(source) : prompt("Link", text);
  await navigator.clipboard.writeText(text);
  button.dataset.label ??= button.textContent;
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
}

function switchTheme() {
  const root = document.documentElement;
  const dark = matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = root.dataset.theme === (dark ? "light" : "dark") ? "" : dark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
  dispatchEvent(new Event("themechange"));
}

function toggleAll(button) {
  const boxes = all("input", button.closest("fieldset"));
  const wanted = !boxes.every((box) => box.checked);
  for (const box of boxes) box.checked = wanted;
}

async function suggestMonitors(input) {
  const search = input.value;
  const { monitors } = await (await fetch(`/api/monitors?${new URLSearchParams({ search })}`)).json();
  // A job can be silenced, but not checked.
  const offered = monitors?.filter((m) => m.kind !== "heartbeat" || input.form.id !== "check");
  if (offered && input.value === search) input.list.replaceChildren(...offered.map((m) => new Option(m.name, m.id)));
}

function describeBar(bar) {
  const { start, step } = bar.parentElement.dataset;
  const from = Number(start) + Number(step) * [...bar.parentElement.children].indexOf(bar);
  bar.title = `From ${localTime(new Date(from))}: ${bar.dataset.words}`;
}

// The second half of a double click may land on the next page, where another row's button has moved up.
function confirmClick(button, event) {
  if (event.detail > 1 || (button.dataset.confirm && !confirm(button.dataset.confirm))) event.preventDefault();
}

function closeMenus(shouldClose) {
  for (const menu of all(".menu[open]").filter(shouldClose)) menu.open = false;
}

function on(type, selector, act) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) act(target, event);
  });
}

on("click", "[data-copy]", copy);
on("click", "[data-theme-switch]", switchTheme);
on("click", "[data-toggle-all]", toggleAll);
on("click", "form[method=post] button:not([type=button]), [data-confirm]", confirmClick);
on("click", "html", (_, event) => closeMenus((menu) => !menu.contains(event.target)));
on("focusin", "html", (_, event) => closeMenus((menu) => !menu.contains(event.target)));
on("keydown", ".menu[open]", (menu, event) => {
  if (event.key !== "Escape") return;
  menu.open = false;
  menu.querySelector("summary").focus();
});
on("input", "input[list]:not([name=tag])", suggestMonitors);
on("pointerover", "[data-words]", describeBar);
on("keydown", "body", (_, event) => {
  const search = document.querySelector("[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, select, textarea")) {
    event.preventDefault();
    search.focus();
  }
});

localise(document);
