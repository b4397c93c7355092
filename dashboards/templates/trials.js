function standing(fate) {
  if (fate.includes("recommended")) return "recommended";
  return /failed|breaks/.test(fate) ? "ruled-out" : "";
}

// Only one page of rows is ever in the document, so the number of trials hardly matters.
function pageTrials(section) {
  const all = JSON.parse(section.querySelector("script").textContent);
  const order = [...(all[0]?.values ?? []).keys()];
  for (const column of all) {
    if (column.values.length < order.length) column.values = order.map(() => column.values[0]);
  }
  const columns = all.filter((column) => !["hidden", "error"].includes(column.kind));
  const [fates, errors] = ["fate", "error"].map((kind) => all.find((column) => column.kind === kind)?.values ?? []);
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
    if (column === all[0]) {
      const onclick = () => dispatchEvent(new CustomEvent("show-trial", { detail: column.values[row] }));
      return element("td", { className: column.kind }, element("button", { className: "link", title: "Its outputs", onclick }, own));
    }
    if (column.kind === "fate") return element("td", { className: column.kind }, own, element("small", {}, errors[row] ?? ""));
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
    table.classList.toggle("folded", parameters.length > 0 && table.offsetWidth > room);
  }

  const show = pager(section, 25, (rows) => {
    const line = (row) => element("tr", { className: standing(fates[row]) }, ...columns.map((column) => cell(column, row)), settings(row));
    table.tBodies[0].replaceChildren(...rows.map(line));
    fit();
  });
  function refresh() {
    const [test, unknown] = rowFilter(all, filter.value);
    show(order.filter(test), unknown.length ? `No column is called "${unknown[0]}"` : "No trials");
  }

  function setFilter(words) {
    filter.value = words;
    refresh();
    keep(filter);
  }

  // Each phrase of a fate, with its number of trials, is a button that filters by it.
  const counts = new Map();
  for (const [fate, own] of Map.groupBy(fates, (fate) => fate)) {
    for (const phrase of phrasesOfFate(fate)) counts.set(phrase, (counts.get(phrase) ?? 0) + own.length);
  }
  const offer = (phrase, count, words) =>
    element("button", { className: "link", onclick: () => setFilter(words) }, `${phrase} (${count.toLocaleString("en")})`);
  const offers = [...counts].map(([phrase, count]) => offer(phrase, count, `fate=${phrase}`));
  section.querySelector(".fates").append(offer("all", order.length, ""), ...offers);

  const titles = columns.map((c) => element("th", { className: c.kind }, element("button", {}, c.title)));
  table.tHead.append(element("tr", {}, ...titles));
  onSort(section, (column, sign) => {
    const { values } = columns[column];
    order.sort((a, b) => compare(values[a], values[b], sign));
    refresh();
  });
  table.tHead.rows[0].append(element("th", { className: "settings" }, "Settings"));
  filter.addEventListener("input", () => setFilter(filter.value));
  filter.value = kept.filter ?? "";
  addEventListener("resize", fit);
  refresh();
}

pageTrials(document.getElementById("trials"));
