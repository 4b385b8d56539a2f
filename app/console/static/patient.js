// The patient page: risks, intervals and results on one time axis.

const { fetchRegion, say, why } = await import(document.querySelector("script[data-shared]").src);

const INK = "#1b242c", QUIET = "#525e69", ACCENT = "#14507a", BAND = "#e8f0f6", RAISED = "#8a4b00", MARK = "#e8a200";
const HEIGHT = { risk: 74, lane: 21, test: 74, gap: 22, axis: 44 }, DAY = 86400000, FEW_POINTS = 150;
const moments = document.getElementById("moments"), { slider, as_of: field } = moments.elements;
let plot, rows, range, asked = 0;

// plotly.js reads some HTML in labels, and numbers as times in the browser's zone.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;").replaceAll("%{", "% {");
const short = (text) => plain(text.length > 22 ? `${text.slice(0, 21)}…` : text);
const wall = (ms) => new Date(ms).toISOString().slice(0, -1);
const spoken = (ms) => new Date(ms).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short", timeZone: "UTC" });
const across = (yref, y0, y1, style) => ({ xref: "paper", x0: 0, x1: 1, yref, y0, y1, layer: "below", ...style });

function riskRow(risk, yaxis) {
  const top = Math.min(100, 1.25 * Math.max(risk.threshold ?? 0, 4, ...risk.y));
  return {
    height: HEIGHT.risk, label: `<b>${short(risk.name)}</b><br>risk, %`, axis: { range: [-0.06 * top, 1.06 * top] },
    shapes: risk.threshold ? [across(yaxis, risk.threshold, risk.threshold, { type: "line", line: { color: RAISED, width: 1, dash: "dash" } })] : [],
    traces: [{
      x: risk.x.map(wall), y: risk.y, mode: "lines+markers", line: { color: INK, width: 2, shape: "hv" }, marker: { size: 3 },
      hovertemplate: `${plain(risk.name)} %{y}%<br>%{x}<extra></extra>`,
    }],
  };
}

function lanesRow(lanes) {
  const traces = lanes.flatMap((lane, place) => {
    const color = lane.kind === "medication" ? ACCENT : "#87929c";
    const text = lane.start.map((start, at) =>
      `${plain(lane.name)} (${plain(lane.kind)})<br>${spoken(start)}` +
      (lane.open[at] ? ", ongoing" : lane.end[at] > start ? ` to ${spoken(lane.end[at])}` : ""));
    const symbol = lane.open.map((open, at) => (open ? "triangle-right" : lane.end[at] > lane.start[at] ? "line-ns-open" : "diamond"));
    return [
      {
        x: lane.start.flatMap((start, at) => [wall(start), wall(lane.end[at]), null]), y: lane.start.flatMap(() => [place, place, null]),
        text: text.flatMap((one) => [one, one, ""]), mode: "lines", line: { color, width: 9 }, hoverinfo: "text",
      },
      { x: lane.end.map(wall), y: lane.end.map(() => place), text, mode: "markers", marker: { color, symbol, opacity: 1, line: { width: 0 }, size: symbol.map((one) => (one === "line-ns-open" ? 6 : 12)) }, hoverinfo: "text" },
    ];
  });
  const axis = { range: [lanes.length - 0.4, -0.6], tickvals: lanes.map((_, place) => place), ticktext: lanes.map((lane) => short(lane.name)), showgrid: true };
  return { height: HEIGHT.lane * lanes.length + 4, axis: { ...axis, tickfont: { color: INK, size: 12 } }, shapes: [], traces, lanes };
}

