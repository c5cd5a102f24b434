// Keeps the parts marked `data-live` up to date, and says "Live" only while they are. Loads after page.js.
"use strict";

const EVERY_MS = 1000 * (document.querySelector("[data-every]")?.dataset.every ?? 3);
const EVERY_HIDDEN_MS = 30_000;
const LATE_MS = 4000;

// What makes an element the same one in two versions of a page. A row is known by its first link or form.
function identity(node) {
  if (!(node instanceof Element)) return "";
  const named = (names) => names.map((name) => node.getAttribute(name)).find(Boolean);
  if (node.matches("[type=checkbox], [type=radio], button[name]")) return `${node.name}=${node.value}`;
  if (node.matches("form:not([id])")) {
    const subject = all("[type=hidden]:not([name=csrf])", node).map((field) => field.value);
    return [node.getAttribute("action"), ...subject].join(" ");
  }
  if (node.matches("tr:not([id]), li:not([id])")) return identity(node.querySelector("[id], a[href], form"));
  return named(["id", "name"]) ?? (node.matches("a") ? named(["href"]) : "") ?? "";
}

// Pairs each fresh child with an old one: first by identity or look, then the nameless in their order.
function pairChildren(old, fresh) {
  const pairs = new Map();
  const unpaired = new Set(old.childNodes);
  const exact = (node) => `${node.nodeName} ${identity(node) || node.getAttribute?.("class")}`;
  const loose = (node) => !identity(node) && node.nodeName;
  for (const keyOf of [exact, loose]) {
    const waiting = new Map();
    for (const node of unpaired) {
      const key = keyOf(node);
      if (key) (waiting.get(key) ?? waiting.set(key, []).get(key)).push(node);
    }
    for (const node of fresh.childNodes) {
      const match = !pairs.has(node) && waiting.get(keyOf(node))?.shift();
      if (match) unpaired.delete(pairs.set(node, match).get(node));
    }
  }
  return [pairs, unpaired];
}

// Changes only what differs, so that selection, focus, typing, scrolling and open details all stay.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element)) return void (old.data = fresh.data);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const [pairs, gone] = pairChildren(old, fresh);
  for (const node of gone) node.remove();
  const wanted = [...fresh.childNodes].map((node) => [pairs.get(node) ?? node, node]);
  let place = old.firstChild;
  for (const [node, version] of wanted) {
    if (node === place) place = place.nextSibling;
    else old.insertBefore(node, place);
    if (node !== version) patch(node, version);
  }
}

function typedFields() {
  const fields = all("textarea, input:not([type=hidden], [type=checkbox], [type=radio], [type=search])");
  return fields.filter((field) => field.value.trim() && field.value !== field.defaultValue);
}

function addNotice(id, ...children) {
  const notice = Object.assign(document.createElement("div"), { id, className: "card padded stack", role: "alert" });
  notice.append(...children);
  document.querySelector("main").prepend(notice);
}

// The form has gone, as when somebody else has closed what it was about.
function showDraft(text) {
  const label = document.createElement("label");
  const copy = Object.assign(document.createElement("textarea"), { value: text, readOnly: true });
  label.append("The page has changed, and this was not sent:", copy);
  addNotice(`draft-${all("[id^=draft-]").length}`, label);
}

function show(page) {
  const placeOf = (node) => `${identity(node.form)} ${identity(node)}`;
  const successor = (node, place) =>
    node.isConnected ? node : all(node.localName).find((other) => placeOf(other) === place);
  const typed = typedFields().map((field) => [field, placeOf(field)]);
  const focused = document.activeElement;
  const focusedPlace = placeOf(focused);
  for (const part of all("[data-live]")) {
    const fresh = page.getElementById(part.id) ?? part.cloneNode();
    const kept = new Map(all("[data-keep]", part).map((node) => [node.dataset.keep, node]));
    for (const node of all("[data-keep]", fresh)) {
      if (kept.has(node.dataset.keep)) node.replaceWith(kept.get(node.dataset.keep).cloneNode(true));
    }
    patch(part, fresh);
  }
  all("[data-words]:hover").forEach(describeBar);
  for (const [field, place] of typed) {
    const next = successor(field, place);
    if (!next) showDraft(field.value);
    else if (next !== field) next.value = field.value;
  }
  if (focused !== document.activeElement && (focused.isConnected || focusedPlace.trim())) {
    successor(focused, focusedPlace)?.focus({ preventScroll: true });
  }
}

