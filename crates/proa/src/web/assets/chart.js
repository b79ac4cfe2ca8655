// Draws the line charts that `charts.rs` describes.
import uPlot from "./vendor/uplot.js";

const HEIGHT = 250;
const LEAST_SECONDS = 30;
const COLOURS = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth"];
const plots = new WeakMap();
const resizes = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    const plot = plots.get(target);
    const width = Math.floor(contentRect.width);
    if (width > 0 && width !== plot.width) plot.setSize({ width, height: HEIGHT });
  }
});

// A canvas cannot read the theme's variables itself.
function colour(element, name) {
  element.style.outlineColor = `var(--${name})`;
  return getComputedStyle(element).outlineColor;
}

function spell(value) {
  if (value == null) return "";
  const size = Math.abs(value);
  return size !== 0 && (size < 1e-3 || size >= 1e6) ? Number(value.toPrecision(3)).toExponential() : String(Number(value.toPrecision(5)));
}

export function draw(element, { x, y, time, log, series }) {
  plots.get(element)?.destroy();
  const [muted, grid] = ["muted", "line"].map((name) => colour(element, name));
  let next = 0;
  const lines = series.map(({ name, shape, points }) => {
    const isFaint = shape === "dots" || shape === "guide";
    const stroke = colour(element, isFaint ? "faint" : COLOURS[next++ % COLOURS.length]);
    return {
      label: name,
      stroke,
      width: shape === "guide" ? 1 : 2,
      dash: shape === "guide" ? [4, 4] : undefined,
      spanGaps: true,
      paths: { dots: () => null, steps: uPlot.paths.stepped({ align: 1 }) }[shape],
      points: { show: shape === "dots" || points.length === 1, size: 5, width: 0, fill: stroke },
      value: (_, value) => spell(value),
    };
  });
  const axis = (label, more) => ({ label, stroke: muted, font: "11px system-ui", labelFont: "12px system-ui", labelSize: 18, grid: { stroke: grid, width: 1 }, ticks: { show: false }, ...more });
  const values = (_, ticks) => ticks.map(spell);
  const isPower = (tick) => Math.abs(Math.log10(tick) - Math.round(Math.log10(tick))) < 1e-9;
  const powers = (_, ticks) => {
    const all = ticks.filter(isPower);
    const every = Math.ceil(all.length / 7);
    return ticks.map((tick) => (all.indexOf(tick) % every === 0 && all.includes(tick) ? tick : null));
  };
  const areWhole = series.every(({ shape, points }) => shape !== "guide" && points.every(([at]) => Number.isInteger(at)));
  const wholeSteps = [0, 1, 2, 3, 4, 5, 6].flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));
  const options = {
    width: element.clientWidth,
    height: HEIGHT,
    cursor: { y: false, drag: { x: false } },
    scales: { x: time ? { time, range: (_, first, last) => [Math.min(first, last - LEAST_SECONDS), last] } : { time }, y: { distr: log ? 3 : 1 } },
    axes: [
      axis(time ? undefined : x, time ? { size: 44, space: 90 } : { size: 28, values, incrs: areWhole ? wholeSteps : undefined }),
      axis(y, { size: 52, values, ...(log && { filter: powers, grid: { stroke: grid, width: 1, filter: powers } }) }),
    ],
    series: [{ label: x, value: (_, value) => (time && value ? new Date(value * 1000).toLocaleTimeString() : spell(value)) }, ...lines],
  };
  const tables = series.map(({ points }) => [points.map(([at]) => at), points.map(([, value]) => value)]);
  plots.set(element, new uPlot(options, uPlot.join(tables), element));
  resizes.observe(element);
}
