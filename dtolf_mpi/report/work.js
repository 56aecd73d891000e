// What the job cost, by phase and by rank.

const PHASE_COLOURS = [
  "#2f6497", "#8db1d3", "#2b8a7e", "#e0a63c", "#c8603c", "#8468a8", "#a3afbc", "#8dbb6b", "#d391ab", "#5a6877",
];

function amount(value, unit) {
  if (unit === "") return counted(Math.round(value));
  if (unit === "s") return value < 1 ? `${rounded(value * 1000, 3)} ms` : `${rounded(value, 3)} s`;
  const power = Math.min(Math.floor(Math.log10(Math.max(rounded(value, 3), 1)) / 3), 5);
  return `${rounded(value / 1000 ** power, 3)} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

function drawBars(id, names, values, labels, ...overlays) {
  const bars = {
    type: "bar",
    orientation: "h",
    x: values,
    y: [...names.keys()],
    text: labels,
    textposition: "outside",
    cliponaxis: false,
    constraintext: "none",
    hoverinfo: "skip",
    marker: { color: "#8db1d3" },
  };
  return draw(id, [bars, ...overlays], {
    xaxis: { visible: false, fixedrange: true, range: [0, Math.max(...values) || 1] },
    yaxis: axis("", {
      tickvals: bars.y,
      ticktext: names.map(plain),
      ticklabelstandoff: 6,
      range: [names.length - 0.5, -0.5],
      showgrid: false,
      fixedrange: true,
    }),
    margin: { l: 10, r: 12 + 7 * Math.max(0, ...labels.map((label) => label.length)), t: 8, b: 8 },
    bargap: 0.35,
  });
}

function drawLoad(id, work, { name, unit, stacked, ranks, amounts, mean, most }) {
  const bars = [...ranks.keys()];
  const traces = amounts.map((values, part) => {
    const label = plain(stacked ? work.phases[part] : name);
    return {
      type: "bar",
      name: label,
      x: bars,
      y: values,
      hoverinfo: "text",
      hovertext: values.map((value, bar) => `<b>rank ${ranks[bar]}</b><br>${label}: ${amount(value, unit)}`),
      marker: { color: PHASE_COLOURS[part % PHASE_COLOURS.length] },
    };
  });
  const summary = `Mean ${amount(mean, unit)}, largest ${amount(most, unit)}.`;
  const grouped = ` Each bar is the largest of up to ${Math.ceil(work.ranks / ranks.length)} ranks.`;
  byId(`${id}-note`).textContent = summary + (ranks.length < work.ranks ? grouped : "");
  const ticks = bars.filter((bar) => bar % Math.ceil(bars.length / 8) === 0);
  const slack = Math.max(0, 4 - bars.length) / 2; // or two ranks' bars would fill the chart
  return draw(id, traces, {
    xaxis: axis("rank", {
      tickvals: ticks,
      ticktext: ticks.map((bar) => `${ranks[bar]}`),
      range: [-0.5 - slack, bars.length - 0.5 + slack],
      showgrid: false,
      fixedrange: true,
    }),
    yaxis: axis("", {
      range: [0, most * 1.05 || 1],
      exponentformat: "SI",
      minexponent: 3,
      ticklabelstandoff: 4,
      ticksuffix: unit,
      fixedrange: true,
    }),
    barmode: "stack",
    showlegend: stacked,
  });
}

function drawWork(work) {
  const { phases, slowest, mean, bytes, rows, elimination, loads } = work;
  const means = scatter(mean.map((seconds, phase) => [seconds, phase]), {
    hovertext: mean.map((seconds) => `mean ${amount(seconds, "s")}`),
    marker: { symbol: "line-ns-open", size: 10, color: COLOURS.ink, line: { width: 1.5 } },
  });
  byId("phase-time-note").textContent = `The slowest of ${counted(work.ranks)} ranks; the tick is their mean.`;
  const counts = elimination.map(([, count]) => count);
  // Rounded down, so that 100% means every row.
  const share = (count) => (rows ? ` (${Math.floor((1000 * count) / rows) / 10}%)` : "");
  const measure = byId("measure");
  const drawMeasure = () => drawLoad("rank-load", work, loads[measure.selectedIndex]);
  for (const load of loads) append(measure, "option", load.name);
  measure.addEventListener("change", drawMeasure);
  return Promise.all([
    drawBars("phase-time", phases, slowest, slowest.map((value) => amount(value, "s")), means),
    drawBars("phase-bytes", phases, bytes, bytes.map((value) => amount(value, "B"))),
    drawBars("elimination", elimination.map(([name]) => name), counts, counts.map((n) => counted(n) + share(n))),
    drawLoad("rank-time", work, work.time),
    drawMeasure(),
  ]);
}
