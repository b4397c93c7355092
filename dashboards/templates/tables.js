const collator = new Intl.Collator("en", { numeric: true });

// Gaps go last, whichever way the column is sorted.
function compare(a, b, sign) {
  if (a === null || b === null) return (a === null) - (b === null);
  return sign * (typeof a === "number" ? a - b : collator.compare(a, b));
}

function onSort(section, sort) {
  const headings = [...section.querySelectorAll("th:has(button)")];
  headings.forEach((heading, column) =>
    heading.addEventListener("click", () => {
      const descending = heading.getAttribute("aria-sort") !== "descending";
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
      sort(column, descending ? -1 : 1);
    }),
  );
}

function sortRows(table) {
  onSort(table, (column, sign) => {
    const [body] = table.tBodies;
    const value = (row) => JSON.parse(row.cells[column].dataset.value);
    body.append(...[...body.rows].sort((a, b) => compare(value(a), value(b), sign)));
  });
}

// Text is only ever appended as text, so no name or output can become markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A browser would refill the controls after Back without telling our scripts, so they have
// autocomplete off. Their values are kept in the page's history instead, and read from there.
const kept = history.state ?? {};
function keep(...controls) {
  for (const control of controls) kept[control.name] = control.value;
  history.replaceState(kept, "");
}
addEventListener("hashchange", () => keep());

// Returns a function that takes items and the words for none, and has `draw` show them a page at a time.
function pager(section, size, draw) {
  const [previous, next] = section.querySelectorAll("[data-turn]");
  let items, page, nothing;
  function show(wanted) {
    page = wanted;
    const [first, end] = [page * size, Math.min((page + 1) * size, items.length)];
    draw(items.slice(first, end));
    const [from, to, total] = [first + 1, end, items.length].map((n) => n.toLocaleString("en"));
    section.querySelector("[role=status]").textContent =
      items.length ? `${from} to ${to} of ${total}` : nothing;
    previous.disabled = page === 0;
    next.disabled = end === items.length;
  }
  for (const button of [previous, next]) {
    button.addEventListener("click", () => show(page + Number(button.dataset.turn)));
  }
  return (given, ifEmpty) => {
    [items, nothing] = [given, ifEmpty];
    show(0);
  };
}

// As Quantity.format rounds it, so that a table and a figure print the same digits.
function rounded(value, isShare) {
  const places = isShare ? 1 : 0;
  const digits = isShare || Math.abs(value) >= 100
    ? { minimumFractionDigits: places, maximumFractionDigits: places }
    : { minimumSignificantDigits: 3, maximumSignificantDigits: 3 };
  const exact = value.toFixed(60); // or the shortest decimal would be rounded, and not the number
  return new Intl.NumberFormat("en", { ...digits, roundingMode: "halfEven" }).format(exact);
}

document.querySelectorAll("table.laid-out").forEach(sortRows);
