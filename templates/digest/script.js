// The page reads fully without this. It adds sorting, filtering and the slider, and never writes markup.
"use strict";

const all = (root, selector) => [...root.querySelectorAll(selector)];
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

function usd(amount) {
  const digits = amount >= 999.995 ? 0 : amount >= 0.1 || amount === 0 ? 2 : 4;
  return "$" + amount.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

// Keep in step with short_usd in svg.py.
function shortUsd(exact) {
  const amount = Number(exact.toPrecision(exact < 0.1 ? 2 : exact >= 10 && exact < 100 ? 4 : 3));
  if (amount > 0 && amount < 0.01) return Number((amount * 100).toPrecision(2)) + "¢";
  for (const [size, suffix] of [[1e12, "T"], [1e9, "B"], [1e6, "M"], [1e3, "k"]]) {
    if (amount >= size) return "$" + Number((amount / size).toPrecision(3)) + suffix;
  }
  return "$" + (/\.\d$/.test(amount) ? amount.toFixed(2) : amount);
}

function sortValue(cell, numeric) {
  const text = cell.dataset.v ?? cell.textContent.trim();
  if (!numeric) return text || null;
  const figure = parseFloat(text.replace("−", "-").replace(/[$,]/g, ""));
  return Number.isNaN(figure) ? null : figure;
}

function sortBy(table, header) {
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const numeric = header.matches(".n, .seller");
  all(table, "[aria-sort]").forEach((other) => other.removeAttribute("aria-sort"));
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const rows = [...table.tBodies[0].rows].map((row) => [sortValue(row.cells[header.cellIndex], numeric), row]);
  rows.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return sign * (numeric ? a - b : a.localeCompare(b, "en", { numeric: true }));
  });
  table.tBodies[0].append(...rows.map(([, row]) => row));
}

// Long tables start folded. Returns the function that shows the right rows.
function addFilter(table) {
  const rows = () => [...table.tBodies[0].rows];
  const region = table.parentElement;
  let limit = Number(table.dataset.fold ?? Infinity);
  const input = make("input", { type: "search", placeholder: "Filter", ariaLabel: `Filter: ${region.ariaLabel}` });
  const status = make("span", { className: "note", role: "status" });
  const more = make("button", { type: "button", textContent: "Show more" });
  const tools = make("div", { className: "tools", hidden: rows().length < 6 });
  tools.append(input, status, more);
  region.before(tools);

  function show() {
    const words = input.value.toLowerCase().split(/\s+/);
    const matching = rows().filter((row) => words.every((word) => row.textContent.toLowerCase().includes(word)));
    const shown = matching.slice(0, limit);
    rows().forEach((row) => (row.hidden = !shown.includes(row)));
    status.textContent = shown.length < rows().length ? `${shown.length} of ${rows().length} rows` : "";
    more.hidden = shown.length === matching.length;
  }
  input.addEventListener("input", show);
  more.addEventListener("click", () => {
    limit = Infinity;
    show();
    region.focus({ preventScroll: true });
  });
  show();
  return show;
}

function enhanceTable(table) {
  const show = addFilter(table);
  for (const header of all(table, "thead th:not(.fixed)")) {
    const button = make("button", { type: "button" });
    button.append(...header.childNodes);
    header.append(button);
    button.addEventListener("click", () => {
      sortBy(table, header);
      show();
    });
  }
}

// Redraws u_curve (charts.py) for another cost of waiting.
function moveColumns(group, places, wait, winner) {
  const top = Number(group.dataset.top);
  const bottom = Number(group.dataset.bottom);
  const columns = all(group, ".column").map((element) => {
    const setups = JSON.parse(element.dataset.setups).map(([invoice, days, count, time]) => {
      return { element, invoice, days, count, time, total: invoice + days * wait };
    });
    return setups.reduce((best, setup) => (setup.total < best.total ? setup : best));
  });
  const quarter = Math.min(Math.max(...columns.map((column) => column.total)), 4 * winner.total) / 4;
  const power = 10 ** Math.floor(Math.log10(quarter));
  const step = power * [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].find((times) => times * power >= quarter * (1 - 1e-9));
  const y = (amount) => bottom - Math.min(amount / (4 * step), 1) * (bottom - top);
  all(group.ownerSVGElement, ".tick").forEach((tick, index) => (tick.textContent = shortUsd(index * step)));

  columns.sort((a, b) => b.days - a.days).forEach(({ element, invoice, total, count, time }, index) => {
    const part = (name) => element.querySelector("." + name);
    element.setAttribute("transform", places[index]);
    element.classList.toggle("best", element.dataset.gpu === winner.gpu);
    element.classList.toggle("cut", total > 4 * step);
    for (const [name, upper, lower] of [["invoice", y(invoice), bottom], ["waiting", y(total), y(invoice)]]) {
      part(name).setAttribute("y", upper);
      part(name).setAttribute("height", lower - upper);
    }
    part("total").setAttribute("y", y(total) - 3.4);
    part("total").textContent = shortUsd(total);
    part("count").textContent = count;
    part("time").textContent = time;
  });
  const described = columns.map(({ element, count, total }) => `${count} × ${element.dataset.gpu}: ${usd(total)}`);
  group.ownerSVGElement.ariaLabel = described.join("; ");
}

function enhanceSlider(slider) {
  const section = slider.closest("section");
  const input = slider.querySelector("input");
  const stops = JSON.parse(slider.dataset.stops);
  const rows = all(section, ".switches tbody tr");
  const group = section.querySelector(".columns");
  const places = all(group, ".column").map((column) => column.getAttribute("transform"));
  const configured = stops[input.defaultValue];

  function update() {
    const wait = stops[input.value];
    const own = wait === configured;
    const row = own ? rows[slider.dataset.row] : rows.findLast((each) => Number(each.dataset.from) <= wait);
    const total = Number(row.dataset.invoice) + Number(row.dataset.days) * wait;
    const perDay = `${usd(wait).replace(".00", "")} a day`;
    rows.forEach((each) => each.classList.toggle("best", each === row));
    input.setAttribute("aria-valuetext", perDay);
    slider.querySelector("b").textContent = perDay;
    slider.querySelector("small").textContent = own ? "(as configured)" : `(configured: ${usd(configured)})`;
    slider.querySelector("output").textContent = `${row.cells[1].textContent} wins at ${usd(total)} in all.`;
    moveColumns(group, places, wait, { gpu: row.dataset.gpu, total });
  }
  input.addEventListener("input", update);
  slider.hidden = false;
  update();
}

// A page that is forwarded, or whose daemon has stopped, must not pass for today's.
function warnIfOld(banner) {
  const days = Math.floor((Date.now() - Date.parse(banner.dataset.written)) / 864e5);
  banner.textContent = `This page was written ${days} days ago. Prices and stock may have moved since.`;
  banner.hidden = days < 2;
}

all(document, "table.sortable").forEach(enhanceTable);
all(document, ".slider").forEach(enhanceSlider);
warnIfOld(document.querySelector("[data-written]"));
