// The trajectory browser: filters a run's groups, lists them a page at a time, and shows the one that is chosen.

const GROUPS_PER_PAGE = 20;
// The sort key for each option of the "order" menu. The group with the smallest key comes first.
const SORT_KEYS = {
  latest: (group) => -group.step,
  earliest: (group) => group.step,
  best: (group) => -group.mean,
  worst: (group) => group.mean,
  spread: (group) => -group.spread,
};

// Sets up the browser, or hides its section if no run has trajectories.
async function startBrowser({ runs, stride }) {
  const sources = listSources(runs);
  const form = byId("filters");
  form.parentElement.hidden = sources.length === 0;
  if (sources.length === 0) return;

  for (const [index, source] of sources.entries()) {
    form.elements.source.append(html("option", { value: index }, source.label));
  }
  const browser = new GroupBrowser(sources, form.elements, stride);
  form.oninput = () => browser.applyFilters();
  form.onsubmit = (event) => event.preventDefault();
  byId("previous").onclick = () => browser.showPage(browser.pageStart - GROUPS_PER_PAGE);
  byId("next").onclick = () => browser.showPage(browser.pageStart + GROUPS_PER_PAGE);
  await browser.applyFilters();
}

// A source is one run's training trajectories, or its held-out ones.
function listSources(runs) {
  const sources = [];
  for (const run of runs) {
    if (isNumber(run.training)) sources.push({ run, indexBlock: run.training, label: `${run.name}: training` });
    if (isNumber(run.held_out)) sources.push({ run, indexBlock: run.held_out, label: `${run.name}: held out` });
  }
  return sources;
}

class GroupBrowser {
  // `filters` holds the form's fields. The page has one in every `stride` of a run's groups.
  constructor(sources, filters, stride) {
    this.sources = sources;
    this.filters = filters;
    this.stride = stride;
    // The source that is listed, and those of its groups that pass the filters.
    this.source = null;
    this.groups = [];
    // The position in `groups` of the first group on the current page.
    this.pageStart = 0;
    this.chosenGroup = null;
  }

  selectedSource() {
    return this.sources[this.filters.source.value];
  }

  // Lists the groups that pass the filters, from the first page.
  async applyFilters() {
    const source = this.selectedSource();
    // An index is unpacked only once, when its source is first selected.
    source.indexPromise ??= readIndex(source.indexBlock);
    const index = await source.indexPromise;
    // The user may have selected another source in the meantime.
    if (source !== this.selectedSource()) return;

    this.source = source;
    this.groups = filterAndSort(index, this.filters);
    await this.showPage(0);
  }

  // Lists a page of groups, and shows the first of them.
  async showPage(pageStart) {
    const pageEnd = pageStart + GROUPS_PER_PAGE;
    this.pageStart = pageStart;
    const buttons = this.groups.slice(pageStart, pageEnd).map((group) => this.groupButton(group));
    byId("groups").replaceChildren(...buttons);
    byId("count").textContent = this.countText();
    byId("previous").disabled = pageStart === 0;
    byId("next").disabled = pageEnd >= this.groups.length;
    await this.showGroup(this.groups[pageStart], buttons[0]);
  }

  groupButton(group) {
    const button = html("button", {}, html("small", {}, group.step), html("span", {}, group.id), figure(group.mean));
    button.onclick = () => this.showGroup(group, button);
    return button;
  }

  countText() {
    const count = `${this.groups.length.toLocaleString("en")} groups`;
    return this.stride > 1 ? `${count}, of the one in ${this.stride} that this page holds` : count;
  }

  // Shows a group's trajectories and highlights its button. Both are undefined if no group passes the filters.
  async showGroup(group, groupButton) {
    this.chosenGroup = group;
    for (const button of byId("groups").children) {
      button.setAttribute("aria-current", button === groupButton);
    }
    if (!group) {
      byId("group").replaceChildren();
      return;
    }
    const block = await unpack(group.block);
    // The user may have chosen another group in the meantime.
    if (group !== this.chosenGroup) return;
    byId("group").replaceChildren(...groupView(block[group.position], this.source.run.tags));
  }
}

// Unpacks a source's index, which has an entry for each group. `IndexEntry` in groups.rs gives the order of its fields.
async function readIndex(indexBlock) {
  const entries = await unpack(indexBlock);
  return entries.map(([step, id, rewardsOrNulls, block, position]) => {
    const rewards = rewardsOrNulls.filter(isNumber).map(Math.fround);
    const spread = rewards.length > 0 ? Math.max(...rewards) - Math.min(...rewards) : 0;
    return { step, id, rewards, block, position, spread, mean: mean(rewards) };
  });
}

// The groups that pass the filters, in the selected order. A group passes the reward filter if any trajectory does.
function filterAndSort(index, filters) {
  const firstStep = numberIn(filters.firstStep, 0);
  const lastStep = numberIn(filters.lastStep, Infinity);
  // The index has its rewards in single precision. Rounding the bounds the same way keeps them inclusive.
  const lowestReward = Math.fround(numberIn(filters.lowest, -Infinity));
  const highestReward = Math.fround(numberIn(filters.highest, Infinity));
  const filtersByReward = lowestReward !== -Infinity || highestReward !== Infinity;
  const partOfId = filters.example.value;

  const passes = (group) => {
    if (group.step < firstStep || group.step > lastStep) return false;
    if (!group.id.includes(partOfId)) return false;
    if (!filtersByReward) return true;
    return group.rewards.some((reward) => reward >= lowestReward && reward <= highestReward);
  };
  const sortKey = SORT_KEYS[filters.order.value];
  return index.filter(passes).sort((one, other) => sortKey(one) - sortKey(other));
}

// The number in a form's field, or `fallback` if the field is empty.
function numberIn(field, fallback) {
  return field.value === "" ? fallback : Number(field.value);
}
