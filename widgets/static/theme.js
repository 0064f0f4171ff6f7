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

if (!globalThis.orcevalListens) {
  globalThis.orcevalListens = true;
  addEventListener("click", dropSecondClick, true);
  addEventListener("keydown", keepPlainKeys, true);
}
