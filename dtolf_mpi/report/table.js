// The table of results, and the details of one. A result is known by its place in the best-first
// order, however the table is sorted. A column has a cell for each result or else for each record:
// a row of the input that is listed, or that is shown beside one.

// Ids are text, and 9 should still come before 10.
const COLLATOR = new Intl.Collator("en", { numeric: true });
const [PADDING, TEXT_WIDTH, REASON_WIDTH] = [20, 170, 380];

// The one or, for a pair's own columns, two places of a result in a column.
function placesOf(data, column, result) {
  return column.isResult ? [result] : data.table.compared[result].slice(0, data.pairs ? 2 : 1);
}

function cellsOf(data, column, result) {
  return placesOf(data, column, result).map((place) => (column.shown ?? column.full)[place]);
}

// Missing values go last in both directions, and ties stay best first. A result's own record has its number.
function sortedResults({ full, order }, count, direction) {
  const missing = (result) => (order ? order[result] === null : full[result] === "");
  const compare = (a, b) => (order ? order[a] - order[b] : COLLATOR.compare(full[a], full[b]));
  return [...Array(count).keys()].sort((a, b) => missing(a) - missing(b) || direction * compare(a, b));
}

// The least width at which a column is of use, and the width at which nothing is cut.
function widthsOf(data, column, pen) {
  const cells = data.closeUps.flatMap((_, result) => cellsOf(data, column, result));
  const widest = (texts) => PADDING + Math.ceil(Math.max(0, ...texts.map((text) => pen.measureText(text).width)));
  // A heading is bold, and may wrap at its spaces.
  const heading = Math.min(1.12 * widest(column.name.split(" ")), TEXT_WIDTH);
  const most = Math.max(widest(cells) * (column.isScore ? 1.12 : 1), heading);
  return { least: column.order ? most : Math.min(most, column.isReason ? REASON_WIDTH : TEXT_WIDTH), most };
}

// Takes columns by priority while they fit, and shares what is left among those that are cut.
function fitted(columns, room) {
  const widths = new Map();
  for (const column of columns.toSorted((a, b) => a.priority - b.priority)) {
    const isNeeded = column.priority < 2;
    if (column.least > room && !isNeeded) continue;
    widths.set(column, column.least);
    room -= column.least;
  }
  const cut = [...widths.keys()].filter((column) => column.most > column.least);
  const wish = (column) => Math.min(column.most - column.least, 400);
  const wished = cut.reduce((sum, column) => sum + wish(column), 0);
  for (const column of cut) widths.set(column, column.least + wish(column) * Math.min(Math.max(room, 0) / wished, 1));
  return widths;
}

function drawDetails(data, result) {
  const [table, records] = [byId("details"), data.table.compared[result]];
  const names = data.pairs ? ["first", "second"] : ["this row", ...[1, 2, 3].map((place) => `neighbour ${place}`)];
  table.replaceChildren();
  const head = append(append(table, "thead"), "tr");
  for (const name of ["", ...names.slice(0, records.length)]) append(head, "th", name);
  const body = append(table, "tbody");
  for (const { name, full } of data.table.columns.filter((column) => !column.isResult)) {
    const line = append(body, "tr");
    append(line, "th", name);
    for (const record of records) append(line, "td", full[record]);
  }
}

class Table {
  constructor(data, onSelect) {
    const places = [...data.closeUps.keys()];
    const place = { name: "#", full: places.map((each) => `${each + 1}`), order: places, isResult: true, priority: -1 };
    const pen = document.createElement("canvas").getContext("2d");
    pen.font = `13px ${getComputedStyle(document.body).fontFamily}`;
    this.columns = [place, ...data.table.columns].map((column) => ({ ...column, ...widthsOf(data, column, pen) }));
    Object.assign(this, { data, onSelect, selected: null, sortedBy: [this.columns[0], "ascending"] });
    this.head = byId("results").tHead.rows[0];
    this.body = byId("results").tBodies[0];
    this.rows = places.map((result) => this.addRow(result));
    this.fill();
    new ResizeObserver(() => requestAnimationFrame(() => this.fill())).observe(byId("scroller"));
    this.body.addEventListener("keydown", (event) => this.onKey(event));
    byId("previous").addEventListener("click", () => this.move(-1));
    byId("next").addEventListener("click", () => this.move(1));
  }

  addRow(result) {
    const row = append(this.body, "tr");
    row.tabIndex = -1;
    row.addEventListener("click", () => this.onSelect(result));
    return row;
  }

  // Shows the columns that fit the window. The details have them all.
  fill() {
    const room = byId("scroller").clientWidth;
    if (room === this.room) return;
    this.room = room;
    const widths = fitted(this.columns, room);
    const shown = this.columns.filter((column) => widths.has(column));
    const total = [...widths.values()].reduce((sum, width) => sum + width);
    this.head.replaceChildren();
    for (const column of shown) this.addHeader(column).style.width = `${(100 * widths.get(column)) / total}%`;
    this.rows.forEach((row, result) => {
      row.replaceChildren();
      for (const column of shown) this.addCell(row, column, result);
    });
  }

  addHeader(column) {
    const header = append(this.head, "th");
    header.classList.toggle("number", "order" in column);
    header.ariaSort = column === this.sortedBy[0] ? this.sortedBy[1] : null;
    append(header, "button", column.name).addEventListener("click", () => this.sort(header, column));
    return header;
  }

  addCell(row, column, result) {
    const cell = append(row, "td");
    cell.classList.toggle("number", "order" in column);
    cell.classList.toggle("score", "isScore" in column);
    cell.classList.toggle("wraps", "isReason" in column || (!this.data.pairs && column.most > 2 * TEXT_WIDTH));
    for (const place of placesOf(this.data, column, result)) {
      append(cell, "div", (column.shown ?? column.full)[place]).title = column.full[place];
    }
  }

  // Fades the results that a threshold would not list.
  fade(isKept) {
    this.rows.forEach((row, result) => row.classList.toggle("faded", !isKept(result)));
  }

  sort(header, column) {
    const descending = header.ariaSort === "ascending";
    for (const other of this.head.cells) other.ariaSort = null;
    header.ariaSort = descending ? "descending" : "ascending";
    this.sortedBy = [column, header.ariaSort];
    const results = sortedResults(column, this.rows.length, descending ? -1 : 1);
    this.body.replaceChildren(...results.map((result) => this.rows[result]));
    byId("scroller").scrollTop = 0;
    this.enableButtons();
  }

  onKey(event) {
    const all = this.rows.length;
    const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -all, End: all }[event.key];
    if (!step) return;
    event.preventDefault();
    this.move(step);
    this.selected.focus({ preventScroll: true });
  }

  move(step) {
    const place = Math.min(Math.max(this.selected.sectionRowIndex + step, 0), this.rows.length - 1);
    this.onSelect(this.rows.indexOf(this.body.rows[place]));
  }

  // Only the selected row is a tab stop, so that Tab can leave the table.
  highlight(result) {
    if (this.selected) Object.assign(this.selected, { ariaSelected: null, tabIndex: -1 });
    this.selected = Object.assign(this.rows[result], { ariaSelected: "true", tabIndex: 0 });
    this.enableButtons();
    // scrollIntoView would move the whole page, and the pictures out of sight.
    const scroller = byId("scroller");
    const { offsetTop, offsetHeight } = this.selected;
    const least = offsetTop + offsetHeight - scroller.clientHeight;
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, least), offsetTop - this.head.offsetHeight);
  }

  enableButtons() {
    byId("previous").disabled = !this.selected.previousElementSibling;
    byId("next").disabled = !this.selected.nextElementSibling;
  }
}
