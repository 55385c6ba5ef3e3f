for (const view of document.querySelectorAll("main.similarity")) {
  view.querySelector("select").addEventListener("change", ({ target }) => {
    for (const table of view.querySelectorAll("table")) table.hidden = table.dataset.measure !== target.value;
  });
}
