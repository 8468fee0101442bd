"use strict";

const { body } = document;
const [picker, key, save, report, progress, problem] = [
  "#files", "#key", "#save", "#report", "[role=status]", "[role=alert]",
].map((selector) => document.querySelector(selector));
let latest; // the upload whose answer is wanted
let awaitingKey = [];

function show(state, { page = "", status = "", error = "" }) {
  body.dataset.state = state;
  // A new frame each time, or the Back button would bring up the last patient.
  const frame = Object.assign(document.createElement("iframe"), { title: "Draft report", srcdoc: page });
  frame.addEventListener("load", () => acceptDrops(frame.contentWindow));
  report.replaceChildren(frame);
  progress.textContent = status;
  problem.textContent = error;
  URL.revokeObjectURL(save.href);
  save.href = URL.createObjectURL(new Blob([page], { type: "text/html" }));
}

async function fetchReport(files, signal) {
  const limit = body.dataset.maxMegabytes;
  if (files.reduce((sum, file) => sum + file.size, 0) > limit * 1e6) {
    throw new Error(`the upload is above the limit of ${limit} MB.`);
  }
  const form = new FormData();
  files.forEach((file) => form.append("file", file));
  const headers = key ? { Authorization: `Bearer ${key.value.trim()}` } : {};
  const answer = await fetch("/generate?format=html", { method: "POST", body: form, headers, signal })
    .catch(() => Promise.reject(new Error("the files could not be sent. Is one a folder, or is the service down?")));
  if (answer.ok) return answer.text();
  if (answer.status === 401) {
    awaitingKey = files;
    key?.select();
    throw new Error("the API key is missing or wrong. Type it above, and press Enter.");
  }
  throw new Error((await answer.json().catch(() => ({}))).error ?? answer.statusText);
}

// The last report goes at once, so that it cannot be taken for this study's.
async function send(files) {
  if (!files.length) return;
  latest?.abort();
  const { signal } = (latest = new AbortController());
  awaitingKey = [];
  show("busy", { status: `Reading ${files.map((file) => file.name).join(", ")}` });
  try {
    const page = await fetchReport(files, signal);
    if (!signal.aborted) show("report", { page });
  } catch (error) {
    if (!signal.aborted) show("empty", { error: `No report: ${error.message}` });
  }
}

function acceptDrops(target) {
  target.addEventListener("dragover", (event) => {
    event.preventDefault();
    body.classList.add("hovering");
  });
  target.addEventListener("dragleave", () => body.classList.remove("hovering"));
  target.addEventListener("drop", (event) => {
    event.preventDefault();
    body.classList.remove("hovering");
    send([...event.dataTransfer.files]);
  });
}

document.querySelectorAll(".choose").forEach((button) => button.addEventListener("click", () => picker.click()));
key?.addEventListener("change", () => send(awaitingKey));
picker.addEventListener("change", () => {
  send([...picker.files]);
  picker.value = "";
});
acceptDrops(window);
