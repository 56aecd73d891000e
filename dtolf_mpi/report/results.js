// The two pictures: all rows with the results marked, and one result from close by.

const DENSITY_SCALE = [[0, "#a9c3de"], [0.35, "#759fc8"], [0.7, "#3c71a5"], [1, "#0f2b4a"]];
const COAST_STYLES = {
  land: { fillcolor: COLOURS.land, line: { color: COLOURS.coast, width: 0.7 } },
  lakes: { fillcolor: COLOURS.sea, line: { color: COLOURS.coast, width: 0.4 } },
  borders: { line: { color: COLOURS.border, width: 0.8 } },
};

function segments(ends, colour, width) {
  const points = ends.flatMap((pair) => [...pair, [null, null]]);
  return scatter(points, { mode: "lines", line: { color: colour, width }, hoverinfo: "skip", showlegend: false });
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

// A map of Fiji runs on past 180 degrees, and its labels must not.
function longitudeLabels(first, [low, high]) {
  const [labels, label] = [{}, (tenths) => `${tenths / 10}`.replace("-", "\u2212")];
  for (let tenths = Math.floor(low - 180) * 10; tenths < (high + 180) * 10; tenths++) {
    if (tenths >= first * 10 && tenths <= first * 10 + 3600) continue;
    labels[label(tenths)] = label(tenths - 3600 * Math.floor((tenths - first * 10) / 3600));
  }
  return labels;
}

// The axes of a chart or a close-up, and any map beneath it.
function planeLayout(data, { axes, ratio, firstLongitude, coast }, view, more) {
  const coasts = Object.entries(data.charts[coast]?.coasts ?? {});
  const showgrid = !coasts.length;
  const labels = firstLongitude === null ? {} : { labelalias: longitudeLabels(firstLongitude, view[0]) };
  const shape = ratio === null ? {} : { scaleanchor: "x", scaleratio: ratio };
  return {
    xaxis: axis(axes[0], { range: [...view[0]], showgrid, nticks: 8, ...labels }),
    yaxis: axis(axes[1], { range: [...view[1]], showgrid, nticks: 7, visible: axes[1] !== "", ...shape }),
    plot_bgcolor: coasts.length ? COLOURS.sea : "white",
    shapes: coasts.filter(([, path]) => path).map(([kind, path]) => (
      { type: "path", path, layer: "below", fillrule: "nonzero", ...COAST_STYLES[kind] }
    )),
    ...more,
  };
}

function resultLabel(data, result) {
  const lines = data.table.columns
    .filter((column) => column.priority < 6 && !column.isReason)
    .map((column) => `${plain(column.name)}: ${plain(cellsOf(data, column, result).join(" / "))}`);
  return [`<b>#${result + 1}</b>`, ...lines].join("<br>");
}

// A wild value waits at the edge, since it would shrink the data to a dot.
function pinned(value, [low, high]) {
  const inset = (high - low) * 0.03;
  return value === null ? null : Math.min(Math.max(value, low + inset), high - inset);
}

class Overview {
  constructor(data, onSelect) {
    Object.assign(this, { data, onSelect, chart: null, result: null });
    const menu = byId("chart");
    for (const { name } of data.charts) append(menu, "option", shortened(name, 70));
    menu.hidden = data.charts.length < 2;
    menu.addEventListener("change", () => this.show(menu.selectedIndex, this.result));
  }

  // Rings a result, if there is one.
  async show(chart, result) {
    const [previous, plot] = [this.chart, byId("overview")];
    Object.assign(this, { chart, result });
    byId("chart").selectedIndex = chart;
    if (chart !== previous) await this.drawChart(this.data.charts[chart]);
    if (previous === null) {
      plot.on("plotly_click", ({ points }) => this.onSelect(points[0].customdata, this.chart));
    }
    const { x, y } = scatter(this.places[this.result] ?? []);
    return Plotly.restyle(plot, { x: [x], y: [y] }, plot.data.length - 1);
  }

  drawChart(chart) {
    const [{ data }, { extent, marks }] = [this, chart];
    this.places = marks.map((ends) => ends.map((point) => point.map((value, side) => pinned(value, extent[side]))));
    // The best come last, to be drawn on top.
    const dots = this.places.flatMap((ends, result) => ends.map((place, end) => (
      { result, place, far: place.some((value, side) => value !== marks[result][end][side]) }
    ))).reverse();
    const [small, large] = marks.length > 200 ? [4, 9] : [6, 11];
    const rows = chart.dots && scatter(chart.dots, {
      name: "rows",
      hoverinfo: "skip",
      marker: { color: COLOURS.blue, opacity: 0.45, size: chart.dots.length > 1000 ? 3 : 5 },
    });
    const traces = [
      rows ?? densityTrace(chart.density, extent),
      segments(data.pairs ? this.places : [], COLOURS.mark, 1),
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
        hoverinfo: "skip",
        marker: { symbol: "circle-open", size: 20, color: COLOURS.ink, line: { width: 2 } },
      }),
    ];
    byId("overview-note").textContent = [
      rows ? "Each blue dot is a row." : "Darker blue means more rows.",
      marks.length ? `Click an orange ${data.pairs ? "pair" : "outlier"} for its close-up; drag to zoom.` : "",
      dots.some((dot) => dot.far) ? "Diamonds lie beyond the edge." : "",
    ].join(" ");
    return draw("overview", traces, planeLayout(data, chart, extent));
  }
}

function viewAround(points) {
  return [0, 1].map((side) => {
    const values = points.map((point) => point[side]).filter((value) => value !== null);
    const [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 0];
    const margin = 0.07 * (high - low) || Math.max(0.5, Math.abs(low) * 1e-6);
    return [low - margin, high + margin];
  });
}

function drawCloseUp(data, result) {
  const closeUp = data.closeUps[result];
  const { axes, marks, around, rows, isNeighbour } = closeUp;
  const others = around.map((point, index) => ({ point, row: rows[index], near: isNeighbour[index] }));
  const neighbours = others.filter((other) => other.near);
  const position = (point) => point.map((value, side) => `${plain(axes[side])}: ${rounded(value ?? NaN, 9)}`);
  const group = (name, members, color, size) => scatter(members.map((member) => member.point), {
    name,
    hovertext: members.map(({ row, point }) => [`<b>row ${row}</b>`, ...position(point)].join("<br>")),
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
      group("other rows nearby", others, COLOURS.grey, 6),
      mark(0, "first", "circle", 10),
      mark(1, "second", "circle-open", 16),
    ]
    : [
      segments(neighbours.map(({ point }) => [marks[0], point]), "rgba(47, 100, 151, 0.18)", 1),
      group("the next nearest", others.filter((other) => !other.near), COLOURS.grey, 6),
      group("its neighbours", neighbours, COLOURS.blue, 7),
      mark(0, "outlier", "circle", 13),
    ];
  const view = viewAround([...marks, ...around]);
  return draw("close-up", traces, planeLayout(data, closeUp, view, {
    // Room for most labels. Margins that follow the labels shift the ranges, and so the labels again.
    margin: { l: 66, r: 10, t: 28, b: 46 },
    showlegend: true,
  }));
}
