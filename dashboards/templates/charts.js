const isTouch = matchMedia("(any-pointer: coarse)").matches;

// The library comes as plain text, so that the page can be read before it is compiled.
function loadPlotly() {
  if (window.Plotly) return;
  const script = document.createElement("script");
  script.textContent = document.getElementById("plotly").textContent;
  document.head.append(script);
}

// Gives the figure its height, so that nothing below it moves later, and returns what draws it.
function prepareChart(figure) {
  const forms = JSON.parse(figure.querySelector("script").textContent);
  const chart = figure.querySelector(".chart");
  const currentForm = () => forms.find(({ from }) => from <= figure.clientWidth) ?? forms.at(-1);
  const visibility = (trace) => (trace.meta?.some((key) => hidden.has(key)) ? "legendonly" : true);
  let hidden = new Set();
  let width, data;

  function fit() {
    chart.style.height = `${currentForm().layout.height}px`;
    if (data) draw();
  }

  function draw() {
    if (width === figure.clientWidth) return;
    width = figure.clientWidth;
    const form = currentForm();
    const layout = structuredClone(form.layout);
    data = forms.findLast((other) => other.data && other.from >= form.from).data;
    for (const trace of data) trace.visible = visibility(trace);
    for (const note of layout.annotations) note.visible = !hidden.has(note.name);
    // A swipe must scroll the page, so where there are fingers, dragging starts switched off.
    const dragmode = isTouch || form.isNarrow ? false : "zoom";
    Plotly.react(chart, data, { ...layout, width, dragmode }, {
      typesetMath: false,
      displaylogo: false,
      displayModeBar: true,
      showTips: false,
      // Listed in full, so that no button can offer to upload a run's data.
      modeBarButtons: [["toImage"], ...(form.isNarrow ? [] : [["zoom2d", "pan2d", "resetScale2d"]])],
      toImageButtonOptions: { format: "svg", filename: figure.dataset.name },
    });
  }

  // Plotly ties a trace to one entry, but a point has both a colour and a kind.
  function hide(wanted) {
    hidden = wanted;
    const annotations = chart.layout.annotations.map((note) => ({ ...note, visible: !hidden.has(note.name) }));
    Plotly.update(chart, { visible: data.map(visibility) }, { annotations });
    return false;
  }

  function toggle(key) {
    const wanted = new Set(hidden);
    if (!wanted.delete(key)) wanted.add(key);
    return hide(wanted);
  }

  // Leaves only the marks of this entry, or brings everything back.
  function isolate(key) {
    const entries = data.filter((trace) => trace.showlegend).map((trace) => trace.legendgroup);
    const needed = data.filter((trace) => trace.meta?.includes(key)).flatMap((trace) => trace.meta);
    const others = entries.filter((entry) => !needed.includes(entry));
    return hide(new Set(others.every((entry) => hidden.has(entry)) ? [] : others));
  }

  fit();
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(figure);
  return () => {
    if (data) return;
    loadPlotly();
    draw();
    chart.on("plotly_legendclick", ({ curveNumber }) => toggle(data[curveNumber].legendgroup));
    chart.on("plotly_legenddoubleclick", ({ curveNumber }) => isolate(data[curveNumber].legendgroup));
  };
}

for (const figure of document.querySelectorAll("figure")) {
  const show = prepareChart(figure);
  const whenNear = (changes) => changes.some((change) => change.isIntersecting) && show();
  new IntersectionObserver(whenNear, { rootMargin: "200px" }).observe(figure);
  addEventListener("beforeprint", show);
}
