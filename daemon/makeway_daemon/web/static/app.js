// Keeps the page that the address names up to date. The daemon renders it, with all of its wording and escaping.

import { morphChildren } from "./morph.js";

const INTERVAL = 1000;
const PATIENCE = 8000;
const [view, state, pause, trouble] = ["view", "state", "pause", "trouble"].map((id) => document.getElementById(id));

let paused = false;
let timer, underWay, shownAddress, shownAt;

function keepKey() {
  const { dataset } = document.documentElement;
  if (!dataset.key) return;
  localStorage.setItem("key", dataset.key);
  delete dataset.key;
  history.replaceState(null, "", `/${location.hash}`);
}

async function refresh() {
  clearTimeout(timer);
  underWay?.abort();
  const mine = (underWay = new AbortController());
  const address = location.hash.slice(1) || "overview";
  const [page, query = ""] = address.split("?");
  let response, text;
  try {
    response = await fetch(`/view/${encodeURIComponent(page)}?${query}`, {
      headers: { "Makeway-Key": localStorage.getItem("key") ?? "" },
      signal: AbortSignal.any([mine.signal, AbortSignal.timeout(PATIENCE)]),
    });
    text = await response.text();
  } catch {
    response = null;
  }
  if (mine.signal.aborted) return;
  timer = setTimeout(refreshIfWatched, INTERVAL);
  if (!response) report("Disconnected", "The daemon does not answer. Trying again.");
  else if (!response.ok) report(response.status === 403 ? "Signed out" : "Not live", text.trim().replace(/\.?$/, "."));
  else {
    show(address, text);
    const seconds = Math.round(response.headers.get("Makeway-Interval"));
    report(paused ? "Paused" : seconds > 2 ? "Live, slowed" : "Live");
  }
}

function refreshIfWatched() {
  if (!paused && !document.hidden) refresh();
}

function show(address, html) {
  const fresh = document.createElement("template");
  fresh.innerHTML = html;
  const oldPage = view.querySelector("main");
  morphChildren(view, fresh.content);
  shownAt = new Date();
  if (address === shownAddress) return;
  shownAddress = address;
  const heading = view.querySelector("h1");
  document.title = `${heading.textContent} · makeway`;
  for (const form of document.forms) form.reset();
  if (oldPage && (!oldPage.isConnected || document.activeElement === document.body)) {
    heading.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

function report(word, problem = "") {
  if (problem && shownAt) problem += ` What you see is from ${shownAt.toLocaleTimeString()}.`;
  // A screen reader speaks these again whenever they are written.
  if (state.textContent !== word) state.textContent = word;
  if (trouble.textContent !== problem) trouble.textContent = problem;
  trouble.hidden = !problem;
  document.body.className = problem ? "stale" : paused ? "paused" : "live";
}

function submit(event) {
  event.preventDefault();
  const fields = [...new FormData(event.target)].filter(([, value]) => value);
  location.hash = `${event.target.dataset.page}?${new URLSearchParams(fields)}`;
}

function moveInMap(event) {
  if (!event.target.matches(".map a") || event.altKey || event.metaKey) return;
  const tiles = [...event.target.parentElement.children];
  const columns = tiles.filter((tile) => tile.offsetTop === tiles[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (!step) return;
  event.preventDefault();
  tiles[tiles.indexOf(event.target) + step]?.focus();
}

pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
  refresh();
});
view.addEventListener("submit", submit);
view.addEventListener("keydown", moveInMap);
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refreshIfWatched);
keepKey();
refresh();
