// All charts of a page share one plotly.js. One of them at a time asks its kernel for it.
const page = (globalThis.orcevalCharts ??= { plotly: null, waiting: new Set(), asking: null });

function askForPlotly() {
  if (page.plotly || page.waiting.has(page.asking)) return;
  [page.asking] = page.waiting;
  page.asking?.ask();
}

function load(source) {
  const module = { exports: {} };
  new Function("module", "exports", "define", new TextDecoder().decode(source))(module, module.exports);
  page.plotly = module.exports;
  for (const chart of page.waiting) chart.draw();
  page.waiting.clear();
}

function render({ model, el }) {
  followHiding(model, el);
  const plot = el.appendChild(document.createElement("div"));
  let listening = false;

  const draw = async () => {
    const { data, layout } = structuredClone(model.get("figure"));
    if (!data || !plot.clientWidth) return;
    plot.style.height = `${layout.height ?? 260}px`;
    if (!page.plotly) {
      page.waiting.add(chart);
      return askForPlotly();
    }
    await page.plotly.react(plot, data, { ...layout, width: plot.clientWidth }, { displayModeBar: false });
    if (listening || !plot.on) return;
    listening = true;
    plot.on("plotly_click", ({ points: [{ customdata }] }) => {
      if (customdata !== undefined) model.send({ point: customdata });
    });
  };
  const chart = { draw, ask: () => model.send({}) };

  let width = 0;
  const sizes = new ResizeObserver(() => {
    if (plot.clientWidth !== width) requestAnimationFrame(draw);
    width = plot.clientWidth;
  });
  sizes.observe(plot);
  model.on("change:figure", () => requestAnimationFrame(draw));
  model.on("msg:custom", (_, [source]) => page.plotly || load(source));

  return () => {
    sizes.disconnect();
    page.plotly?.purge(plot);
    page.waiting.delete(chart);
    askForPlotly();
  };
}

export default { render };
