// Reads what is typed into the trials' filter. It takes whatever the page itself prints:
// `kogge_stone`, `Kogge-Stone`, `topology=sklansky`, `block size 8`, `#29`, `Trial 29 (scan)`,
// `tokens/s>1,200`.

const NUMBER = /^-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?(?=%?( |$))/;
const ORDERS = { ">": (a, b) => a > b, ">=": (a, b) => a >= b, "<": (a, b) => a < b, "<=": (a, b) => a <= b };

function plain(text) {
  // The commas of thousands go. Any other divides two terms.
  const lower = String(text).toLowerCase().replaceAll("[]", " empty list ").replace(/(?<=(?<![\d.])[1-9]\d{0,2}(,\d{3})*),(?=\d{3}(?!\d))/g, "");
  return lower.replace(/[\s_,()[\]'"*?†‡§]+|-(?=\p{L})/gu, " ").replace(/ +/g, " ").trim();
}

function spellingsOf(column, value) {
  return value === null ? ["null", "not set"] : [value, column.spellings?.[value] ?? value].map(plain);
}

const phrasesOfFate = (fate) => fate.replace(/ #\d+/, "").split(", ");

// Equal as the page prints them. Printing is slow, so far numbers are ruled out first.
function isEqual(column, value, wanted) {
  if (typeof value !== "number") return false;
  const digits = (number) => (column.kind === "score" ? rounded(number, column.isShare) : number.toPrecision(6));
  return Math.abs(value - wanted) <= Math.max(0.05, Math.abs(wanted) / 100) && digits(value) === digits(wanted);
}

// A test of rows, from a test of values that runs once for each distinct value.
function anyOf(columns, test) {
  const passing = columns.map((column) => new Set([...new Set(column.values)].filter((v) => test(column, v))));
  return (row) => columns.some((column, n) => passing[n].has(column.values[row]));
}

const startsWithWords = (text, words) => `${text} `.startsWith(`${words} `);
const longest = (texts) => texts.reduce((a, b) => (b.length > a.length ? b : a), "");

// A column's name and a value, at the start of `text`. Returns its test and the length read.
function namedTerm(columns, text) {
  const namesOf = (column) => [column.name, column.title, ...(column.aliases ?? [])].map(plain);
  const name = longest(columns.flatMap(namesOf).filter((n) => text.startsWith(n) && /^[ =:<>]/.test(text.slice(n.length))));
  if (!name) return null;
  const named = columns.filter((column) => namesOf(column).includes(name));
  const [gap, sign] = text.slice(name.length).match(/^ ?([<>]=?|=+|:)? ?/);
  const rest = text.slice(name.length + gap.length);
  const read = (value) => name.length + gap.length + value.length;
  const phrasesOf = (c, v) => (c.kind === "fate" ? phrasesOfFate(v) : spellingsOf(c, v));
  const known = named.flatMap((c) => [...new Set(c.values)].filter((v) => typeof v !== "number").flatMap((v) => phrasesOf(c, v)));
  const words = longest(known.filter((spelling) => startsWithWords(rest, spelling)));
  if (words) return [anyOf(named, (c, v) => typeof v !== "number" && phrasesOf(c, v).includes(words)), read(words)];
  const [number] = rest.match(NUMBER) ?? [];
  if (number) {
    const test = (c, v) => (sign in ORDERS ? typeof v === "number" && ORDERS[sign](v, +number) : isEqual(c, v, +number));
    return [anyOf(named, test), read(number)];
  }
  const [start] = rest.split(" ");
  return sign ? [anyOf(named, (c, v) => spellingsOf(c, v).some((s) => isWithin(start, s, false))), read(start)] : null;
}

// A number must be a whole value, so that 5 does not find 0.5. A word may be the start of one.
function bareTerm(columns, text) {
  const [word] = text.split(" ");
  const isNumber = NUMBER.test(word);
  const described = columns.filter((column) => !["score", "count"].includes(column.kind));
  const shown = described.filter((column) => !["hidden", "error"].includes(column.kind) || !isNumber);
  const test = (column, value) =>
    typeof value === "string"
      ? spellingsOf(column, value).some((s) => (column.kind === "error" ? s.includes(word) : isWithin(word, s, isNumber)))
      : isNumber && isEqual(column, value, +word);
  return [anyOf(shown, test), word.length];
}

function isWithin(word, spelling, isWhole) {
  const isUnspaced = /[^\p{Script=Latin}\P{L}]/u.test(word); // as Chinese is
  return isUnspaced ? spelling.includes(word) : ` ${spelling} `.includes(` ${word}${isWhole ? " " : ""}`);
}

// Returns the test of a row, and the names that were compared with something but are no column's.
function rowFilter(columns, typed) {
  const [tests, unknown] = [[], []];
  let text = plain(typed).replace(/(?<!same as )# ?(?=\d|$)/g, " trial=").replace(/ +/g, " ").trim();
  while (text) {
    const [twin] = text.match(/^same as #?\d+/) ?? [];
    const isTwin = (column, value) => column.kind === "fate" && startsWithWords(plain(value), twin.replace(/#?(\d+)/, "#$1"));
    const named = twin ? [anyOf(columns, isTwin), twin.length] : namedTerm(columns, text);
    const [test, length] = named ?? bareTerm(columns, text);
    if (!named) unknown.push(...(text.match(/^[^ <>=]+(?= ?[<>=])/) ?? []));
    tests.push(test);
    text = text.slice(length).replace(/^%/, "").trim();
  }
  return [(row) => tests.every((test) => test(row)), unknown];
}
