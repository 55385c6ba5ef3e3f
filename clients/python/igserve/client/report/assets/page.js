const NAMES_IN_A_CHAIN = 3;

function showPage(view) {
  const elements = new Map();
  const top = { children: [] };
  for (const [key, [parent, name, node, total]] of Object.entries(JSON.parse(view.querySelector("script").textContent))) {
    const element = { name, node, total, children: [], spans: [] };
    elements.set(Number(key), element);
    (elements.get(parent) ?? top).children.push(element);
  }
  const elementOf = new Map(); // of each span in the page, and each row beside it
  for (const span of view.querySelectorAll("[data-element]")) {
    elementOf.set(span, elements.get(Number(span.dataset.element)));
    elementOf.get(span).spans.push(span);
  }
  const rows = new Map([...view.querySelectorAll("[data-node]")].map((row) => [Number(row.dataset.node), row]));
  for (const element of elements.values()) if (rows.has(element.node)) elementOf.set(rows.get(element.node), element);

  function spansBelow(element) {
    const family = [element];
    for (const member of family) for (const child of member.children) family.push(child);
    return family.flatMap((member) => member.spans);
  }

  // What stands for the same node or section as `target`: [in the page, beside it].
  function counterparts(target) {
    const source = target.closest("[data-element], [data-node], .total");
    const element = elementOf.get(source);
    if (!element) return [[], []];
    if (source.matches(".total")) return [spansBelow(element), [source]];
    return [element.spans, rows.has(element.node) ? [rows.get(element.node)] : []];
  }

  const marked = { pointed: [], chosen: [] };
  function mark(name, target) {
    const found = counterparts(target);
    for (const item of marked[name]) item.classList.remove(name);
    marked[name] = found.flat();
    for (const item of marked[name]) item.classList.add(name);
    return found;
  }

  function choose({ target }) {
    const [[span], [row]] = mark("chosen", target);
    const isInPage = target.closest("article");
    if (isInPage && row) showTab("nodes");
    (isInPage ? row : span)?.scrollIntoView({ block: "center", container: "nearest" });
  }

  function showTab(name) {
    for (const tab of view.querySelectorAll("[role=tab]")) {
      tab.ariaSelected = tab.dataset.shows === name;
      view.querySelector(`.${tab.dataset.shows}`).hidden = tab.dataset.shows !== name;
    }
  }

  const totals = view.querySelector(".totals");
  const largest = [...elements.values()].reduce((most, { total }) => Math.max(most, Math.abs(total)), 0) || 1;

  // A wrapper with one child has that child's total, so such chains share a line. Branches are built when opened.
  function addBranch(parent, element, opens) {
    const names = [element.name];
    while (element.node === null && element.children.length === 1) names.push((element = element.children[0]).name);
    const branch = parent.appendChild(document.createElement("details"));
    const line = branch.appendChild(document.createElement("summary"));
    const add = (tag, textContent) => line.appendChild(Object.assign(document.createElement(tag), { textContent }));
    const share = (100 * Math.abs(element.total)) / largest;
    add("b", `${element.total < 0 ? "" : "+"}${element.total.toFixed(3)}`).style.background =
      `linear-gradient(to right, var(${element.total < 0 ? "--against" : "--for"}) ${share}%, #f1f3f5 0)`;
    const shown = names.length > NAMES_IN_A_CHAIN ? [names[0], "…", names.at(-1)] : names;
    add("code", shown.join(" › ")).title = names.join(" › ");
    add("bdi", spansBelow(element).slice(0, 8).map((span) => span.textContent.slice(0, 80)).join(" "));
    line.className = element.children.length ? "total" : "total leaf";
    elementOf.set(line, element);
    const fill = () => element.children.forEach((child) => addBranch(branch, child, opens - 1));
    branch.addEventListener("toggle", fill, { once: true });
    branch.open = opens > 0 && element.children.length < 100;
  }

  if (totals) top.children.forEach((element) => addBranch(totals, element, 2));
  view.addEventListener("mouseover", ({ target }) => mark("pointed", target));
  view.addEventListener("click", (event) => (event.target.dataset.shows ? showTab(event.target.dataset.shows) : choose(event)));
  view.addEventListener("keydown", (event) => event.key === "Enter" && event.target.dataset.node && choose(event));
}

document.querySelectorAll("main.page:has(> script)").forEach(showPage);