function testRow(test, yaxis) {
  const limits = [test.low, test.high].filter((limit) => limit !== null);
  const [least, most] = [Math.min, Math.max].map((pick) => [...limits, ...test.y].reduce((a, b) => pick(a, b)));
  const margin = 0.12 * (most - least || Math.abs(most) || 1), range = [least - margin, most + margin];
  const marker = {
    symbol: test.sides.map((side) => ({ low: "triangle-down", high: "triangle-up" })[side] ?? "circle"),
    size: test.sides.map((side) => (side ? 9 : 5)), color: test.sides.map((side) => (side ? RAISED : ACCENT)), line: { width: 0 }, opacity: 1,
  };
  return {
    height: HEIGHT.test, label: `<b>${short(test.name)}</b><br>${short(test.unit)}`, axis: { range }, test,
    shapes: limits.length ? [across(yaxis, test.low ?? range[0], test.high ?? range[1], { type: "rect", fillcolor: BAND, line: { width: 0 } })] : [],
    traces: [{
      x: test.x.map(wall), y: test.y, text: test.signs.map(plain), line: { color: ACCENT, width: 1.3 },
      ...(test.y.length <= FEW_POINTS ? { mode: "lines+markers", marker } : { mode: "lines" }),
      hovertemplate: `${plain(test.name)} %{text}%{y} ${plain(test.unit)}<br>%{x}<extra></extra>`,
    }],
  };
}

// Rings around cited results, and a glow behind cited intervals.
function highlights(marks) {
  return rows.flatMap((row) => {
    const cited = (table, name, time) => marks.some((mark) => mark[0] === table && mark[1] === name && mark[2] === time);
    const shared = { yaxis: row.yaxis, hoverinfo: "skip", name: "cited" };
    if (row.test) {
      const at = row.test.x.map((_, place) => place).filter((place) => cited("labs", row.test.name, row.test.x[place]));
      const marker = { symbol: "circle-open", size: 17, color: MARK, line: { width: 4 } };
      return at.length ? [{ ...shared, x: at.map((place) => wall(row.test.x[place])), y: at.map((place) => row.test.y[place]), mode: "markers", marker, cliponaxis: false }] : [];
    }
    return (row.lanes ?? []).flatMap((lane, place) => lane.start.flatMap((start, at) => (cited("intervals", lane.name, start) ? [{
      ...shared, x: [wall(start), wall(lane.end[at])], y: [place, place], mode: "lines+markers", zorder: -1, line: { color: MARK, width: 18 }, marker: { color: MARK, size: 18 },
    }] : [])));
  });
}

function period(days) {
  const [first, last] = plot.span, end = days && last - plot.asOf > days * DAY / 2 ? plot.asOf : last;
  const start = days ? Math.max(first, end - days * DAY) : first, margin = Math.max(0.02 * (end - start), 600000);
  return [wall(start - margin), wall(end + margin)];
}

function draw(marks = []) {
  const target = document.getElementById("plot");
  if (!target) return;
  const makers = [
    ...plot.risks.map((risk) => (yaxis) => riskRow(risk, yaxis)),
    ...(plot.lanes.length ? [() => lanesRow(plot.lanes)] : []),
    ...plot.tests.map((test) => (yaxis) => testRow(test, yaxis)),
  ];
  rows = makers.map((make, place) => ({ ...make(`y${place ? place + 1 : ""}`), yaxis: `y${place ? place + 1 : ""}` }));
  const total = rows.reduce((sum, row) => sum + row.height + HEIGHT.gap, 0), left = 168;
  const time = { type: "date", range, gridcolor: "#eef1f3", hoverformat: "%-d %b %Y %H:%M", anchor: "free", showspikes: false };
  const layout = {
    height: total + 2 * HEIGHT.axis, margin: { l: left, r: 14, t: HEIGHT.axis, b: HEIGHT.axis }, showlegend: false, hovermode: "closest",
    font: { family: "system-ui, sans-serif", size: 11, color: QUIET }, hoverlabel: { bgcolor: "#fff", font: { color: INK, size: 13 } },
    xaxis: { ...time, position: 1, side: "top" }, xaxis2: { ...time, position: 0, overlaying: "x", matches: "x", tickmode: "auto", showgrid: false },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", annotations: [],
    shapes: [{ type: "line", xref: "x", x0: wall(plot.asOf), x1: wall(plot.asOf), yref: "paper", y0: 0, y1: 1, line: { color: INK, width: 1, dash: "dot" } }],
  };
  let above = HEIGHT.gap / 2;
  for (const row of rows) {
    const domain = [1 - (above + row.height) / total, 1 - above / total];
    layout[`yaxis${row.yaxis.slice(1)}`] = { domain, anchor: "x", fixedrange: true, zeroline: false, showgrid: false, gridcolor: "#eef1f3", nticks: 4, showline: true, linecolor: "#dde2e6", ...row.axis };
    layout.shapes.push(...row.shapes);
    if (row.label) layout.annotations.push({ text: row.label, xref: "paper", x: 0, xanchor: "left", xshift: -left, yref: "paper", y: (domain[0] + domain[1]) / 2, yanchor: "middle", align: "left", showarrow: false, font: { size: 12, color: INK } });
    above += row.height + HEIGHT.gap;
  }
  const traces = [...rows.flatMap((row) => row.traces.map((trace) => ({ ...trace, yaxis: row.yaxis }))), ...highlights(marks), { x: [], y: [], xaxis: "x2" }];
  return Plotly.react(target, traces, layout, { displayModeBar: false, responsive: true, showTips: false, doubleClick: "reset" });
}

