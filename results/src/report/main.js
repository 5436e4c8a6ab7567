// Starts the report: lists its runs, draws their charts, and sets up the trajectory browser.

const COLOURS = [
  "#2f6fd0",
  "#d9822b",
  "#1a9255",
  "#d1495b",
  "#8a5cc7",
  "#17a2b8",
  "#a0722d",
  "#d466b0",
  "#7f8c22",
  "#70798a",
];
// Hues that are this many degrees apart stay distinct for any number of runs.
const GOLDEN_ANGLE = 137.5;

function runColour(index) {
  return COLOURS[index] ?? `hsl(${index * GOLDEN_ANGLE} 55% 50%)`;
}

// Fills in the table of runs. `redraw` is called whenever the user shows or hides one.
function listRuns(runs, redraw) {
  const table = byId("runs");
  table.append(tableRow("th", ["run", "model", "method", "seed", "steps", "held-out reward"]));
  for (const run of runs) {
    const label = html("label", {}, runCheckbox(run, redraw), " ", run.name);
    const method = run.steps.length > 0 ? run.algorithm.toUpperCase() : "evaluation";
    table.append(tableRow("td", [label, run.model, method, run.seed, run.steps.length, heldOutRewardText(run)]));
  }
}

function tableRow(cellTag, contents) {
  const cells = contents.map((content) => html(cellTag, {}, content));
  return html("tr", {}, cells);
}

function runCheckbox(run, redraw) {
  const checkbox = html("input", { type: "checkbox", checked: "", style: `accent-color: ${run.colour}` });
  checkbox.onchange = () => {
    run.hidden = !checkbox.checked;
    redraw();
  };
  return checkbox;
}

// The rewards of a run's first and last evaluations, or a single figure if it has fewer than two.
function heldOutRewardText(run) {
  const first = figure(run.evals[0]?.reward_mean);
  if (run.evals.length < 2) return first;
  const last = figure(run.evals.at(-1).reward_mean);
  return `${first} → ${last}`;
}

async function main(overviewBlock) {
  const overview = await unpack(overviewBlock);
  const runs = overview.runs;
  for (const [index, run] of runs.entries()) {
    run.colour = runColour(index);
  }
  const redraw = () => drawCharts(runs.filter((run) => !run.hidden));
  listRuns(runs, redraw);
  byId("smoothing").oninput = redraw;
  redraw();
  await startBrowser(overview);
}

main(document.currentScript.dataset.overview);
