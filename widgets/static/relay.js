// Sends all that happens in a panel down one channel, in the order in which the user did it.
//
// ipywidgets holds back an input's later edits until the kernel has dealt with the first, and a click would
// overtake them. With subshells, each widget's channel may also have a thread of its own.

const shared = (globalThis.orcevalRelay ??= listen());

function listen() {
  const state = { routes: new WeakMap(), lastEdited: undefined, typedIn: undefined };
  const isBox = (target) => target.matches?.(".oe .widget-text > input");
  addEventListener("input", ({ target }) => isBox(target) && (state.typedIn = target), true);
  addEventListener("change", ({ target }) => target === state.typedIn && (state.typedIn = undefined), true);
  // The browser reports no change in a box whose text a script has put back.
  const commit = () => state.typedIn?.dispatchEvent(new Event("change", { bubbles: true }));
  addEventListener("focusout", commit, true);
  addEventListener("keydown", ({ key, isComposing }) => key === "Enter" && !isComposing && commit(), true);
  return state;
}

function sendHeldEdit() {
  const model = shared.lastEdited;
  if (!model?._msg_buffer) return;
  const [edit, callbacks] = [model._msg_buffer, model._msg_buffer_callbacks];
  model._msg_buffer = model._msg_buffer_callbacks = null;
  model.rememberLastUpdateFor(model.send_sync_message(edit, callbacks));
}

function reroute(model) {
  const [sync, send] = [model.sync.bind(model), model.comm.send.bind(model.comm)];
  model.sync = (...given) => {
    if (shared.lastEdited !== model) sendHeldEdit();
    shared.lastEdited = model;
    return sync(...given);
  };
  model.comm.send = (data, ...rest) => {
    const { relay } = shared.routes.get(model);
    if (!relay.comm || !["custom", "update"].includes(data.method)) return send(data, ...rest);
    if (data.method === "custom") sendHeldEdit();
    const content = { ...data, to: model.model_id, lost: relay.get("lost"), labels: labelsOf(model, data) };
    return relay.comm.send({ method: "custom", content }, ...rest);
  };
}

// A list sends a place, which means something else if the kernel has changed the options meanwhile.
function labelsOf(model, { state }) {
  if (state?.index == null) return undefined;
  return [state.index].flat().map((place) => model.get("_options_labels")?.[place]);
}

function keepTyping(model) {
  const setState = model.set_state.bind(model);
  model.set_state = (state) => {
    // The kernel has yet to hear of a later edit, which will replace this value there too.
    const isAhead = model._expectedEchoMsgIds.has("value") || "value" in (model._msg_buffer ?? {});
    if (model._pending_msgs > 0 && isAhead) delete state.value;

    // Some boxes tell their model only on Enter or on leaving, and any redraw would put its text back.
    const box = shared.typedIn === document.activeElement ? shared.typedIn : undefined;
    const { value, selectionStart, selectionEnd } = box ?? {};
    const isNewValue = "value" in state && state.value !== model.get("value");
    setState(state);
    if (!box || isNewValue || box.value === value) return;
    box.value = value;
    if (selectionStart !== null) box.setSelectionRange(selectionStart, selectionEnd);
  };
}

// Panels nest, and the outermost one's relay, which is the furthest from a widget, takes it.
function adopt(model, relay, depth) {
  const before = shared.routes.get(model);
  if (!model.comm || model === relay || before?.depth >= depth) return;
  shared.routes.set(model, { relay, depth });
  if (!before) {
    reroute(model);
    keepTyping(model);
    model.on("change:children", () => adoptChildren(model));
  }
  adoptChildren(model);
}

function adoptChildren(model) {
  const { relay, depth } = shared.routes.get(model);
  for (const child of model.get("children") ?? []) adopt(child, relay, depth + 1);
}

async function render({ model }) {
  const panel = await model.widget_manager.get_model(model.get("panel"));
  adopt(panel, panel.get("children")[0], 0);
}

export default { render };
