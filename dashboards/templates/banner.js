// Puts a study's facts above each of its pages in Optuna Dashboard, and reloads an outdated tab.
(() => {
  const banner = document.createElement("section");
  banner.id = "dllm-banner";
  banner.style.cssText =
    "margin:16px 16px 0;padding:4px 16px;border-left:4px solid #1976d2;" +
    "background:rgba(25,118,210,.1);font-size:14px;overflow-wrap:anywhere";
  document.head.appendChild(document.createElement("style")).textContent = `
    main:has(#dllm-banner.results)
      .MuiGrid-item:has(#graph-timeline, #graph-hyperparameter-importances) { display: none }
    main .MuiGrid-item table { min-width: 0 }`;
  const revisions = new Map();
  let asked = { study: null, at: 0 };
  let shown = null;

  function paragraph(heading, ...content) {
    const line = document.createElement("p");
    line.style.margin = "6px 0";
    line.appendChild(document.createElement("b")).textContent = `${heading}: `;
    line.append(...content);
    return line;
  }

  function link([id, name]) {
    const anchor = document.createElement("a");
    anchor.href = `/dashboard/studies/${id}`;
    anchor.textContent = name;
    anchor.style.cssText = "color:inherit;margin-right:1em";
    return anchor;
  }

  async function fill(study) {
    const answer = await fetch(`/api/studies/${study}/banner`).catch(() => null);
    if (!answer?.ok || study !== asked.study) return;
    const page = await answer.json();
    if (page.revision !== (revisions.get(study) ?? page.revision)) return location.reload();
    revisions.set(study, page.revision);
    if (shown === JSON.stringify(page)) return; // or selected text would be lost
    shown = JSON.stringify(page);
    banner.className = page.is_results ? "results" : "";
    banner.replaceChildren(
      ...Object.entries(page.facts).map(([heading, text]) => paragraph(heading, text)),
      paragraph("See also", ...Object.entries(page.links).map(link)),
    );
  }

  // The dashboard changes pages without loading one, and tells nobody.
  setInterval(() => {
    const study = location.pathname.match(/\/studies\/(\d+)/)?.[1] ?? null;
    if (study !== asked.study) shown = null;
    if (study !== asked.study || Date.now() - asked.at > 3000) {
      asked = { study, at: Date.now() };
      if (study) fill(study);
    }
    if (!shown) banner.remove();
    else if (!banner.isConnected) document.querySelector("main > :first-child")?.after(banner);
  }, 200);
})();
