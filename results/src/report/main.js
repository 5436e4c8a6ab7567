const COLOURS = ["#2f6fd0", "#d9822b", "#1a9255", "#d1495b", "#8a5cc7", "#17a2b8", "#a0722d", "#d466b0", "#7f8c22", "#70798a"];

function listRuns(runs, redraw) {
  const row = (run) => {
    const box = html("input", { type: "checkbox", checked: "", style: `accent-color: ${run.colour}` });
    box.onchange = () => {
      run.hidden = !box.checked;
      redraw();
    };
    const rewards = [...new Set([run.evals[0], run.evals.at(-1)])].map((line) => figure(line?.reward_mean));
    const method = run.steps.length ? run.algorithm.toUpperCase() : "evaluation";
    const cells = [html("label", {}, box, " ", run.name), run.model, method, run.seed, run.steps.length, rewards.join(" → ")];
    return html("tr", {}, cells.map((cell) => html("td", {}, cell)));
  };
  const titles = ["run", "model", "method", "seed", "steps", "held-out reward"];
  byId("runs").append(html("tr", {}, titles.map((title) => html("th", {}, title))), ...runs.map(row));
}

unpack(document.currentScript.dataset.overview).then(async (overview) => {
  const { runs } = overview;
  runs.forEach((run, index) => (run.colour = COLOURS[index] ?? `hsl(${index * 137.5} 55% 50%)`));
  const redraw = () => drawCharts(runs.filter((run) => !run.hidden));
  listRuns(runs, redraw);
  byId("smoothing").oninput = redraw;
  redraw();
  await startBrowser(overview);
});
