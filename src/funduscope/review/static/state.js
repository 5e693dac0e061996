// The page's state, with change subscriptions.

export const state = {
  config: null, // Constants from the server: colours, limits, labels.
  reviewer: "",
  isBlind: false,
  entries: [], // The worklist: one entry per visit, or per image that has no patient.
  filteredEntries: [],
  image: null, // The name of the requested image, which may still be loading.
  isLoading: false,
  visit: null, // The loaded worklist entry, with all its photographs.
  photograph: null, // The one in the viewer: its findings and review.
  preview: null, // Its downscaled bitmap.
  loadError: null,
  vessels: null, // Outlines by layer, fetched on first display.
  selectedKey: null, // The selected lesion.
  tool: "select",
  tab: "result",
  kind: "microaneurysms", // The layer that the click tool and the brush draw on.
  eraserKind: null, // `null` erases from the layer that the stroke covers most.
  sign: "new_vessels",
  boxClass: "disc",
  brushRadius: 7, // Screen pixels.
  ruler: null, // Its two end points.
  displayMode: "colour",
  showsOutlines: true,
  isSideBySide: false,
  alignedPreview: null, // The previous visit's bitmap, while the flicker shows it.
  hiddenLayers: ["vessels", "arteries", "veins", "grid", "candidates", "rejected"],
  minConfidence: 0,
  appliesToEye: true, // Whether a grade and a signature cover all fields of the eye.
  draftRead: null, // The verdict of a blind read before it is submitted.
  pendingEdits: [],
  saveError: null, // The error that blocks the first pending edit.
  tableError: null, // Why the CSV tables are stale.
  trainedFindings: null, // The prediction of the model trained from boxes.
};

const subscriptions = [];

export function subscribe(keys, callback) {
  subscriptions.push({ keys, callback });
}

export function updateState(changes) {
  const changedKeys = Object.keys(changes).filter((key) => state[key] !== changes[key]);
  Object.assign(state, changes);
  for (const { keys, callback } of subscriptions) {
    if (keys.some((key) => changedKeys.includes(key))) callback();
  }
}

export const isLayerVisible = (layer) => !state.hiddenLayers.includes(layer);

export function setLayerHidden(layer, isHidden) {
  const others = state.hiddenLayers.filter((name) => name !== layer);
  updateState({ hiddenLayers: isHidden ? [...others, layer] : others });
}

export const isLesionVisible = (lesion) =>
  isLayerVisible(lesion.kind) && (lesion.confirmed || lesion.confidence >= state.minConfidence);

/** The visible lesions that count, then the candidates and rejected lesions if requested. */
export function getVisibleLesions() {
  if (!state.photograph) return [];
  const uncounted = ["candidates", "rejected"]
    .filter(isLayerVisible)
    .flatMap((group) => state.photograph[group])
    .filter(({ kind }) => isLayerVisible(kind));
  return [...state.photograph.lesions.filter(isLesionVisible), ...uncounted];
}

export const getSelectedLesion = () =>
  getVisibleLesions().find(({ key }) => key === state.selectedKey);

export const getLayerColour = (layer) => state.config.colours[layer];

export const findPhotograph = (image) =>
  state.visit?.photographs.find((photograph) => photograph.image === image);

export const getVerdict = () =>
  (state.photograph?.is_masked ? state.draftRead : state.photograph?.review.verdict) ?? {};

/** The other displayable photographs of the open photograph's eye. */
export function getOtherFields() {
  const { visit, photograph } = state;
  if (!photograph?.eye) return [];
  return visit.photographs.filter(
    (other) =>
      other !== photograph &&
      other.eye === photograph.eye &&
      other.is_masked === photograph.is_masked &&
      !other.error,
  );
}

/** The other photographs that a grade or a signature covers. */
export const getFieldsInScope = () => (state.appliesToEye ? getOtherFields() : []);
