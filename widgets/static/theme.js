// Once for the page: the second click of a double click does not reach a button, or what has replaced it.
globalThis.orcevalSingleClicks ??= (() => {
  const drop = (event) => {
    if (event.detail > 1 && event.target.closest?.(".oe :is(.jupyter-button, .oe-button):not(.oe-quiet)")) {
      event.stopPropagation();
    }
  };
  document.addEventListener("click", drop, true);
  return drop;
})();

export default { render() {} };
