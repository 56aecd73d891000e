// What all parts of the page share. Input text enters only through textContent or plain().

const COLOURS = {
  ink: "#1c2733", grid: "#edf0f4", line: "#c5ced8", blue: "#2f6497", grey: "#a3afbc", mark: "#d9480f",
  sea: "#eaf2f8", land: "#fbfaf6", coast: "#9fb1c1", border: "#d5cfc2",
};

const byId = (id) => document.getElementById(id);
const counted = (number) => number.toLocaleString("en-US");
const rounded = (number, digits) => Number(number.toPrecision(digits));

function append(parent, tag, text = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  return child;
}

function shortened(text, most) {
  const characters = [...text];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}\u2026` : text;
}

// plotly reads tags and entities in every label. It also expands %{...} in a hovertemplate,
// so input text goes in hovertext.
function plain(text) {
  return shortened(text, 50).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function axis(title, more = {}) {
  return {
    title: { text: plain(title), standoff: 8, font: { size: 12 } },
    automargin: true,
    zeroline: false,
    gridcolor: COLOURS.grid,
    linecolor: COLOURS.line,
    exponentformat: "power",
    minexponent: 6,
    ...more,
  };
}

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

function draw(id, traces, layout) {
  const zooms = !layout.xaxis.fixedrange;
  const font = { family: "system-ui, sans-serif", size: 12, color: COLOURS.ink };
  const common = {
    font,
    margin: { l: 10, r: 10, t: zooms ? 28 : 8, b: 10 },
    hovermode: "closest",
    hoverlabel: { bgcolor: "white", bordercolor: COLOURS.line, align: "left", font },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    showlegend: false,
  };
  // The buttons are listed because plotly's own set links to its site.
  return Plotly.react(id, traces, { ...common, ...layout }, {
    responsive: true,
    displaylogo: false,
    displayModeBar: zooms && "hover",
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
    doubleClick: "reset",
    typesetMath: false,
    showTips: false,
  });
}
