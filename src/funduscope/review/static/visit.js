// Merging a visit from the server into the state, and tracking which versions were displayed.

import { findPhotograph, state, subscribe } from "./state.js";

const seenVersions = new Map(); // Image name -> the version last displayed in the viewer.

export const isSeen = ({ image, version }) => seenVersions.get(image) === version;

/** Whether this reviewer still has to read or sign `photograph`. */
export function isPending({ error, is_masked: isMasked, review }) {
  if (error) return false;
  return isMasked || !(review.finished || (state.isBlind && review.needs_arbitration));
}

/** The state changes that display `visit`, with `image` in the viewer. */
export function getVisitChanges(visit, image) {
  // A changed entry keeps its index, so that the navigation order is stable.
  const replaceEntry = (entries) =>
    entries.map((entry) => (entry.id === visit.entry.id ? visit.entry : entry));
  const photograph = visit.photographs.find((candidate) => candidate.image === image);
  return {
    visit,
    photograph: photograph && !photograph.error ? photograph : null,
    entries: replaceEntry(state.entries),
    filteredEntries: replaceEntry(state.filteredEntries),
    tableError: visit.table_error,
  };
}

/** A photograph that was seen stays so after the reviewer's own edit of it. */
export function keepSeen(editedVisit) {
  for (const { image, version } of editedVisit.photographs) {
    const previous = findPhotograph(image);
    const isEdited = editedVisit.edited_images.includes(image);
    if (isEdited && previous && isSeen(previous)) seenVersions.set(image, version);
  }
}

function markSeen() {
  const { photograph, isSideBySide } = state;
  if (photograph && !isSideBySide) seenVersions.set(photograph.image, photograph.version);
}

subscribe(["photograph", "isSideBySide"], markSeen);
