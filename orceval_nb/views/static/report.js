const charts = JSON.parse(document.getElementById("charts").textContent);
document.querySelectorAll(".oe-chart").forEach((element, index) => Plotly.newPlot(element, charts[index]));
