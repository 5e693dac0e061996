// The sequential upload queue for dropped and chosen files.

import * as api from "./api.js";
import { createElement, createWarning, getElement, setChildren } from "./dom.js";
import { openEntry, openImage } from "./navigation.js";
import { state } from "./state.js";
import { loadWorklist } from "./worklist.js";

const ENTRIES_PER_SKIPPED_REFRESH = 200;

const queue = [];
let sentCount = 0;
let messages = [];

async function enqueueFiles(uploads) {
  const wasIdle = !queue.length;
  for (const upload of uploads) if (!upload.file.name.startsWith(".")) queue.push(upload);
  if (!wasIdle) return;
  [sentCount, messages] = [0, []];
  const imageAtStart = state.image;
  while (queue.length) {
    renderProgress();
    const response = await sendFile(queue[0]);
    sentCount += 1;
    // Refresh a long worklist less often, so that a large upload stays linear in time.
    const interval = Math.ceil((state.entries.length + 1) / ENTRIES_PER_SKIPPED_REFRESH);
    // The first file is opened, unless the reviewer has navigated since the drop.
    const shouldOpen = response && sentCount === 1 && state.image === imageAtStart;
    if (shouldOpen || queue.length === 1 || sentCount % interval === 0) {
      await loadWorklist().catch(({ message }) => messages.push(message));
      if (shouldOpen) await openImage(response.image);
      else if (state.loadError)
        openImage(state.image); // The upload may restore its source.
      else if (!state.image) openEntry(state.filteredEntries[0]);
    }
    queue.shift();
  }
  renderProgress();
}

/** Returns the server's response, or `null` after recording the error. */
async function sendFile({ name, file }) {
  const limit = state.config.max_upload_bytes;
  try {
    if (file.size > limit)
      throw new Error(`The file has ${file.size} bytes; the limit is ${limit}.`);
    const response = await api.uploadFile(name, file);
    if (response.notice) messages.push(response.notice);
    return response;
  } catch ({ message }) {
    messages.push(`${name}: ${message}`);
    return null;
  }
}

function renderProgress() {
  const total = sentCount + queue.length;
  const dismiss = () => getElement("uploads").replaceChildren();
  setChildren(
    getElement("uploads"),
    queue.length > 0 && [
      createElement("p", {}, `Analysing ${sentCount + 1} of ${total}…`),
      createElement("progress", { max: total, value: sentCount }),
    ],
    messages.map(createWarning),
    messages.length > 0 &&
      !queue.length &&
      createElement("button", { onclick: dismiss }, "Dismiss"),
  );
}

const toUpload = (file) => ({ name: file.name, file });

/** Names keep their directories, which may be the only thing that identifies the patient. */
async function listFilesRecursively(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [{ name: entry.fullPath.slice(1), file }];
  }
  const reader = entry.createReader();
  const files = [];
  for (;;) {
    const entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!entries.length) return files.flat();
    for (const child of entries) files.push(await listFilesRecursively(child));
  }
}

function listDroppedFiles(item) {
  const entry = item.webkitGetAsEntry();
  return entry?.isDirectory
    ? listFilesRecursively(entry)
    : item.kind === "file"
      ? toUpload(item.getAsFile())
      : [];
}

addEventListener("dragover", (event) => {
  event.preventDefault();
  getElement("drop-zone").hidden = !event.dataTransfer.types.includes("Files");
});
addEventListener("dragleave", ({ relatedTarget }) => {
  if (!relatedTarget) getElement("drop-zone").hidden = true;
});
addEventListener("drop", async (event) => {
  event.preventDefault();
  getElement("drop-zone").hidden = true;
  enqueueFiles((await Promise.all([...event.dataTransfer.items].map(listDroppedFiles))).flat());
});
addEventListener("beforeunload", (event) => {
  if (queue.length) event.preventDefault();
});
getElement("files").onchange = ({ target }) => {
  enqueueFiles([...target.files].map(toUpload));
  target.value = "";
};
