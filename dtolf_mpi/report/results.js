// The two pictures: all data with the results marked, and one result from close by.

const DENSITY_SCALE = [[0, "#d3e0ee"], [0.35, "#8db1d3"], [0.7, "#3c71a5"], [1, "#0f2b4a"]];

function scatter(points, more) {
  return {
    type: "scatter",
    mode: "markers",
    x: points.map((point) => point[0]),
    y: points.map((point) => point[1]),
    hoverinfo: "text",
    ...more,
  };
}

function segments(ends, colour, width) {
  const points = ends.flatMap((pair) => [...pair, [null, null]]);
  return scatter(points, { mode: "lines", line: { color: colour, width }, hoverinfo: "skip", showlegend: false });
}

function firstCells(data, result, count) {
  return data.columns.slice(0, count).map(({ name, shown, full }) => [name, (shown ?? full)[result]]);
}

function resultLabel(data, result) {
  const lines = firstCells(data, result, 8).map(([name, cell]) => `${plain(name)}: ${plain(cell)}`);
  return [`<b>#${result + 1}</b>`, ...lines].join("<br>");
}

// A constant column has bins of no width.
function widened([low, high]) {
  const half = Math.max(0.5, Math.abs(low) * 1e-6);
  return high > low ? [low, high] : [low - half, low + half];
}

function densityTrace(density, [[left, right], [bottom, top]]) {
  const dx = (right - left) / density[0].length;
  const dy = (top - bottom) / density.length;
  const most = Math.log10(Math.max(10, ...density.map((line) => Math.max(...line))));
  const powers = Array.from({ length: Math.floor(most) + 1 }, (_, power) => power);
  const compact = new Intl.NumberFormat("en-US", { notation: "compact" });
  return {
    type: "heatmap",
    z: density.map((line) => line.map((count) => (count ? Math.log10(count) : null))),
    x0: left + dx / 2, dx, y0: bottom + dy / 2, dy,
    zmin: 0,
    zmax: most,
    colorscale: DENSITY_SCALE,
    hoverinfo: "skip", // or a bin would take the clicks meant for a mark
    colorbar: {
      title: { text: "rows per bin", side: "right" },
      tickvals: powers,
      ticktext: powers.map((power) => compact.format(10 ** power)),
      thickness: 10,
      outlinewidth: 0,
      xpad: 4,
    },
  };
}

// The range grows to hold nearby marks only: one wild value would shrink the data to a dot.
function viewRange([low, high], values) {
  const reach = (high - low) / 2;
  const near = values.filter((value) => value !== null && value >= low - reach && value <= high + reach);
  const [least, most] = [Math.min(low, ...near), Math.max(high, ...near)];
  const pad = (most - least) * 0.04;
  return [least - pad, most + pad];
}

function pinned(value, [low, high]) {
  const inset = (high - low) * 0.015;
  return value === null ? null : Math.min(Math.max(value, low + inset), high - inset);
}

// Returns a function that rings one result.
async function drawOverview(data, onSelect) {
  const { axes, density, marks } = data.picture;
  const extent = data.picture.extent.map(widened);
  const view = extent.map((range, side) => viewRange(range, marks.flat().map((point) => point[side])));
  const places = marks.map((ends) => ends.map((point) => point.map((value, side) => pinned(value, view[side]))));
  // The best come last, to be drawn on top.
  const dots = places.flatMap((ends, result) => ends.map((place, end) => (
    { result, place, far: place.some((value, side) => value !== marks[result][end][side]) }
  ))).reverse();
  const [small, large] = marks.length > 200 ? [4, 9] : [7, 11];
  const traces = [
    densityTrace(density, extent),
    segments(data.pairs ? places : [], COLOURS.mark, 1),
    scatter(dots.map((dot) => dot.place), {
      name: "results",
      customdata: dots.map((dot) => dot.result),
      hovertext: dots.map((dot) => resultLabel(data, dot.result)),
      marker: {
        color: COLOURS.mark,
        opacity: 0.9,
        size: dots.map((dot) => (dot.far ? large : small + (large - small) / (1 + dot.result / 10))),
        symbol: dots.map((dot) => (dot.far ? "diamond-open" : "circle")),
        line: { color: "white", width: dots.map((dot) => (dot.far ? 2 : 0.7)) },
      },
    }),
    scatter([], {
      name: "selected",
      cliponaxis: false,
      hoverinfo: "skip",
      marker: { symbol: "circle-open", size: 20, color: COLOURS.ink, line: { width: 2 } },
    }),
  ];
  byId("overview-note").textContent = [
    "Density on a log scale.",
    marks.length ? `Click ${data.pairs ? "a pair" : "an outlier"} for its close-up; drag to zoom.` : "",
    dots.some((dot) => dot.far) ? "Diamonds lie far beyond the edge." : "",
  ].join(" ");
  const plot = await draw("overview", traces, {
    xaxis: axis(axes[0], { range: view[0], showgrid: false }),
    yaxis: axis(axes[1], { range: view[1], showgrid: false }),
  });
  plot.on("plotly_click", ({ points }) => onSelect(points[0].customdata));
  return (result) => {
    const { x, y } = scatter(places[result]);
    return Plotly.restyle(plot, { x: [x], y: [y] }, traces.length - 1);
  };
}

function drawCloseUp(data, result) {
  const { axes, marks, around, rows, isNeighbour } = data.closeUps[result];
  const others = around.map((point, index) => ({ point, row: rows[index], near: isNeighbour[index] }));
  const neighbours = others.filter((other) => other.near);
  const position = (point) => point.map((value, side) => `${plain(axes[side])}: ${value}`).join("<br>");
  const group = (name, members, color, size) => scatter(members.map((member) => member.point), {
    name,
    hovertext: members.map(({ row, point }) => `<b>row ${row}</b><br>${position(point)}`),
    marker: { color, size },
  });
  const mark = (end, name, symbol, size) => scatter([marks[end]], {
    name,
    hovertext: resultLabel(data, result),
    marker: { color: COLOURS.mark, symbol, size, line: { color: "white", width: 1.5 } },
  });
  // One end of a pair is a ring, so that both show where they coincide.
  const traces = data.pairs
    ? [
      segments([marks], COLOURS.mark, 1.5),
      group("others", others, COLOURS.grey, 6),
      mark(0, "row a", "circle", 10),
      mark(1, "row b", "circle-open", 16),
    ]
    : [
      segments(neighbours.map(({ point }) => [marks[0], point]), "rgba(47, 100, 151, 0.18)", 1),
      group("others", others.filter((other) => !other.near), COLOURS.grey, 6),
      group("neighbours", neighbours, COLOURS.blue, 7),
      mark(0, "outlier", "circle", 13),
    ];
  const cells = firstCells(data, result, 3).map((cell) => shortened(cell.join(" "), 40));
  byId("close-up-note").textContent = [`#${result + 1}`, ...cells].join(" \u00b7 ");
  return draw("close-up", traces, {
    xaxis: axis(axes[0], { nticks: 6 }),
    yaxis: axis(axes[1], { nticks: 6, scaleanchor: "x", scaleratio: 1 }),
    // Room for most labels. Margins that follow the labels shift the ranges, and so the labels again.
    margin: { l: 76, r: 28, t: 36, b: 52 },
    showlegend: true,
  });
}