function load() {
  plot = JSON.parse(document.getElementById("plotted").textContent);
  const chosen = document.querySelector("[data-days][aria-pressed=true]");
  range = period(Number(chosen?.dataset.days ?? 0));
  draw();
}

function press(button, among) {
  for (const other of document.querySelectorAll(among)) other.setAttribute("aria-pressed", other === button);
}

async function moveTo(asOf) {
  const address = new URL(location.href), turn = ++asked;
  address.searchParams.set("as_of", asOf);
  try {
    const fresh = await fetchRegion(address, "view"), old = document.getElementById("view");
    if (turn !== asked) return;
    const days = old.querySelector("[data-days][aria-pressed=true]")?.dataset.days;
    old.querySelectorAll("#plot").forEach((target) => Plotly.purge(target));
    old.replaceWith(fresh);
    if (days) press(fresh.querySelector(`[data-days="${days}"]`), "[data-days]");
    [field.value, slider.value] = [fresh.dataset.local, fresh.dataset.minute];
    history.replaceState(null, "", address);
    say("refused", "");
    load();
  } catch (error) {
    say("refused", `The moment has not moved. ${why(error)}`);
  }
}

document.addEventListener("click", async (event) => {
  const reason = event.target.closest("[data-marks]"), days = event.target.closest("[data-days]");
  if (days) {
    press(days, "[data-days]");
    press(null, "[data-marks]");
    load();
  }
  if (!reason) return;
  const marks = reason.getAttribute("aria-pressed") === "true" ? [] : JSON.parse(reason.dataset.marks);
  press(marks.length ? reason : null, "[data-marks]");
  const target = document.getElementById("plot");
  range = target?.layout.xaxis.range;
  if (range && marks.some((mark) => wall(mark[2]) < range[0].replace(" ", "T"))) {
    range = period(0);
    press(document.querySelector('[data-days="0"]'), "[data-days]");
  }
  await draw(marks);
  const first = target?.data.findIndex((trace) => trace.name === "cited");
  if (first >= 0) target.querySelector(`.trace${target._fullData[first].uid}`)?.scrollIntoView({ block: "center", behavior: "smooth" });
});

const onTheWall = new Intl.DateTimeFormat("sv-SE", { dateStyle: "short", timeStyle: "short", timeZone: document.body.dataset.zone });
slider.addEventListener("input", () => (field.value = onTheWall.format(slider.value * 60000).replace(" ", "T")));
slider.addEventListener("change", () => moveTo(new Date(slider.value * 60000).toISOString()));
moments.addEventListener("submit", (event) => {
  event.preventDefault();
  const view = document.getElementById("view");
  moveTo(field.value === view.dataset.local ? view.dataset.exact : field.value);
});
load();
