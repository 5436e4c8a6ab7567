const GROUPS_PER_PAGE = 20;
const ORDERS = {
  latest: (group) => -group.step,
  earliest: (group) => group.step,
  best: (group) => -group.mean,
  worst: (group) => group.mean,
  spread: (group) => -group.spread,
};

const part = (kind, text, label = kind) => html("div", { class: `part ${kind}` }, html("small", {}, label), text);

function actions(text, tags) {
  const kinds = { [tags.think]: "thought", [tags.search]: "query", [tags.answer]: "answer" };
  const names = Object.keys(kinds).map((name) => name.replace(/[^\p{L}\p{N}_]/gu, "\\$&"));
  // Splitting leaves loose text, a tag's name and its content, in turn.
  const pieces = text.split(new RegExp(`<(${names.join("|")})>([^]*?)(?:</\\1>|$)`));
  return pieces.flatMap((piece, index) => {
    if (index % 3 === 2) return [part(kinds[pieces[index - 1]], piece.trim())];
    return index % 3 === 0 && piece.trim() ? [part("other", piece.trim(), "outside any tag")] : [];
  });
}

// Passages are found by who wrote them, so that a tag inside one stays text.
function parts({ spans, queries, answer }, tags) {
  if (!spans?.some(([author]) => author === "policy")) {
    return [...queries.map((query) => part("query", query)), part("answer", answer ?? "")];
  }
  const [opening, closing, found] = [`\n<${tags.information}>\n`, `</${tags.information}>`, []];
  let turn = "";
  for (const [author, text] of spans.filter(([author]) => author !== "prompt")) {
    const [start, end] = [text.indexOf(opening), text.lastIndexOf(closing)];
    if (author === "environment" && start >= 0 && end > start) {
      found.push(...actions(turn + text.slice(0, start), tags), part("passages", text.slice(start + opening.length, end).trim()));
      turn = text.slice(end + closing.length);
    } else {
      turn += text;
    }
  }
  return [...found, ...actions(turn, tags)];
}

function episodeCard(episode, tags) {
  const { reward, advantage, aspects, verdicts } = episode;
  const sign = advantage > 0 ? "good" : advantage < 0 ? "bad" : "";
  const scores = [
    ...(verdicts ?? []).map((verdict, index) => [aspects?.[index] ?? `aspect ${index + 1}`, `${verdict.toFixed(1)} of 2`]),
    ...Object.entries(episode.reward_parts ?? episode.metrics ?? {}).map(([name, value]) => [name, figure(value)]),
  ];
  const header = html(
    "header",
    {},
    html("span", {}, isNumber(reward) ? `reward ${reward.toFixed(2)}` : "unscored"),
    isNumber(advantage) && html("span", { class: `advantage ${sign}`, title: "advantage" }, `A ${advantage > 0 ? "+" : ""}${advantage.toFixed(2)}`),
  );
  const rows = scores.map((cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell))));
  return html("article", {}, header, parts(episode, tags), html("table", {}, rows));
}

function groupView(episodes, tags) {
  const { step, example_id, spans, non_personalized: direct } = episodes[0];
  const prompt = spans?.find(([author]) => author === "prompt")?.[1];
  return [
    html("h3", {}, `${example_id}, step ${step}`),
    prompt && html("details", { open: "" }, html("summary", {}, "prompt"), html("div", { class: "part prompt" }, prompt.trim())),
    html("div", { class: "episodes" }, episodes.map((episode) => episodeCard(episode, tags))),
    direct && part("direct", direct.answer ?? "", `non-personalized answer, reward ${direct.reward.toFixed(2)}`),
  ].filter(Boolean);
}

function matches(index, filters) {
  const bound = (name, otherwise) => (filters[name].value === "" ? otherwise : Number(filters[name].value));
  const [firstStep, lastStep] = [bound("firstStep", 0), bound("lastStep", Infinity)];
  const [lowest, highest] = [bound("lowest", -Infinity), bound("highest", Infinity)].map(Math.fround);
  const [anyReward, example, rank] = [lowest === -Infinity && highest === Infinity, filters.example.value, ORDERS[filters.order.value]];
  const wanted = ({ step, id, rewards }) =>
    step >= firstStep && step <= lastStep && id.includes(example) &&
    (anyReward || rewards.some((reward) => reward >= lowest && reward <= highest));
  return index.filter(wanted).sort((one, other) => rank(one) - rank(other));
}

async function readIndex(block) {
  return (await unpack(block)).map(([step, id, scores, block, place]) => {
    const rewards = scores.filter(isNumber).map(Math.fround);
    const spread = rewards.length ? Math.max(...rewards) - Math.min(...rewards) : 0;
    return { step, id, rewards, block, place, spread, mean: mean(rewards) };
  });
}

async function startBrowser({ runs, stride }) {
  const sources = runs.flatMap((run) =>
    [["training", run.training], ["held out", run.held_out]]
      .filter(([, block]) => isNumber(block))
      .map(([kind, block]) => ({ run, block, label: `${run.name}: ${kind}` })),
  );
  const [form, filters] = [byId("filters"), byId("filters").elements];
  form.parentElement.hidden = !sources.length;
  if (!sources.length) return;
  filters.source.append(...sources.map(({ label }, value) => html("option", { value }, label)));
  let [source, found, first, wanted] = [null, [], 0, null];

  const open = async (group, button) => {
    wanted = group;
    [...byId("groups").children].forEach((each) => each.setAttribute("aria-current", each === button));
    const episodes = group && (await unpack(group.block))[group.place];
    // A later choice may have been unpacked sooner.
    if (wanted === group) byId("group").replaceChildren(...(group ? groupView(episodes, source.run.tags) : []));
  };
  const turnTo = (start) => {
    first = start;
    const buttons = found.slice(first, first + GROUPS_PER_PAGE).map((group) => {
      const button = html("button", {}, html("small", {}, group.step), html("span", {}, group.id), figure(group.mean));
      button.onclick = () => open(group, button);
      return button;
    });
    byId("groups").replaceChildren(...buttons);
    byId("count").textContent = `${found.length.toLocaleString("en")} groups${stride > 1 ? `, of the one in ${stride} that this page holds` : ""}`;
    byId("previous").disabled = first === 0;
    byId("next").disabled = first + GROUPS_PER_PAGE >= found.length;
    return open(found[first], buttons[0]);
  };
  const refresh = async () => {
    const chosen = sources[filters.source.value];
    const index = await (chosen.index ??= readIndex(chosen.block));
    if (chosen !== sources[filters.source.value]) return;
    [source, found] = [chosen, matches(index, filters)];
    await turnTo(0);
  };
  form.oninput = refresh;
  form.onsubmit = (event) => event.preventDefault();
  byId("previous").onclick = () => turnTo(first - GROUPS_PER_PAGE);
  byId("next").onclick = () => turnTo(first + GROUPS_PER_PAGE);
  await refresh();
}
