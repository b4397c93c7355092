// Splits a text into what comes before its first difference from another, that word, and the rest.
function splitAtDifference(text, other) {
  const [own, theirs] = [text, other].map((whole) => whole.match(/[\p{Script=Latin}\p{N}]+|[^]/gu) ?? []);
  let at = 0;
  while (at < own.length && own[at] === theirs[at]) at += 1;
  return [own.slice(0, at).join(""), own[at] ?? "", own.slice(at + 1).join("")];
}

// Any setting's outputs beside any other's. The data is from dashboards/report/outputs.py.
function compareOutputs(section, data) {
  const choices = Object.fromEntries([...section.querySelectorAll("select")].map((s) => [s.name, s]));
  const other = section.querySelector("[name=other]");
  const fill = (select, entries) => select.replaceChildren(...entries.map(([value, text]) => new Option(text, value)));
  const text = (place) => (place === null ? "(Left out, to keep this page small.)" : data.texts[place]);
  const pair = () => [...new Set([choices.against.value, choices.setting.value])].filter(Boolean).map((n) => data.settings[n]);
  const score = () => data.scores[choices.score.value];
  const scoreOf = (setting, at) => setting.scores[choices.score.value]?.[at] ?? null;

  function mark(value) {
    if (value === null) return "";
    if (score().isVerdict) {
      return element("span", { className: value ? "right" : "wrong" }, value ? "\u2713 right" : "\u2717 wrong");
    }
    return element("span", {}, score().isShare ? `${rounded(100 * value, true)}%` : rounded(value));
  }

  const differs = (at) => new Set(pair().map((setting) => setting.texts[at])).size > 1;

  function written(setting, at) {
    if (!differs(at)) return [text(setting.texts[at])];
    const other = pair().find((each) => each !== setting);
    const [before, word, after] = splitAtDifference(text(setting.texts[at]), text(other.texts[at]));
    const className = word === "" ? "at-end" : word === "\n" ? "at-break" : "";
    return [before, element("mark", { title: "The first difference", className }, word), after];
  }

  function answer(setting, at) {
    // A server reports no passes, and a user's own code may report no tokens.
    const counts = [["tokens", setting.tokens[at]], ["passes", setting.passes[at]]].filter(([, count]) => count !== null);
    const cost = counts.map(([noun, count]) => `${count} ${noun}`).join(" in ");
    return element(
      "div",
      {},
      element("h3", {}, setting.name),
      element("p", { className: "muted" }, `${cost} `, mark(scoreOf(setting, at))),
      element("pre", {}, ...written(setting, at)),
    );
  }

  function example(at, place) {
    const prompt = data.prompts[at] === null ? text(null) : data.start + text(data.prompts[at]);
    const reference = element("p", { className: "muted" }, "Reference: ", element("code", {}, text(data.references[at])));
    const isAlike = pair().length > 1 && data.prompts[at] !== null && !differs(at);
    const alike = isAlike ? element("span", { className: "muted" }, "the same text") : "";
    return element(
      "details",
      { className: "example", open: place < 2 },
      element("summary", {}, data.names[at], ...pair().map((setting) => mark(scoreOf(setting, at))), alike),
      element("div", { className: "prompt" }, element("pre", {}, prompt)),
      score() ? reference : "",
      element("div", { className: "answers" }, ...pair().map((setting) => answer(setting, at))),
    );
  }

  // The examples of each kind, by the words that offer it.
  function groups(shared) {
    const [first, second] = pair();
    // A row that the score skips is neither better nor worse.
    const change = (at) => (scoreOf(second, at) ?? NaN) - (scoreOf(first, at) ?? NaN) || 0;
    const gain = (at) => change(at) * (score().maximise ? 1 : -1);
    const found = { all: [`All ${data.noun}s`, shared] };
    if (second && score()) {
      const [worse, better] = score().isVerdict ? ["broke", "fixed"] : ["scored worse on", "scored better on"];
      const moved = (sign) => shared.filter((at) => sign * gain(at) > 0).sort((a, b) => sign * (gain(b) - gain(a)));
      found.all[1] = shared.toSorted((a, b) => !gain(a) - !gain(b) || differs(b) - differs(a));
      found.broke = [`Those that it ${worse}`, moved(-1)];
      found.fixed = [`Those that it ${better}`, moved(1)];
    }
    if (second) found.differ = ["Those whose text differs", shared.filter(differs)];
    if (score()?.isVerdict) found.wrong = ["Those that it got wrong", shared.filter((at) => scoreOf(second ?? first, at) === 0)];
    return found;
  }

  function tabulate(shared) {
    const table = section.querySelector("table");
    const outcomes = Map.groupBy(shared, (at) => JSON.stringify(pair().map((setting) => scoreOf(setting, at))));
    const titles = [...pair().map((setting) => setting.name), `${data.noun[0].toUpperCase()}${data.noun.slice(1)}s`];
    const line = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
    const rows = score()?.isVerdict ? [...outcomes].sort((a, b) => b[1].length - a[1].length) : [];
    table.hidden = !rows.length;
    table.tHead.replaceChildren(line("th", titles));
    table.tBodies[0].replaceChildren(...rows.map(([key, own]) => line("td", [...JSON.parse(key).map(mark), own.length])));
  }

  // Completes the commands for the pair that is shown, and for any other trial.
  function suggest() {
    const [first, second] = pair();
    const named = data.scores.length > 1 ? ` ${score().flag}` : "";
    const compared = section.querySelector(".compared");
    compared.hidden = !score() || (second?.trial ?? null) === null;
    compared.querySelector(".options").textContent = ` --trial=${second?.trial} ${first.against}${named}`;
    if (other) section.querySelector(".any-trial .options").textContent = ` --trial=${other.valueAsNumber || 0} ${first.against}${named}`;
  }

  const show = pager(section, 10, (page) => section.querySelector(".examples").replaceChildren(...page.map(example)));
  function refresh(wish = choices.show.value) {
    const shared = [...data.names.keys()].filter((at) => pair().every((setting) => setting.has[at]));
    const found = groups(shared);
    const wanted = wish in found ? wish : "all";
    fill(choices.show, Object.entries(found).map(([key, [words, own]]) => [key, `${words} (${own.length})`]));
    choices.show.value = wanted;
    section.querySelector(".chosen").textContent = `${pair().at(-1).name}: ${pair().at(-1).detail}`;
    tabulate(shared);
    suggest();
    show(found[wanted][1], "None");
  }

  const settings = data.settings.map((setting, n) => [n, setting.name + (setting.isRecommended ? ", recommended" : "")]);
  fill(choices.setting, settings);
  fill(choices.against, [...settings, ["", "Nothing"]]);
  fill(choices.score, data.scores.map(({ label }, n) => [n, label]));
  [choices.setting.value, choices.against.value] = [data.chosen, data.against ?? ""];
  const controls = [...section.querySelectorAll("select, input")];
  for (const control of controls) {
    const isOffered = !control.options || [...control.options].some(({ value }) => value === kept[control.name]);
    if (control.name in kept && isOffered) control.value = kept[control.name];
  }
  refresh(kept.show);

  function update() {
    refresh();
    keep(...controls);
  }
  section.addEventListener("input", update);
  addEventListener("show-trial", ({ detail: trial }) => {
    const place = data.settings.findIndex((setting) => setting.trial === trial);
    history.pushState(history.state, ""); // So that Back returns to the trials.
    if (String(place) === choices.against.value) choices.against.value = choices.setting.value;
    if (place >= 0) choices.setting.value = place;
    else if (other) other.value = trial;
    update();
    (place >= 0 ? section : section.querySelector("#other-outputs")).scrollIntoView();
  });
}

for (const script of document.querySelectorAll("#outputs script")) {
  compareOutputs(script.parentNode, JSON.parse(script.textContent));
}
