// anywidget drops the listener by which ipywidgets keeps an element's classes up to date.
function followHiding(model, el) {
  const update = () => el.classList.toggle("oe-hidden", model.get("_dom_classes").includes("oe-hidden"));
  model.on("change:_dom_classes", update);
  update();
}
