// Sends all that happens in a panel down one channel, in the order in which the user did it.
//
// ipywidgets holds back an input's later edits until the kernel has dealt with the first, and a click would
// overtake them. With subshells, each widget's channel may also have a thread of its own.
// Only a Stop goes another way, so that it waits for nothing.

const CLICKS = ["event", "key", "point", "question"];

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
  model.comm.send = (data, callbacks, ...rest) => {
    const { relay } = shared.routes.get(model);
    if (!relay.comm || !["custom", "update"].includes(data.method)) return send(data, callbacks, ...rest);
    const isStop = data.content?.stop || (data.content?.event && model.get("_dom_classes").includes("oe-stop"));
    const { kernel } = model.widget_manager;
    if (isStop && kernel?.supportsSubshells) return sendOnSubshell(kernel, { ...data, to: model.model_id });
    if (CLICKS.some((name) => name in (data.content ?? {}))) callbacks = sayingIfKeptWaiting(callbacks);
    if (isStop) return send(data, callbacks, ...rest);
    if (data.method === "custom") sendHeldEdit();
    const content = { ...data, to: model.model_id, lost: relay.get("lost"), labels: labelsOf(model, data) };
    return relay.comm.send({ method: "custom", content }, callbacks, ...rest);
  };
}

// A widget's own comm is served by the shell that runs the cells, whatever it asks for. A new one is not.
async function sendOnSubshell(kernel, data) {
  const comm = kernel.createComm("orceval.stop");
  if (comm.commsOverSubshells === "disabled") comm.commsOverSubshells = "perCommTarget";
  await comm.subshellStarted;
  comm.open(data);
}

// The kernel reports its status as it takes a message up. Until then it can draw nothing, so the page speaks.
function sayingIfKeptWaiting(callbacks) {
  const note = Object.assign(document.createElement("div"), {
    className: "oe oe-kept-waiting",
    role: "status",
    textContent: "The kernel is busy, so your click is waiting. To end a running cell, use Kernel ▸ Interrupt.",
  });
  const timer = setTimeout(() => document.body.append(note), 1000);
  setTimeout(() => note.remove(), 30_000);
  const status = (message) => {
    clearTimeout(timer);
    note.remove();
    callbacks?.iopub?.status?.(message);
  };
  return { ...callbacks, iopub: { ...callbacks?.iopub, status } };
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
    // The text is shielded and not restored, since a number's box does not tell of the point in "12.".
    const isNewValue = "value" in state && state.value !== model.get("value");
    const box = shared.typedIn === document.activeElement && !isNewValue ? shared.typedIn : undefined;
    if (box) Object.defineProperty(box, "value", { value: box.value, writable: true, configurable: true });
    try {
      setState(state);
    } finally {
      delete box?.value;
    }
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
