// Keeps the parts marked `data-live` up to date, and adds small conveniences. Pages work without it.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const MINUTE_STYLE = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

function localTime(date, style) {
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const second = style === "second" ? "2-digit" : undefined;
  return date.toLocaleString(undefined, { ...MINUTE_STYLE, year, second });
}

function localiseTimes(root) {
  for (const time of all("time", root)) {
    time.title = time.textContent;
    time.textContent = localTime(new Date(time.dateTime), time.dataset.style);
  }
}

// Swaps in a part's new content, leaving focus, scrolling and open details as the reader had them.
function update(part, fresh) {
  if (!getSelection().isCollapsed && getSelection().containsNode(part, true)) return false;
  const kept = new Map(all("[data-keep]", part).map((node) => [node.dataset.keep, node]));
  for (const node of all("[data-keep]", fresh)) {
    if (kept.has(node.dataset.keep)) node.replaceWith(kept.get(node.dataset.keep).cloneNode(true));
  }
  for (const details of all("details[id]", fresh)) {
    details.open = document.getElementById(details.id)?.open ?? details.open;
  }
  if (part.innerHTML === fresh.innerHTML) return true;
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  const scrolled = all(".scroll[id]", part).map((node) => [node.id, node.scrollLeft]);
  part.replaceChildren(...fresh.childNodes);
  for (const [id, left] of scrolled) document.getElementById(id)?.scrollTo({ left });
  const isSame = (node) => (focused.id ? node.id === focused.id : node.href && node.href === focused.href);
  if (focused) all("[id], a", part).find(isSame)?.focus({ preventScroll: true });
  return true;
}

function showConnection(connected) {
  for (const badge of all(".live")) {
    const text = connected ? "Live" : "Not updating";
    if (badge.textContent !== text) badge.textContent = text;
    badge.classList.toggle("stale", !connected);
    badge.hidden = false;
  }
}

let finished = Boolean(document.querySelector("[data-final]"));
let lastAsked = 0;

async function refresh() {
  const asked = ++lastAsked;
  try {
    const options = { headers: { "X-Live": "1" }, cache: "no-store", signal: AbortSignal.timeout(10_000) };
    const response = await fetch(location.href, options);
    if (response.redirected || response.status === 404) return location.reload();
    if (!response.ok) return showConnection(false);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (asked !== lastAsked) return;
    localiseTimes(page);
    const updated = all("[data-live]").map((part) => update(part, page.getElementById(part.id)));
    finished = updated.every(Boolean) && Boolean(page.querySelector("[data-final]"));
    document.title = page.title;
    showConnection(true);
  } catch {
    showConnection(false);
  }
}

async function keepLive() {
  const seconds = document.querySelector("[data-every]")?.dataset.every ?? 3;
  showConnection(true);
  document.addEventListener("visibilitychange", () => document.hidden || finished || refresh());
  while (!finished) {
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    if (!document.hidden && !finished) await refresh();
  }
}

function followCheck(url) {
  const events = new EventSource(url);
  events.onmessage = ({ data }) => {
    if (JSON.parse(data).state === "finished") events.close();
    refresh();
  };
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
  const checked = monitors?.filter((m) => m.kind !== "heartbeat");
  if (checked && input.value === search) input.list.replaceChildren(...checked.map((m) => new Option(m.name, m.id)));
}

function describeBar(bar) {
  const { start, step } = bar.parentElement.dataset;
  const from = Number(start) + Number(step) * [...bar.parentElement.children].indexOf(bar);
  bar.title = `From ${localTime(new Date(from))}: ${bar.dataset.words}`;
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
on("click", "[data-confirm]", (button, event) => confirm(button.dataset.confirm) || event.preventDefault());
on("input", "input[list]:not([name=tag])", suggestMonitors);
on("pointerover", "[data-words]", describeBar);
on("keydown", "body", (_, event) => {
  const search = document.querySelector("[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, select, textarea")) {
    event.preventDefault();
    search.focus();
  }
});

for (const label of all("[data-zone]")) {
  label.textContent = label.closest("form").elements.zone.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
}
for (const part of all("[data-events]")) followCheck(part.dataset.events);
localiseTimes(document);
if (document.querySelector(".live, #progress")) keepLive();
