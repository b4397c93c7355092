const PAGE_SIZE = 25;
const collator = new Intl.Collator("en", { numeric: true });

// Gaps go last, whichever way the column is sorted.
function compare(a, b, sign) {
  if (a === null || b === null) return (a === null) - (b === null);
  return sign * (typeof a === "number" ? a - b : collator.compare(a, b));
}

function onSort(section, sort) {
  const headings = [...section.querySelectorAll("th")];
  headings.forEach((heading, column) =>
    heading.addEventListener("click", () => {
      const descending = heading.getAttribute("aria-sort") !== "descending";
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
      sort(column, descending ? -1 : 1);
    }),
  );
}

function sortResults(section) {
  onSort(section, (column, sign) => {
    const body = section.querySelector("tbody");
    const value = (row) => JSON.parse(row.cells[column].dataset.value);
    body.append(...[...body.rows].sort((a, b) => compare(value(a), value(b), sign)));
  });
}

function cellText(column, row) {
  const value = column.values[row];
  if (value === null) return "";
  if (!column.isScore) return String(value);
  return value >= 100 ? Math.round(value).toLocaleString("en") : value.toPrecision(3);
}

// Only one page of rows is ever in the document, so the number of trials hardly matters.
function pageTrials(section) {
  const columns = JSON.parse(section.querySelector("script").textContent);
  const order = [...(columns[0]?.values ?? []).keys()];
  const filter = section.querySelector("input");
  const [previous, next] = section.querySelectorAll("[data-turn]");
  const searchable = columns.filter((column) => !column.isScore);
  const texts = order.map((row) => searchable.map((c) => cellText(c, row)).join(" ").toLowerCase());

  let page = 0;
  function show(wanted) {
    page = wanted;
    const words = filter.value.toLowerCase().split(/\s+/);
    const kept = order.filter((row) => words.every((word) => texts[row].includes(word)));
    const [first, end] = [page * PAGE_SIZE, Math.min((page + 1) * PAGE_SIZE, kept.length)];
    const body = section.querySelector("tbody");
    body.replaceChildren();
    for (const row of kept.slice(first, end)) {
      const line = body.insertRow();
      for (const column of columns) line.insertCell().textContent = cellText(column, row);
    }
    const [from, to, total] = [first + 1, end, kept.length].map((n) => n.toLocaleString("en"));
    section.querySelector("[role=status]").textContent =
      kept.length ? `${from} to ${to} of ${total}` : "No trials";
    previous.disabled = page === 0;
    next.disabled = end === kept.length;
  }

  onSort(section, (column, sign) => {
    const { values } = columns[column];
    order.sort((a, b) => compare(values[a], values[b], sign));
    show(0);
  });
  filter.addEventListener("input", () => show(0));
  for (const button of [previous, next]) {
    button.addEventListener("click", () => show(page + Number(button.dataset.turn)));
  }
  show(0);
}

sortResults(document.getElementById("results"));
pageTrials(document.getElementById("trials"));
