const STEPS = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 };

function render({ model, el }) {
  followHiding(model, el);
  const parts = () => [...el.querySelectorAll("[data-key]")];

  // What is drawn while hidden takes the keyboard once it shows: from the button that led here, never from a cell.
  let unfocused;
  new ResizeObserver(() => {
    if (!unfocused?.offsetParent) return;
    const holder = document.activeElement;
    if (holder === document.body || holder.closest(".oe")) unfocused.focus({ preventScroll: true });
    unfocused = undefined;
  }).observe(el);

  // A redraw keeps the keyboard's place and the scroll position.
  const draw = () => {
    const focused = el.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
    const scrolled = el.querySelector(".oe-scroll")?.scrollTop ?? 0;
    el.innerHTML = model.get("html");
    el.querySelector(".oe-scroll")?.scrollTo({ top: scrolled });
    const next = el.querySelector("[autofocus]") ?? parts().find((part) => part.dataset.key === focused);
    next?.focus({ preventScroll: true });
    unfocused = next?.autofocus && next !== document.activeElement ? next : undefined;
  };

  const reveal = ({ withRoom }) => {
    const isLow = el.getBoundingClientRect().top > 0.6 * innerHeight;
    el.scrollIntoView({ block: withRoom && isLow ? "start" : "nearest" });
  };

  el.addEventListener("click", ({ target }) => {
    const part = target.closest("a, [data-key]");
    if (part?.dataset.key === undefined) return;
    model.send({ key: part.dataset.key, stop: part.matches(".oe-stop") });
  });

  el.addEventListener("keydown", (event) => {
    const all = parts();
    const place = all.indexOf(event.target);
    if (place < 0) return;
    const isPlain = !(event.ctrlKey || event.metaKey || event.altKey);
    const shortcut = isPlain && all.find((part) => part.dataset.shortcut === event.key.toLowerCase());
    // A key that is held down must not act on what it brings into view.
    if (shortcut) event.repeat || shortcut.click();
    else if (event.key in STEPS) all[place + STEPS[event.key]]?.focus();
    else if (event.key === "Enter" || event.key === " ") event.target.click();
    else return;
    event.preventDefault();
    event.stopPropagation();
  });

  model.on("change:html", draw);
  model.on("msg:custom", (message) => setTimeout(reveal, 50, message));
  draw();
}

export default { render };
