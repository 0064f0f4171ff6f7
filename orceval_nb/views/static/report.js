const charts = JSON.parse(document.getElementById("charts").textContent);
// A chart fills its card, which is as tall as its neighbour.
document.querySelectorAll(".oe-chart").forEach((element, index) => {
  charts[index].layout.height = element.clientHeight;
  Plotly.newPlot(element, charts[index]);
});
