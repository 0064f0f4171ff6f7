// The second click of a double click reaches neither a button nor what has taken its place.
function dropSecondClick(event) {
  if (event.detail > 1 && event.target.closest?.(".oe :is(.jupyter-button, .oe-button):not(.oe-quiet)")) {
    event.stopPropagation();
  }
}

// In JupyterLab a plain key acts on the cell: X would cut it. Ctrl+S and Shift+Enter still reach the notebook.
function keepPlainKeys({ target, key, ctrlKey, metaKey, shiftKey }) {
  const isForNotebook = ctrlKey || metaKey || key === "Escape" || (shiftKey && key === "Enter");
  if (target.closest?.(".oe")) target.toggleAttribute("data-lm-suppress-shortcuts", !isForNotebook);
}

// A control that goes takes the keyboard's place with it. Tab then goes on from the nearest box that is left.
let around = [];
function notePlace(event) {
  around = event.target.closest?.(".oe") ? event.composedPath() : [];
}
function regainPlace({ key }) {
  if (key !== "Tab" || document.activeElement !== document.body) return;
  const box = around.find((each) => each.isConnected && each.offsetParent && !each.disabled);
  if (!box || box === around[0]) return;
  box.tabIndex = -1;
  box.focus({ preventScroll: true });
  box.addEventListener("blur", () => box.removeAttribute("tabindex"), { once: true });
}

if (!globalThis.orcevalListens) {
  globalThis.orcevalListens = true;
  addEventListener("click", dropSecondClick, true);
  addEventListener("keydown", keepPlainKeys, true);
  for (const name of ["focusin", "pointerdown"]) addEventListener(name, notePlace, true);
  addEventListener("keydown", regainPlace, true);
}
