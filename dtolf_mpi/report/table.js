// The table of results. A result is known by its place in the best-first order, however it is sorted.

// Ids are text, and 9 should still come before 10.
const COLLATOR = new Intl.Collator("en", { numeric: true });

// Missing values go last in both directions, and ties stay best first.
function sortedResults({ full, order }, direction) {
  const missing = (result) => (order ? order[result] === null : full[result] === "");
  const compare = (a, b) => (order ? order[a] - order[b] : COLLATOR.compare(full[a], full[b]));
  return [...full.keys()].sort((a, b) => missing(a) - missing(b) || direction * compare(a, b));
}

class Table {
  constructor(columns, count, onSelect) {
    const places = [...Array(count).keys()];
    const all = [{ name: "#", full: places.map((place) => `${place + 1}`), order: places }, ...columns];
    this.onSelect = onSelect;
    this.head = byId("results").tHead.rows[0];
    this.body = byId("results").tBodies[0];
    this.selected = null;
    for (const column of all) this.addHeader(column);
    this.head.cells[0].ariaSort = "ascending";
    this.rows = places.map((result) => this.addRow(all, result));
    this.body.addEventListener("keydown", (event) => this.onKey(event));
    byId("previous").addEventListener("click", () => this.move(-1));
    byId("next").addEventListener("click", () => this.move(1));
  }

  addHeader(column) {
    const header = append(this.head, "th");
    header.classList.toggle("number", "order" in column);
    append(header, "button", column.name).addEventListener("click", () => this.sort(header, column));
  }

  addRow(columns, result) {
    const row = append(this.body, "tr");
    row.tabIndex = -1;
    row.addEventListener("click", () => this.onSelect(result));
    for (const { full, shown, order } of columns) {
      const cell = append(row, "td", (shown ?? full)[result]);
      cell.title = full[result];
      if (order) cell.className = "number";
    }
    return row;
  }

  sort(header, column) {
    const descending = header.ariaSort === "ascending";
    for (const other of this.head.cells) other.ariaSort = null;
    header.ariaSort = descending ? "descending" : "ascending";
    this.body.replaceChildren(...sortedResults(column, descending ? -1 : 1).map((result) => this.rows[result]));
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
