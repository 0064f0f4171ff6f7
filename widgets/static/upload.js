// Jupyter drops the connection at a message of 10 MB, so a file goes in pieces, each when the last is taken.
const PIECE = 2 ** 21;

function render({ model, el }) {
  el.innerHTML = `<label class="oe-empty oe-drop"><input type="file" aria-label="File"><b></b><span></span></label>`;
  const [input, title, note] = el.firstChild.children;
  input.accept = model.get("accept");
  let file;

  const say = () => {
    title.textContent = model.get("name") || "Drop a file here, or click to choose one";
    note.textContent = model.get("name") ? "Choose another file" : input.accept.replaceAll(",", "  ");
    el.classList.toggle("oe-chosen", Boolean(model.get("name")));
  };
  const send = async (start) => {
    const piece = await file.slice(start, start + PIECE).arrayBuffer();
    note.textContent = `Uploading: ${Math.floor((100 * start) / (file.size || 1))}%`;
    model.send({ name: file.name, size: file.size, start }, undefined, [piece]);
  };
  const begin = (chosen) => {
    file = chosen;
    if (file) send(0).catch(() => (note.textContent = `${file.name} cannot be read.`));
  };

  input.addEventListener("change", () => {
    begin(input.files[0]);
    input.value = "";
  });
  for (const name of ["dragover", "drop"]) {
    el.addEventListener(name, (event) => {
      event.preventDefault();
      event.stopPropagation();
      if (name === "drop") begin(event.dataTransfer.files[0]);
    });
  }
  model.on("msg:custom", ({ next }) => {
    if (file && next) return send(next);
    file = undefined;
    say();
  });
  model.on("change:name", say);
  el.dataset.lmSuppressShortcuts = "true";
  say();
}

export default { render };
