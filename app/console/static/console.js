// What every page shares: staying up to date, forms, and the keyboard.

const POLL_MS = 3000, JOB_POLL_MS = 700, PATIENCE_MS = 8000, STEADY_MS = 10000, SETTLING_MS = 700;
const headers = { "X-Console": "1", "X-Token": document.querySelector("meta[name=token]").content };
const clock = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium", timeZone: document.body.dataset.zone });
let heardAt = new Date(), asked = 0, shown = "", busy = false;
let unsettled = { at: 0, moved: new Set(), changed: new Set() };

export function say(id, text) {
  const notice = document.getElementById(id);
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = !text;
}

export async function call(address, options = {}) {
  const reply = await fetch(address, { headers, signal: AbortSignal.timeout(PATIENCE_MS), ...options });
  if (!reply.ok) throw Object.assign(new Error(await reply.text()), { status: reply.status });
  return reply;
}

export function why(error) {
  return error.status && error.status !== 502 && error.status !== 504 ? error.message : "The server cannot be reached.";
}

export async function fetchRegion(address, id) {
  const text = await (await call(address)).text();
  return new DOMParser().parseFromString(text, "text/html").getElementById(id);
}

// A second click or key press must not land on a row that has only just taken another's place.
function noteChanges(old, fresh, leaving) {
  const before = new Map([...old.querySelectorAll("[data-row]")].map((row, place) => [row.id, [place, row.dataset.row]]));
  unsettled = { at: Date.now(), moved: new Set(), changed: new Set([leaving]) };
  fresh.querySelectorAll("[data-row]").forEach((row, place) => {
    const [was, revision] = before.get(row.id) ?? [];
    if (revision !== row.dataset.row) unsettled.changed.add(row.id);
    if (revision !== row.dataset.row || was !== place) unsettled.moved.add(row.id);
  });
}

// Swaps the page's live region, and keeps the reader's place in it.
async function refresh(leaving) {
  const turn = ++asked;
  try {
    const fresh = await fetchRegion(location.href, "live"), old = document.getElementById("live");
    if (turn !== asked) return;
    heardAt = new Date();
    say("lost", "");
    document.body.classList.remove("lost");
    if (fresh.outerHTML === shown) return;
    shown = fresh.outerHTML;
    const active = old.contains(document.activeElement) && document.activeElement.closest("[id]:not(#live)");
    for (const open of old.querySelectorAll("details[open]")) fresh.querySelector(`#${open.id}`)?.setAttribute("open", "");
    const top = active && active.getBoundingClientRect().top, inner = active && document.activeElement;
    const place = active ? [...active.querySelectorAll("*")].indexOf(inner) : -1;
    noteChanges(old, fresh, leaving);
    old.replaceWith(fresh);
    const again = active && document.getElementById(active.id);
    if (again) {
      ((again.dataset.row === active.dataset.row && again.querySelectorAll("*")[place]) || again).focus({ preventScroll: true });
      scrollBy(0, again.getBoundingClientRect().top - top);
    } else if (leaving) {
      document.getElementById(leaving)?.focus();  // only after the reader's own review does the choice move on
    }
  } catch (error) {
    if (turn !== asked) return;
    say("lost", `Not updating. ${why(error)} This page is as it was at ${clock.format(heardAt)}.`);
    document.body.classList.add("lost");
  }
}

// Rows must not move under a pointer that is about to press one of their buttons.
function aiming() {
  return document.querySelector("#live button:hover") && new Date() - heardAt < STEADY_MS;
}

async function poll() {
  const live = document.getElementById("live");
  if (!live?.dataset.poll) return;
  await new Promise((resume) => setTimeout(resume, live.dataset.poll === "job" ? JOB_POLL_MS : POLL_MS));
  if (!document.hidden && !aiming()) await refresh();
  poll();
}

async function act(form, pressed) {
  const row = form.closest("[data-row]");
  if (busy) return;
  if (Date.now() - unsettled.at < SETTLING_MS && (pressed ? unsettled.moved : unsettled.changed).has(row.id)) {
    return say("refused", "That press was not recorded, as the list had just changed. Look at the row again.");
  }
  let next = row.nextElementSibling ?? row.previousElementSibling;
  busy = true;
  say("refused", "");
  try {
    await call(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    document.getElementById("done").textContent = form.dataset.done;
  } catch (error) {
    say("refused", `Not recorded. ${why(error)}`);
    next = null;
  }
  await refresh(next?.id);
  busy = false;
}

function upload(form) {
  const { file, ...options } = Object.fromEntries([...new FormData(form)].filter(([name, value]) => value && name !== "token"));
  const request = new XMLHttpRequest(), bar = form.querySelector("progress");  // fetch cannot report an upload's progress
  request.open("POST", `${form.action}?${new URLSearchParams({ name: file.name, ...options })}`);
  for (const header of Object.entries({ ...headers, "Content-Type": "application/octet-stream" })) request.setRequestHeader(...header);
  request.upload.onprogress = (event) => (bar.value = event.loaded / event.total);
  request.onloadend = () => {
    bar.hidden = true;
    if (request.status === 202) location.assign(`/jobs/${JSON.parse(request.responseText).id}`);
    else say("refused", `Not uploaded. ${why({ status: request.status, message: request.responseText })}`);
  };
  bar.hidden = false;
  request.send(file);
}

// A part of a form with data-when="NAME: A B" is there only while NAME is A or B.
function showWhatApplies() {
  for (const part of document.querySelectorAll("fieldset[data-when]")) {
    const [name, values] = part.dataset.when.split(": ");
    part.hidden = part.disabled = !values.split(" ").includes(part.form.elements[name].value);
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) event.preventDefault();
  else if (form.dataset.done || "upload" in form.dataset) {
    event.preventDefault();
    (form.dataset.done ? act : upload)(form, event.submitter);
  }
});

document.addEventListener("change", (event) => {
  if (event.target.matches("[data-filter] select")) event.target.form.requestSubmit();
  showWhatApplies();
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const rows = [...document.querySelectorAll("[data-row]")], row = event.target.closest("[data-row]");
  const step = { j: 1, k: -1, ...(row && { ArrowDown: 1, ArrowUp: -1 }) }[event.key];
  if (step) (row ? rows[rows.indexOf(row) + step] : rows[0])?.focus();
  else if (event.key === "r" && row && !event.repeat) row.querySelector("form")?.requestSubmit();
  else if (event.key === "Enter" && event.target === row) row.querySelector("a")?.click();
  else if (event.key === "/") document.getElementById("find")?.focus();
  else return;
  event.preventDefault();
});

document.addEventListener("visibilitychange", () => {
  if (!document.hidden && document.getElementById("live")?.dataset.poll) refresh();
});

// The demo's link carries its key after the #, which no server or log sees.
const linked = document.querySelector("form[data-linked]"), key = new URLSearchParams(location.hash.slice(1)).get("key");
if (linked && key) {
  history.replaceState(null, "", location.pathname);
  linked.elements.key.value = key;
  linked.requestSubmit();
}

showWhatApplies();
poll();
