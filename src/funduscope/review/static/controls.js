// Dispatch of keyboard and click events. A button names its action in `data-action`.

import { ACTIONS } from "./actions.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { state, subscribe } from "./state.js";
import { delaySigning } from "./workflow.js";

const KEY_LABELS = { ArrowLeft: "←", ArrowRight: "→" };

const createKeyLabel = (key) => createElement("kbd", {}, KEY_LABELS[key] ?? key);

export const createActionButton = (action, ...children) =>
  decorateButton(createElement("button", { dataset: { action } }, ...children));

function decorateButton(button) {
  const { keys, hidesKey, isActive } = ACTIONS[button.dataset.action];
  if (keys && !hidesKey) button.append(createKeyLabel(keys[0]));
  if (isActive) button.ariaPressed = isActive();
  return button;
}

function runAction({ isGlobal, run }) {
  if (isGlobal || (state.photograph && !state.isLoading)) run();
}

function getKeyName({ key, code, ctrlKey, metaKey, shiftKey, altKey }) {
  // The top row is matched by `code`, because Shift and the keyboard layout change its `key`.
  // The numpad is matched by `key`, because without NumLock its keys are arrows.
  const digit = code.match(/^Digit([0-5])$/)?.[1] ?? key.match(/^[0-5]$/)?.[0];
  const hasControl = (ctrlKey || metaKey) && !altKey;
  const hasShift = shiftKey && (digit || hasControl);
  const baseName = digit ?? (key.length > 1 ? key : key.toUpperCase());
  return `${hasControl ? "Ctrl+" : ""}${hasShift ? "Shift+" : ""}${baseName}`;
}

function handleKey(event) {
  const { target, key } = event;
  if (document.querySelector("dialog[open]") || event.isComposing || !key) return;
  if (key === "Escape") target.blur();
  if (target.matches("input:not([type=checkbox]), textarea, select")) {
    if (key === "Enter") delaySigning(); // A second Enter was meant for the field, too.
    return;
  }
  const isActivatingControl = key === "Enter" && target.matches("button, a");
  if (isActivatingControl || (event.altKey && key.startsWith("Arrow"))) return;
  const keyName = getKeyName(event);
  const action = Object.values(ACTIONS).find(({ keys }) => keys?.includes(keyName));
  if (!action) return;
  if (key !== "Escape") event.preventDefault(); // Escape also closes popovers.
  // Auto-repeat must not sign or judge anything that was never displayed.
  if (!event.repeat || action.isRepeatable) runAction(action);
}

function handleClick(event) {
  const control = event.target.closest("button, [type=range], [type=checkbox]");
  if (!control || control.closest("dialog")) return;
  if (event.detail) control.blur(); // After a click, Enter and the arrow keys are shortcuts again.
  const action = ACTIONS[control.dataset.action];
  // The second click of a double click would revert a toggle, or judge the next lesion.
  const isSecondClick = event.detail > 1 && control.matches("button");
  if (isSecondClick && !action?.isRepeatable) event.stopPropagation();
  else if (action) runAction(action);
}

addEventListener("keydown", handleKey);
addEventListener("click", handleClick, { capture: true });

for (const button of document.querySelectorAll("[data-action]")) decorateButton(button);
setChildren(
  getElement("help").querySelector("div"),
  Object.values(ACTIONS).map(
    ({ help, keyLabel, keys }) =>
      help && createElement("p", {}, help, createKeyLabel(keyLabel ?? keys[0])),
  ),
  createElement("p", {}, "Pan with any tool", createKeyLabel("Shift+drag")),
);

subscribe(Object.keys(state), () => {
  for (const button of document.querySelectorAll("[data-action][aria-pressed]")) {
    button.ariaPressed = ACTIONS[button.dataset.action].isActive();
  }
});
