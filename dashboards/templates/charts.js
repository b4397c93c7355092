for (const figure of document.querySelectorAll("figure")) {
  const { data, layout } = JSON.parse(figure.querySelector("script").textContent);
  Plotly.newPlot(figure.querySelector(".chart"), data, layout, {
    responsive: true,
    typesetMath: false,
    displaylogo: false,
    // Listed in full, so that no button can offer to upload a run's data.
    modeBarButtons: [["toImage"], ["zoom2d", "pan2d", "resetScale2d"]],
    toImageButtonOptions: { format: "svg" },
  });
}
