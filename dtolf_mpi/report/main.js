// Fills the page, and keeps the table and the two pictures on the same result.

function describeResults(count, total) {
  if (!count) return "None were found.";
  const extent = count < total ? `The first ${counted(count)} of ${counted(total)}.` : `${counted(count)} in all.`;
  return `${extent} Click a heading to sort. Click a row, or use the arrow keys, for its close-up.`;
}

async function main() {
  const data = JSON.parse(byId("data").textContent);
  const count = data.closeUps.length;
  byId("title").textContent = data.title;
  for (const [name, value] of data.facts) {
    const fact = append(byId("facts"), "div");
    append(fact, "dt", name);
    append(fact, "dd", value);
  }
  byId("results-title").textContent = data.pairs ? "Pairs" : "Outliers";
  byId("results-note").textContent = describeResults(count, data.total);
  byId("close-up-section").hidden = byId("scroller").hidden = !count;

  const table = new Table(data.columns, count, select);
  const ring = await drawOverview(data, select);
  function select(result) {
    table.highlight(result);
    return Promise.all([ring(result), drawCloseUp(data, result)]);
  }
  if (count) await select(0);
  await drawWork(data.work);
  document.querySelector("main").ariaBusy = "false";
}

main();
