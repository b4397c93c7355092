const FOLDS_FROM = 800; // a narrower page scrolls the table, however it is laid out

// Only one page of rows is ever in the document, so the number of trials hardly matters.
function pageTrials(section) {
  const all = JSON.parse(section.querySelector("script").textContent);
  const order = [...(all[0]?.values ?? []).keys()];
  for (const column of all) {
    if (column.values.length < order.length) column.values = order.map(() => column.values[0]);
  }
  const columns = all.filter((column) => column.kind !== "hidden");
  const parameters = columns.filter((column) => column.kind === "parameter");
  const [table, filter] = [section.querySelector("table"), section.querySelector("input")];

  function text(column, value) {
    if (value === null) return "";
    if (column.kind === "score") return rounded(value, column.isShare);
    return typeof value === "number" && !Number.isInteger(value) ? String(+value.toPrecision(6)) : String(value);
  }

  // A finalist has a second line, with its confirmed numbers.
  function cell(column, row) {
    const { confirmed = {} } = column;
    const again = confirmed[all[0].values[row]] ?? null;
    const own = text(column, column.values[row]);
    if (again === null) return element("td", { className: column.kind }, own);
    const [first, second] = column.kind === "count" ? [" search", " unseen"] : ["", ""];
    return element("td", { className: column.kind }, own + first, element("small", {}, text(column, again) + second));
  }

  // The parameters in one cell, which takes the place of their columns if those do not fit.
  function settings(row) {
    const given = parameters.filter((column) => column.values[row] !== null);
    const spelled = (column) => column.spellings?.[column.values[row]] ?? text(column, column.values[row]);
    return element("td", { className: "settings" }, given.map((c) => `${c.name}=${spelled(c)}`).join(", "));
  }

  function fit() {
    const room = table.parentNode.clientWidth;
    table.classList.remove("folded");
    table.classList.toggle("folded", room >= FOLDS_FROM && table.offsetWidth > room);
  }

  const show = pager(section, 25, "No trials", (rows) => {
    const line = (row) => element("tr", {}, ...columns.map((column) => cell(column, row)), settings(row));
    table.tBodies[0].replaceChildren(...rows.map(line));
    fit();
  });
  const refresh = () => show(order.filter(rowFilter(all, filter.value)));

  const titles = columns.map((c) => element("th", { className: c.kind }, element("button", {}, c.title)));
  table.tHead.append(element("tr", {}, ...titles));
  onSort(section, (column, sign) => {
    const { values } = columns[column];
    order.sort((a, b) => compare(values[a], values[b], sign));
    refresh();
  });
  table.tHead.rows[0].append(element("th", { className: "settings" }, "Settings"));
  filter.addEventListener("input", refresh);
  addEventListener("resize", fit);
  refresh();
}

pageTrials(document.getElementById("trials"));
