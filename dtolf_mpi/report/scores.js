// The histogram of scores, and the threshold that a reader chooses on it.

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

// The least and the most rows that can score above a value. They differ where it cuts a bin,
// unless the list reaches down to it.
function countAbove({ lows, highs, counts, infinite, listed, weights }, value) {
  const known = sum(weights.filter((_, place) => listed[place] > value));
  const binned = (edges) => (value >= listed.at(-1) ? 0 : sum(counts.filter((_, bin) => edges[bin] > value)));
  return [lows, highs].map((edges) => infinite + Math.max(known, binned(edges)));
}

function describeThreshold(data, value) {
  const { scores } = data;
  if (data.pairs) {
    // Up to the radius of the run, its list is complete, unless --top has cut it.
    const isCovered = scores.given !== null && !scores.isCut && value <= scores.given;
    const isRadius = isCovered && value === scores.given;
    const count = isRadius ? data.total : scores.listed.filter((distance) => distance <= value).length;
    const isKnown = value < scores.listed.at(-1) || isRadius || (isCovered && scores.listed.length === data.total);
    return `${isKnown ? "" : "at least "}${counted(count)} pair${count === 1 ? "" : "s"}`;
  }
  const [least, most] = countAbove(scores, value);
  const all = sum(scores.counts) + scores.infinite;
  const count = least < most ? `${counted(least)} to ${counted(most)}` : counted(most);
  return `${count} of ${counted(all)} rows (${rounded((100 * most) / all, 2)}%)`;
}

// A round value that keeps the whole list, and as little else as can be known.
function firstThreshold({ pairs, scores: { given, listed, edges } }, digits) {
  if (given !== null) return given;
  const last = listed.at(-1) ?? edges.at(-1);
  const step = 10 ** (Math.floor(Math.log10(last || 1)) + 1 - digits);
  return rounded(step * (pairs ? Math.ceil(last / step) : Math.max(Math.ceil(last / step) - 1, 0)), digits);
}

// The outline of the bars between two values.
function barsBetween({ edges, bars }, low, high, colour, name) {
  const points = bars.flatMap((count, bar) => {
    const [left, right] = [Math.max(edges[bar], low), Math.min(edges[bar + 1], high)];
    return count && left < right ? [[left, 0.5], [left, count], [right, count], [right, 0.5]] : [];
  });
  return scatter(points, { name, mode: "none", fill: "toself", fillcolor: colour, hoverinfo: "skip" });
}

function drawScores(data, value) {
  const { scores } = data;
  const { edges, bars, isLog, name, unit } = scores;
  const colours = data.pairs ? [COLOURS.mark, "#8db1d3"] : ["#8db1d3", COLOURS.mark];
  const most = Math.max(...bars, 2) * 1.5;
  const ticks = roundValues([0, Math.log10(most)]).filter((_, place) => most < 100 || place % 3 === 0);
  const compact = new Intl.NumberFormat("en-US", { notation: "compact" });
  const range = [edges[0], edges.at(-1)].map((edge) => (isLog ? Math.log10(edge) : edge));
  const decades = range[1] - range[0];
  return draw("scores", [
    barsBetween(scores, -Infinity, value, colours[0], "below"),
    barsBetween(scores, value, Infinity, colours[1], "above"),
    scatter([[value, 0.5], [value, most]], { mode: "lines", line: { color: COLOURS.ink, width: 1 }, hoverinfo: "skip" }),
  ], {
    xaxis: axis(unit ? `${name}, in ${unit}` : name, {
      type: isLog ? "log" : "linear",
      range,
      ...(isLog && decades < 2.5 ? { tickvals: roundValues(range) } : {}),
      ...(isLog && decades >= 2.5 ? { dtick: Math.ceil(decades / 6) } : {}),
      tickangle: 0,
      fixedrange: true,
      showgrid: false,
      ticks: "outside",
      tickcolor: COLOURS.line,
      automargin: false,
    }),
    yaxis: axis(`${data.pairs ? "pairs" : "rows"}, on a log scale`, {
      type: "log",
      range: [Math.log10(0.5), Math.log10(most)],
      tickvals: ticks,
      ticktext: ticks.map(compact.format),
      fixedrange: true,
      automargin: false,
    }),
    margin: { l: 60, r: 10, t: 4, b: 44 },
  });
}

// 1, 2, 5, 10 and so on, between two logarithms.
function roundValues([low, high]) {
  const powers = Array.from({ length: Math.ceil(high - low) + 1 }, (_, place) => Math.floor(low) + place);
  return powers.flatMap((power) => [1, 2, 5].map((digit) => Number(`${digit}e${power}`)));
}

function offerThreshold(data, table) {
  const { edges, isLog, infinite, suffix, listed } = data.scores;
  const [slider, box] = [byId("slider"), byId("threshold")];
  const [there, back] = isLog ? [Math.log, Math.exp] : [Number, Number];
  const [low, high] = [edges[0], edges.at(-1)].map(there);
  const [shown, digits] = [data.closeUps.length, edges.at(-1) < 2 * edges[0] ? 4 : 3];
  const part = shown < data.total ? `first ${counted(shown)}` : "listed";
  const title = data.pairs ? `Distances of the ${part} pairs` : "Scores of all rows";
  byId("scores-title").textContent = title + (infinite ? `, but for ${counted(infinite)} at infinity` : "");
  byId("threshold-word").textContent = data.pairs ? "Within" : "Above";

  function choose(value) {
    byId("threshold-count").textContent = describeThreshold(data, value);
    byId("threshold-option").textContent = data.pairs ? `--within ${value}${suffix}` : `--above ${value}`;
    // Infinite scores come first, and are not in `listed`.
    const scoreOf = (result) => listed[result - (shown - listed.length)] ?? Infinity;
    table.fade((result) => (data.pairs ? listed[result] <= value : scoreOf(result) > value));
    return drawScores(data, value);
  }
  function onTyped() {
    if (!(box.valueAsNumber >= 0)) return null;
    slider.value = (1000 * (Math.max(there(box.valueAsNumber), low) - low)) / (high - low);
    return choose(box.valueAsNumber);
  }
  slider.addEventListener("input", () => {
    box.value = rounded(back(low + ((high - low) * slider.valueAsNumber) / 1000), digits);
    choose(box.valueAsNumber);
  });
  box.addEventListener("input", onTyped);
  box.value = firstThreshold(data, digits);
  return onTyped();
}
