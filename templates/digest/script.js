// The page reads fully without this. It adds the slider, the market's filters, downloads and present ages.
// It works out no cost: each position of the slider was ranked and rendered with the page.
"use strict";

const all = (root, selector) => [...root.querySelectorAll(selector)];

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

async function addSlider(slider) {
  const section = slider.closest("section");
  const [input, back] = all(slider, "input, button");
  const parts = all(document, `[data-follows="${section.id}"]`);
  const stops = slider.dataset.stops.split("|");
  const configured = Number(input.defaultValue);
  const views = await unpack(slider.dataset.views);
  views.splice(configured, 0, parts.map((part) => part.innerHTML));

  let shown = configured;
  function show() {
    const stop = input.valueAsNumber;
    const top = input.getBoundingClientRect().top;
    if (stop !== shown) parts.forEach((part, index) => (part.innerHTML = views[stop][index]));
    shown = stop;
    slider.querySelector("b").textContent = stops[stop];
    input.setAttribute("aria-valuetext", `${stops[stop]}. ${section.querySelector(".lead").textContent}`);
    all(section, ".configured").forEach((part) => (part.hidden = stop !== configured));
    back.hidden = stop === configured;
    scrollBy(0, input.getBoundingClientRect().top - top); // the parts above may have changed in height
  }
  input.addEventListener("input", show);
  back.addEventListener("click", () => {
    input.value = configured;
    show();
    input.focus();
  });
  show();
  slider.hidden = false;
}

function addFilters(filters) {
  const [search, provider, inStock] = all(filters, "input, select");
  const [cheapest, every] = all(document, ".cheapest, .every");
  const rows = all(every, "tbody tr");
  const folded = (text) => text.toLowerCase().replace(/[\s-]/g, "");
  const wanted = ({ cells: [gpu, seller, , stock] }) =>
    folded(gpu.textContent).includes(folded(search.value)) &&
    (!provider.value || seller.firstChild.textContent === provider.value) &&
    (!inStock.checked || stock.textContent === "in stock");
  filters.addEventListener("input", () => {
    const active = Boolean(search.value.trim() || provider.value || inStock.checked);
    rows.forEach((row) => (row.hidden = !wanted(row)));
    cheapest.hidden = every.open = active;
    filters.querySelector("[role=status]").textContent = active
      ? `${rows.filter((row) => !row.hidden).length} of ${rows.length} prices`
      : "";
  });
  filters.hidden = false;
}

function addDownload(link) {
  link.href = URL.createObjectURL(new Blob([link.closest("details").querySelector("pre").textContent]));
  link.hidden = false;
}

function age(moment) {
  const minutes = Math.max(Date.now() - Date.parse(moment), 0) / 60000;
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${Math.floor(minutes)} min ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} days ago`;
}

function showAges() {
  all(document, "time").forEach((time) => {
    time.dataset.text ??= time.textContent;
    time.textContent = `${time.dataset.text} (${age(time.dateTime)})`;
  });
  const counted = all(document, "[data-stale-from]");
  const stale = counted.filter((row) => Date.parse(row.dataset.staleFrom) < Date.now());
  stale.forEach((row) => Object.assign(row.querySelector("td span"), { textContent: "stale", className: "bad" }));
  const banner = document.getElementById("outdated");
  banner.hidden = !stale.length;
  if (stale.length) {
    const whose = stale.length === counted.length ? "every source" : `${stale.length} of ${counted.length} sources`;
    const collected = age(document.querySelector("time").dateTime);
    banner.textContent = `This copy is out of date: its newest prices were collected ${collected}, and those of ${whose} have gone stale since.`;
  }
}

showAges();
setInterval(showAges, 60000);
all(document, ".slider").forEach(addSlider);
all(document, ".filters").forEach(addFilters);
all(document, "[download]").forEach(addDownload);
document.addEventListener("click", ({ target }) => {
  if (target.hash?.endsWith("-launch")) document.querySelector(target.hash).closest("details").open = true;
});
