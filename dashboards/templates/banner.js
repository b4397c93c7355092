// Puts a study's facts and their age above each of its pages in Optuna Dashboard.
// The dashboard never fetches a finished trial again, so this also reloads an outdated tab.
(() => {
  const IDLE_MS = 10_000; // A tab is left alone for this long after it loads or is used.
  const FRESH_SECONDS = 15;
  const banner = document.createElement("section");
  const [age, facts] = ["p", "div"].map((tag) => banner.appendChild(document.createElement(tag)));
  banner.id = "dllm-banner";
  document.head.appendChild(document.createElement("style")).textContent = `
    #dllm-banner { margin: 16px 16px 0; padding: 4px 16px; border-left: 4px solid #1976d2;
      background: rgba(25, 118, 210, .1); font-size: 14px; overflow-wrap: anywhere;
      box-sizing: border-box; max-width: calc(100vw - 96px) }
    #dllm-banner p { margin: 6px 0 }
    #dllm-banner a { color: inherit; margin-right: 1em; display: inline-block }
    main .MuiGrid-item table { min-width: 0 }`;

  const loaded = new Map(); // By study: the revision that this tab holds, and when that was current.
  let asked = { study: null, at: 0 };
  let shown = null;
  let used = Date.now();
  for (const kind of ["pointerdown", "pointermove", "keydown", "wheel"]) {
    addEventListener(kind, () => (used = Date.now()), { capture: true, passive: true });
  }

  // The dashboard does not say when a note is refused.
  const send = window.fetch;
  window.fetch = async (url, options) => {
    if (!String(url).endsWith("/note")) return send(url, options);
    const reason = "The note was not saved. Is search dashboard still running?";
    const answer = await send(url, options).catch(() => Response.json({ reason }, { status: 503 }));
    if (!answer.ok) alert((await answer.clone().json()).reason);
    return answer;
  };

  function paragraph(heading, ...content) {
    const line = document.createElement("p");
    line.appendChild(document.createElement("b")).textContent = `${heading}: `;
    line.append(...content);
    return line;
  }

  function link([id, name]) {
    const anchor = document.createElement("a");
    anchor.href = `/dashboard/studies/${id}`;
    anchor.textContent = name;
    return anchor;
  }

  function mayReload() {
    const isEditing = document.querySelector("textarea");
    const follows = document.querySelector("[title='Live Update'] input")?.checked !== false;
    return follows && !isEditing && Date.now() - used > IDLE_MS;
  }

  async function fill(study) {
    const answer = await fetch(`/api/studies/${study}/banner`).catch(() => null);
    if (!answer?.ok || study !== asked.study) return;
    const page = await answer.json();
    if (page.revision === (loaded.get(study) ?? page).revision) {
      loaded.set(study, { revision: page.revision, at: Date.now() - 1000 * page.age });
    } else if (mayReload()) {
      sessionStorage.dllmScroll = scrollY;
      return location.reload();
    }
    const content = JSON.stringify([page.facts, page.links]);
    if (shown === content) return; // or selected text would be lost
    shown = content;
    facts.replaceChildren(
      ...Object.entries(page.facts).map(([heading, text]) => paragraph(heading, text)),
      paragraph("See also", ...page.links.map(link)),
    );
  }

  // The dashboard changes pages without loading one, and tells nobody.
  setInterval(() => {
    const study = location.pathname.match(/\/studies\/(\d+)/)?.[1] ?? null;
    if (study !== asked.study) shown = null;
    if (study !== asked.study || Date.now() - asked.at > 2000) {
      asked = { study, at: Date.now() };
      if (study) fill(study);
    }
    if (!shown) return banner.remove();
    if (!banner.isConnected) document.querySelector("main > :first-child")?.after(banner);
    const seconds = Math.round((Date.now() - loaded.get(study).at) / 1000);
    age.hidden = seconds <= FRESH_SECONDS;
    age.textContent = `This page shows the run as it was ${seconds} s ago.`;
    const top = Number(sessionStorage.dllmScroll);
    if (top && document.body.scrollHeight >= top + innerHeight) {
      scrollTo(0, top);
      delete sessionStorage.dllmScroll;
    }
  }, 200);
})();
