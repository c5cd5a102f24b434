// Redraws the check form in place, and numbers the editor's lines. Both pages work without it.
"use strict";
{
  const form = document.getElementById("check");
  let newest = 0;

  // The server draws the fields. Whatever is typed while it does so is carried over.
  async function redraw(name, value) {
    const asked = ++newest;
    const body = new URLSearchParams(new FormData(form));
    const sent = new URLSearchParams(body);
    body.set(name, value);
    const answer = await fetch(form.getAttribute("action"), { method: "POST", body }).catch(() => null);
    const page = answer?.ok && new DOMParser().parseFromString(await answer.text(), "text/html");
    if (asked !== newest) return;
    if (!page?.getElementById("options")) return submitPlainly(name, value);
    const typedSince = [...new FormData(form)].filter(([key, text]) => key !== "region" && sent.get(key) !== text);
    const focused = document.activeElement;
    swap(page);
    if (name !== "remove") {
      for (const [key, text] of typedSince) if (form.elements[key]) form.elements[key].value = text;
    }
    if (!focused.isConnected || name === "add") nextFocus(name, value, focused)?.focus();
  }

  function submitPlainly(name, value) {
    form.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
    form.submit();
  }

  function swap(page) {
    for (const fold of page.querySelectorAll("#options details")) {
      fold.open ||= Boolean(document.getElementById(fold.id)?.open);
    }
    document.getElementById("options").replaceWith(page.getElementById("options"));
    const [address, fresh] = [document.getElementById("target"), page.getElementById("target")];
    if (!address || !fresh) return form.querySelector(".ask").replaceWith(page.querySelector(".ask"));
    address.placeholder = fresh.placeholder;
    document.getElementById("address-label").replaceWith(page.getElementById("address-label"));
  }

  function nextFocus(name, value, before) {
    const button = (key, text) => [...form.querySelectorAll(`button[name=${key}]`)].find((b) => b.value === text);
    if (name === "add") return button("add", value)?.parentElement.previousElementSibling.querySelector(".field > [name]");
    if (name === "remove") return button("add", value.replace(/\[\d+\]$/, ""));
    return document.getElementById(before.id) ?? button(name, value);
  }

  function followAddress(address) {
    const isBare = form.elements.kind.value === "http" && /^[^/]+[^/:]:\d+$/.test(address);
    const scheme = address.match(/^([\w+.-]+):\/\//)?.[1].toLowerCase() ?? (isBare && "tcp");
    const chip = [...form.querySelectorAll("[data-schemes]")].find((c) => c.dataset.schemes.split(" ").includes(scheme));
    if (chip && chip.value !== form.elements.kind.value) redraw("become", chip.value);
  }

  if (form?.querySelector("#options")) {
    form.addEventListener("click", (event) => {
      const button = event.target.closest("button[formnovalidate]");
      if (!button) return;
      event.preventDefault();
      redraw(button.name, button.value);
    });
    form.addEventListener("change", ({ target }) => target.matches("[data-redraws]") && redraw("redraw", "1"));
    // Only while no option is in use, since those of another kind would be lost.
    const follow = () => {
      const options = [...form.querySelectorAll("#options .field > [name]")];
      if (!options.some((field) => field.value)) followAddress(form.elements.target.value.trim());
    };
    form.addEventListener("input", ({ target }) => target.id === "target" && target.value.includes("://") && follow());
    document.getElementById("all-options").addEventListener("toggle", (event) => {
      if (event.target.open && form.elements.kind.value === "http") follow();
    });
  }
  document.querySelector("[aria-invalid]")?.focus();

  const editor = document.querySelector(".editor textarea");
  const wrong = new Set();

  function numberLines() {
    const count = editor.value.split("\n").length;
    editor.rows = Math.max(count + 1, 12);
    const numbers = document.createDocumentFragment();
    for (let line = 1; line <= count; line++) {
      const className = wrong.has(line) ? "wrong" : "";
      numbers.append(Object.assign(document.createElement("span"), { textContent: line, className }));
    }
    editor.previousElementSibling.replaceChildren(numbers);
  }

  function selectLine(line) {
    const lines = editor.value.split("\n");
    const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    editor.focus({ preventScroll: true });
    editor.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
    editor.previousElementSibling.children[line - 1]?.scrollIntoView({ block: "center" });
  }

  for (const item of document.querySelectorAll("#problems li")) {
    const [words, line] = item.textContent.match(/^Line (\d+)/) ?? [];
    if (!words) continue;
    wrong.add(Number(line));
    const onclick = () => selectLine(Number(line));
    const link = Object.assign(document.createElement("button"), { textContent: words, onclick });
    item.replaceChildren(link, item.textContent.slice(words.length));
  }
  if (editor) {
    numberLines();
    editor.addEventListener("input", numberLines);
  }
}