// `csrf` is the session's token and the page's id. The token changes with a new login. The id must
// stay, or an update between two clicks would make them two actions.
function renewCsrf(page) {
  const [own, fresh] = [document, page].map((root) => root.querySelector("[name=csrf]")?.value.split("_"));
  if (!own || !fresh) return;
  for (const field of [...all("[name=csrf]"), ...all("[name=csrf]", page)]) field.value = `${fresh[0]}_${own[1]}`;
}

let finished = Boolean(document.querySelector("[data-final]"));
let title = document.title;
let updatedAt = Date.now();
let askedAt = updatedAt;
let failure = "";
let underWay = 0;

function showConnection() {
  const late = Date.now() - updatedAt > (document.hidden ? 4 * EVERY_HIDDEN_MS : EVERY_MS + LATE_MS);
  const trouble = finished ? "" : failure || (late ? "Not updating" : "");
  for (const badge of all(".live")) {
    const text = trouble ? `${trouble}: as of ${localTime(new Date(updatedAt), "second")}` : "Live";
    if (badge.textContent !== text) badge.textContent = text;
    badge.classList.toggle("stale", Boolean(trouble));
    badge.hidden = finished;
  }
  document.title = trouble ? `(${trouble}) ${title}` : title;
}

// The page needs a login, or is no longer at this address. A reload would lose what has been typed.
function leave(response) {
  const loggedOut = new URL(response.url).pathname === "/login";
  failure = loggedOut ? "Logged out" : "Not updating";
  if (!typedFields().length) return location.reload();
  if (!loggedOut || document.getElementById("logged-out")) return;
  const link = Object.assign(document.createElement("a"), { href: "/login", target: "_blank" });
  link.append("You are logged out. Log in on a new tab, and then carry on here.");
  addNotice("logged-out", link);
}

async function refresh() {
  const asked = (askedAt = Date.now());
  underWay++;
  try {
    const options = { headers: { "X-Live": "1" }, cache: "no-store", signal: AbortSignal.timeout(10_000) };
    const response = await fetch(location.href, options);
    if (response.redirected || response.status === 404) return leave(response);
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    // A proxy's own page, say, has none of the parts.
    if (!all("[data-live]").some((part) => page.getElementById(part.id))) throw new Error("another page");
    if (asked < updatedAt && updatedAt <= Date.now()) return; // A later answer has overtaken it.
    [updatedAt, failure, title] = [asked, "", page.title];
    finished = Boolean(page.querySelector("[data-final]"));
    document.getElementById("logged-out")?.remove();
    localise(page);
    renewCsrf(page);
    show(page);
  } catch {
    failure = "Not updating";
  } finally {
    underWay--;
    showConnection();
  }
}

// A hidden tab goes on slowly, because its title shows how many are down.
function tick() {
  showConnection();
  const isDue = Math.abs(Date.now() - askedAt) >= (document.hidden ? EVERY_HIDDEN_MS : EVERY_MS);
  if (isDue && !underWay && !finished) refresh();
}

function followCheck(url) {
  const events = new EventSource(url);
  events.onmessage = ({ data }) => {
    if (JSON.parse(data).state === "finished") events.close();
    refresh();
  };
}

for (const part of all("[data-events]")) followCheck(part.dataset.events);
if (document.querySelector(".live, #progress")) {
  for (const type of ["visibilitychange", "pageshow"]) addEventListener(type, tick);
  for (const type of ["online", "offline"]) addEventListener(type, () => finished || refresh());
  setInterval(tick, 500);
  tick();
}
