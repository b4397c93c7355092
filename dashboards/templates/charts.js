const isTouch = matchMedia("(any-pointer: coarse)").matches;

function drawChart(figure) {
  const forms = JSON.parse(figure.querySelector("script").textContent);
  const chart = figure.querySelector(".chart");
  const entries = forms[0].data.filter((trace) => trace.showlegend).map((trace) => trace.legendgroup);
  const visibility = (trace) => (trace.meta?.some((key) => hidden.has(key)) ? "legendonly" : true);
  let hidden = new Set();
  let width, data;

  function draw() {
    if (width === figure.clientWidth) return; // a phone also resizes when its address bar hides
    width = figure.clientWidth;
    const form = forms.find(({ from }) => from <= width) ?? forms.at(-1);
    const { layout, isNarrow } = form;
    data = forms.findLast((other) => other.data && other.from >= form.from).data;
    for (const trace of data) trace.visible = visibility(trace);
    // A swipe must scroll the page, so where there are fingers, dragging starts switched off.
    const dragmode = isTouch || isNarrow ? false : "zoom";
    Plotly.react(chart, data, { ...structuredClone(layout), width, dragmode }, {
      typesetMath: false,
      displaylogo: false,
      displayModeBar: true,
      showTips: false,
      // Listed in full, so that no button can offer to upload a run's data.
      modeBarButtons: [["toImage"], ...(isNarrow ? [] : [["zoom2d", "pan2d", "resetScale2d"]])],
      toImageButtonOptions: { format: "svg", filename: figure.dataset.name },
    });
  }

  // Plotly ties a trace to one entry, but a point has both a colour and a kind.
  function hide(wanted) {
    hidden = wanted;
    Plotly.restyle(chart, { visible: data.map(visibility) });
    return false;
  }

  function toggle(key) {
    const wanted = new Set(hidden);
    if (!wanted.delete(key)) wanted.add(key);
    return hide(wanted);
  }

  // Leaves only the marks of this entry, or brings everything back.
  function isolate(key) {
    const needed = data.filter((trace) => trace.meta?.includes(key)).flatMap((trace) => trace.meta);
    const others = entries.filter((entry) => !needed.includes(entry));
    return hide(new Set(others.every((entry) => hidden.has(entry)) ? [] : others));
  }

  draw();
  addEventListener("resize", draw);
  chart.on("plotly_legendclick", ({ curveNumber }) => toggle(data[curveNumber].legendgroup));
  chart.on("plotly_legenddoubleclick", ({ curveNumber }) => isolate(data[curveNumber].legendgroup));
}

document.querySelectorAll("figure").forEach(drawChart);
