// Shows times in the browser's zone, and keeps the page fresh. Without it every page still works, in UTC.
//
// A refresh fetches the same address and changes only what differs, so focus, typing and open details stay.
// A block is left as it is while changing it would take away something that the reader is using.

const main = document.querySelector("main");
const pulse = document.querySelector("#pulse");
const offline = document.querySelector("#offline");

const hour = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const day = { ...hour, second: "2-digit", month: "short", day: "numeric" };
const format = (options) => new Intl.DateTimeFormat(undefined, options);
const forms = { hour: format(hour), day: format({ ...day, weekday: "short" }), year: format({ ...day, year: "numeric" }) };

function localise(root) {
  const local = (text, form) => {
    const time = new Date(text);
    return forms[form ?? (time.getFullYear() === new Date().getFullYear() ? "day" : "year")].format(time);
  };
  for (const each of root.querySelectorAll("[data-local]")) {
    const { local: time, form, note } = each.dataset;
    each.textContent = local(time, form) + (note ? `: ${note}` : "");
  }
  for (const each of root.querySelectorAll("time")) each.title = local(each.dateTime);
  root.querySelector("[data-zone]").textContent = forms.day.resolvedOptions().timeZone;
}

// The first row in view, if the reader has scrolled into a list.
function topRow() {
  const rows = [...main.querySelectorAll("tbody[id], tr[id]")];
  return rows[0]?.getBoundingClientRect().top < 0 ? rows.find((row) => row.getBoundingClientRect().top >= 0) : null;
}

function mustWait(block, page, row) {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.getRangeAt(0).intersectsNode(block)) return true;
  return [document.activeElement, row, ...block.querySelectorAll("details[open]")].some(
    (used) => used && block.contains(used) && !page.getElementById(used.closest("[id]").id),
  );
}

function morph(old, fresh, waiting) {
  if (waiting.has(old) || old.id === "notice" || old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const keyOf = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const spare = new Map();
  for (const child of old.childNodes) {
    if (!spare.has(keyOf(child))) spare.set(keyOf(child), []);
    spare.get(keyOf(child)).push(child);
  }
  const children = [...fresh.childNodes].map((child) => {
    const match = spare.get(keyOf(child))?.shift();
    if (match) morph(match, child, waiting);
    return match ?? document.importNode(child, true);
  });
  for (const child of [...spare.values()].flat()) child.remove();
  children.forEach((child, place) => {
    // Moving an element takes its focus away, so the others move around it.
    if (child.contains(document.activeElement)) while (old.childNodes[place] !== child) old.childNodes[place].remove();
    else if (old.childNodes[place] !== child) old.insertBefore(child, old.childNodes[place] ?? null);
  });
}

// Returns whether some block had to wait.
function show(page) {
  localise(page);
  const row = topRow();
  const top = row?.getBoundingClientRect().top;
  const blocks = [...main.querySelectorAll("section, #heading, #tiles, .notice")];
  const waiting = new Set(blocks.filter((block) => mustWait(block, page, row)));
  morph(main, page.querySelector("main"), waiting);
  morph(document.querySelector("#footer"), page.querySelector("#footer"), waiting);
  document.title = page.title;
  if (row?.isConnected) scrollBy(0, row.getBoundingClientRect().top - top);
  return waiting.size > 0;
}

let timer, busy, paused;
let freshAt = new Date();
let address = location.href;

// A search that has found nothing yet goes on at once, from where it stopped. Returns whether this is one.
function searchOn(page) {
  const link = page.querySelector("#search-on");
  if (link) address = link.href;
  return link !== null;
}

function report(state, trouble) {
  pulse.textContent = { live: "Live", held: "Held while you read", paused: "Paused", offline: "Offline" }[state];
  pulse.className = state;
  const text = trouble ? `${trouble}. This page is from ${forms.day.format(freshAt)}. Trying again.` : "";
  if (offline.textContent !== text) offline.textContent = text;
}

async function refresh() {
  if (busy || paused || document.hidden) return;
  clearTimeout(timer);
  busy = true;
  let rest = 4;
  try {
    const headers = { Accept: "text/html", "X-Refresh": "1" };
    const response = await fetch(address, { headers, redirect: "manual", signal: AbortSignal.timeout(20000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (paused) return;
    if (response.ok) {
      rest = searchOn(page) ? 0 : Number(response.headers.get("X-Refresh-After")) || rest;
      freshAt = new Date();
      report(show(page) ? "held" : "live");
    } else if (page.querySelector("#reason")) {
      const [title, reason] = ["h1", "#reason"].map((part) => page.querySelector(part).textContent);
      report("offline", `${title}: ${reason.replace(/[.?]$/, "")}`);
    } else {
      report("offline", "The server did not send the page. You may have to sign in again");
    }
  } catch {
    report("offline", "The dashboard's server cannot be reached");
  } finally {
    busy = false;
    timer = setTimeout(refresh, rest * 1000);
  }
}

localise(document);
if ("live" in document.body.dataset) {
  pulse.hidden = false;
  report(document.querySelector("#error") ? "offline" : "live");
  pulse.addEventListener("click", () => {
    paused = !paused;
    report(paused ? "paused" : "live");
    refresh();
  });
  document.addEventListener("visibilitychange", refresh);
  timer = setTimeout(refresh, searchOn(document) ? 0 : 4000);
}
