const TITLES = {
  reward_mean: "Reward",
  non_personalized_mean: "Reward of the non-personalized answer",
  searches_mean: "Searches per answer",
  policy_tokens_mean: "Policy tokens per answer",
  well_formed_rate: "Well formed",
  kl: "KL to the reference",
  entropy: "Entropy",
  explained_variance: "Variance that the critic explains",
  loss: "Loss",
};
const PLOT = { width: 320, height: 150, left: 40, right: 310, top: 8, bottom: 130 };

// Round values that span the range.
function ticks(low, high, least = 0) {
  const rough = Math.max((high - low || Math.abs(high) || 1) / 4, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / gap);
  const count = Math.max(Math.ceil(high / gap) - first, 1) + 1;
  return Array.from({ length: count }, (_, index) => Number(((first + index) * gap).toPrecision(10)));
}

// An exponential moving average, corrected for its start.
function smoothed(points, memory) {
  let [sum, weight] = [0, 0];
  return points.map((point) => {
    [sum, weight] = [memory * sum + point.value, memory * weight + 1];
    return { ...point, value: sum / weight };
  });
}

function chart(key, curves, draw) {
  const points = curves.flatMap((curve) => curve.points);
  const values = points.flatMap((point) => [point.value, ...(point.interval ?? [])]);
  const range = (list) => [Math.min, Math.max].map((pick) => list.reduce((one, other) => pick(one, other)));
  const lastStep = Math.max(range(points.map((point) => point.step))[1], 1);
  const levels = ticks(...range(values));
  const x = (step) => PLOT.left + ((PLOT.right - PLOT.left) * step) / lastStep;
  const y = (value) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * (value - levels[0])) / (levels.at(-1) - levels[0]);
  const line = (list, attributes) =>
    svg("polyline", { points: list.map(({ step, value }) => `${x(step)},${y(value)}`).join(" "), ...attributes });
  const axes = [
    ...levels.flatMap((value) => [
      line([{ step: 0, value }, { step: lastStep, value }], { class: "grid" }),
      svg("text", { x: PLOT.left - 5, y: y(value) + 3, "text-anchor": "end" }, value),
    ]),
    ...ticks(0, lastStep, 1)
      .filter((step) => step <= lastStep)
      .map((step) => svg("text", { x: x(step), y: PLOT.height - 5, "text-anchor": "middle" }, step)),
  ];
  const drawn = curves.map(({ run, points }) =>
    svg("g", { stroke: run.colour, fill: run.colour }, svg("title", {}, run.name), draw(points, { line, x, y, lastStep })),
  );
  const title = TITLES[key] ?? key;
  const picture = svg("svg", { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": title }, axes, drawn);
  return html("figure", { "data-key": key }, html("figcaption", {}, title), picture);
}

function drawTraining(points, { line }) {
  const memory = Number(byId("smoothing").value);
  return [line(points, { opacity: 0.2 }), line(smoothed(points, memory), { "stroke-width": 1.8, class: "curve" })];
}

// A run with one evaluation is a level for the others to beat.
function drawHeldOut(points, { line, x, y, lastStep }) {
  const level = points.length === 1 && [0, lastStep].map((step) => ({ step, value: points[0].value }));
  const marks = points.flatMap(({ step, value, interval }) => [
    line((interval ?? []).map((value) => ({ step, value })), { opacity: 0.5 }),
    svg("circle", { cx: x(step), cy: y(value), r: 2 }, svg("title", {}, `step ${step}: ${figure(value)}`)),
  ]);
  return [line(level || points, { "stroke-width": 1.8, "stroke-dasharray": level ? "4 3" : "none", class: "curve" }), ...marks];
}

function drawCharts(runs) {
  const draw = (place, file, keys, style) => {
    const charts = [...new Set(keys)].flatMap((key) => {
      const point = (line) => ({ step: line.step, value: line[key], interval: line.intervals?.[key] });
      const curves = runs.map((run) => ({ run, points: run[file].map(point).filter(({ value }) => isNumber(value)) }));
      const drawable = curves.filter(({ points }) => points.length);
      return drawable.length ? [chart(key, drawable, style)] : [];
    });
    byId(place).replaceChildren(...charts);
    byId(place).parentElement.hidden = !charts.length;
  };
  const scores = runs.flatMap((run) => run.evals.flatMap((line) => Object.keys(line.intervals ?? {})));
  const parts = runs.flatMap((run) => run.parts);
  draw("held-out-charts", "evals", ["reward_mean", ...parts, ...scores], drawHeldOut);
  draw("training-charts", "steps", ["reward_mean", ...parts, ...Object.keys(TITLES)], drawTraining);
}
