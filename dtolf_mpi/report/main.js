// Fills the page, and keeps the table, the pictures and the details on the same result.

function describeResults(count, total) {
  if (!count) return "None were found.";
  const extent = count < total ? `The first ${counted(count)} of ${counted(total)}. ` : "";
  return `${extent}Click a row, or use the arrow keys, to see it below. Click a heading to sort.`;
}

function nameResult(data, result) {
  const { columns, ids, row } = data.table;
  const labels = placesOf(data, columns[row], result).map((record) => {
    const id = columns.slice(0, ids).map((column) => column.full[record]).find(Boolean);
    return id ? shortened(id, 40) : `row ${columns[row].full[record]}`;
  });
  const name = `#${result + 1}, ${labels.join(" and ")}`;
  const beside = `beside its nearest neighbours${data.hasReference ? " in the reference" : ""}`;
  byId("close-up-title").textContent = name;
  byId("details-title").textContent = `${name}, ${data.pairs ? "in full" : beside}`;
  byId("close-up-note").textContent = data.table.columns.find((column) => column.isReason)?.full[result] ?? "";
}

async function main() {
  const data = JSON.parse(byId("data").textContent);
  const count = data.closeUps.length;
  byId("title").textContent = data.title;
  for (const [name, value] of data.facts) {
    append(byId("facts"), "dt", name);
    append(byId("facts"), "dd", value);
  }
  byId("meaning").textContent = data.meaning;
  byId("settings").textContent = `Made by dtolf-mpi, with ${data.settings.join("; ")}. Rows are numbered from 0.`;
  byId("credit").textContent = data.credit;
  byId("results-title").textContent = data.pairs ? "Pairs" : "Outliers";
  byId("results-note").textContent = describeResults(count, data.total);
  for (const id of ["close-up-section", "details-section", "scroller"]) byId(id).hidden = !count;
  const hasChoice = data.scores.counts.length > 1;
  byId("scores-section").hidden = !hasChoice;
  // A chart cannot be drawn while it is folded away.
  if (data.work) byId("work").addEventListener("toggle", () => drawWork(data.work), { once: true });
  else byId("work").remove();

  const [table, overview] = [new Table(data, select), new Overview(data, select)];
  function select(result, chart = data.closeUps[result].chart) {
    table.highlight(result);
    nameResult(data, result);
    drawDetails(data, result);
    return Promise.all([overview.show(chart, result), drawCloseUp(data, result)]);
  }
  if (hasChoice) await offerThreshold(data, table);
  await (count ? select(0) : overview.show(0, null));
  document.querySelector("main").ariaBusy = "false";
}

main();
