// A report that lies in its run's folder names that folder by where it lies now, which may not be
// where it was written.
if (location.protocol === "file:") {
  for (const word of document.querySelectorAll("[data-folder]")) {
    const path = decodeURIComponent(new URL(`${word.dataset.folder}/`, location).pathname.slice(0, -1));
    word.textContent = /^[\w@%+=:,./-]+$/.test(path) ? path : `'${path.replaceAll("'", `'"'"'`)}'`;
  }
}
