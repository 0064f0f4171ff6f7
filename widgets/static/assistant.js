// The question travels in the message that asks it, so the last keys typed cannot arrive after it.
function render({ model, el }) {
  el.innerHTML = `<textarea rows="1" aria-label="Question"></textarea><button class="oe-button oe-primary">Ask</button>`;
  const [box, button] = el.children;
  const submit = () => box.value.trim() && model.send({ question: box.value });
  const hint = () => (box.placeholder = model.get("placeholder"));

  button.addEventListener("click", submit);
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  });
  model.on("msg:custom", ({ taken }) => {
    if (box.value === taken) box.value = "";
  });
  model.on("change:placeholder", hint);
  el.dataset.lmSuppressShortcuts = "true";
  hint();
}

export default { render };
