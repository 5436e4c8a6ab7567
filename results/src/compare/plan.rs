//! A comparison's runs, each with its recipe checked before any of them starts.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use forage_common::failure::Failure;
use forage_core::recipe::{Recipe, Use};
use forage_core::reward::Reward;
use forage_data::{DataError, LONGEST_ANCESTRY, RecipeSource, suggestion};

use super::file::{Comparison, Method, Settings, Variant, overrides, read_toml};

pub struct Plan {
    pub file: Comparison,
    /// The method that the others are set against.
    pub against: usize,
    /// Each comes after the run whose weights it takes.
    pub runs: Vec<Run>,
}

/// A line of the table, as places in the file's lists.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub data: usize,
    pub model: usize,
    pub method: usize,
}

pub struct Run {
    pub cell: Cell,
    /// Within the comparison's.
    pub folder: PathBuf,
    pub recipe: Recipe,
    /// The run whose weights it evaluates.
    pub source: Option<usize>,
}

/// Where a comparison's paths start from, and what the command line adds.
struct Context<'a> {
    path: &'a Path,
    folder: &'a Path,
    files: &'a Path,
    set: &'a [String],
}

impl Plan {
    pub fn read(path: &Path, files: Option<&Path>, set: &[String]) -> Result<Self, DataError> {
        let (mut file, refuse) = (read_toml::<Comparison>(path)?, |cause: String| DataError::in_file(path, cause));
        check(&file).map_err(refuse)?;
        for list in [&mut file.data, &mut file.models].into_iter().filter(|list| list.is_empty()) {
            list.push(Variant::default());
        }
        let against = file.against.as_ref().map_or(Ok(0), |name| file.method(name)).map_err(refuse)?;
        let (folder, mut plan) = (path.parent().unwrap_or(Path::new("")), Self { file, against, runs: Vec::new() });
        let context = Context { path, folder, files: files.unwrap_or(folder), set };
        let mut cells = plan.cells();
        cells.sort_by_key(|cell| plan.file.methods[cell.method].trained.is_some());
        cells.into_iter().try_for_each(|cell| plan.add_runs(cell, &context))?;
        plan.file.metrics.iter().try_for_each(|metric| check_metric(metric, &plan.runs)).map_err(refuse)?;
        Ok(plan)
    }

    pub fn cells(&self) -> Vec<Cell> {
        let Comparison { data, models, methods, .. } = &self.file;
        let cell = |index: usize| Cell {
            data: index / methods.len() / models.len(),
            model: index / methods.len() % models.len(),
            method: index % methods.len(),
        };
        let applies =
            |cell: &Cell| methods[cell.method].on.as_ref().is_none_or(|names| names.contains(&data[cell.data].name));
        (0..data.len() * models.len() * methods.len()).map(cell).filter(applies).collect()
    }

    /// Its data set's, model's and method's. The first two are empty where the file lists none.
    pub fn names(&self, Cell { data, model, method }: Cell) -> [&str; 3] {
        [&self.file.data[data].name, &self.file.models[model].name, &self.file.methods[method].name]
    }

    /// The runs that have one of `names` in each list that any of them is from, with the runs that they need.
    pub fn choose(&self, names: &[String]) -> Result<Vec<usize>, Failure> {
        let known = || self.cells().into_iter().flat_map(|cell| self.names(cell)).filter(|name| !name.is_empty());
        if let Some(name) = names.iter().find(|name| !known().any(|known| known == *name)) {
            return Err(Failure::input(format!("--only {name}: nothing has that name{}", suggestion(name, known()))));
        }
        let is_named = |cell: Cell, list: usize| names.iter().any(|name| name == self.names(cell)[list]);
        let narrowed = Vec::from_iter((0..3).filter(|&list| self.cells().into_iter().any(|cell| is_named(cell, list))));
        let chosen =
            self.runs.iter().enumerate().filter(|(_, run)| narrowed.iter().all(|&list| is_named(run.cell, list)));
        let chosen = BTreeSet::from_iter(chosen.flat_map(|(index, run)| run.source.into_iter().chain([index])));
        Ok(chosen.into_iter().collect())
    }

    fn add_runs(&mut self, cell: Cell, context: &Context) -> Result<(), DataError> {
        let (file, method) = (&self.file, &self.file.methods[cell.method]);
        let refuse = |cause: String| DataError::in_file(context.path, format!("method {:?}: {cause}", method.name));
        let trainer = self.trainer_of(cell).map_err(refuse)?;
        let lineage = Vec::from_iter(trainer.map(|trainer| &file.methods[trainer.method]).into_iter().chain([method]));
        let shared = [&file.set, &file.data[cell.data].set, &file.models[cell.model].set];
        let mut set =
            [shared.map(|settings| overrides(settings, context.files)).concat(), context.set.to_vec()].concat();
        for method in &lineage {
            set.extend(overrides_of(method, context)?);
        }
        let purpose = if trainer.is_some() { Use::Evaluation } else { Use::Training };
        let recipe = RecipeSource::Toml(&context.folder.join(&file.recipe))
            .load(&set, purpose)
            .map_err(|cause| refuse(cause.to_string()))?;
        if !recipe.evaluates() {
            return Err(refuse("nothing would be evaluated: set data.eval, and an eval.limit above 0".into()));
        }
        let recipe = if trainer.is_some() || recipe.final_version() == 0 { recipe.without_training() } else { recipe };
        let seeds = lineage.iter().rev().find_map(|method| method.seeds.clone()).or(file.seeds.clone());

        let mut runs = Vec::new();
        for seed in seeds.unwrap_or(vec![recipe.seed]) {
            let is_source =
                |run: &Run| Some(run.cell) == trainer && run.recipe.seed == seed && run.recipe.final_version() > 0;
            let source = self.runs.iter().position(is_source);
            if trainer.is_some() && source.is_none() {
                return Err(refuse(format!(
                    "the method that it takes its weights from trains nothing with seed {seed}"
                )));
            }
            let folder = PathBuf::from_iter(self.names(cell).map(slug)).join(format!("seed-{seed}"));
            runs.push(Run { cell, folder, recipe: Recipe { seed, ..recipe.clone() }, source });
        }
        self.runs.extend(runs);
        Ok(())
    }

    fn trainer_of(&self, cell: Cell) -> Result<Option<Cell>, String> {
        let Some(trained) = &self.file.methods[cell.method].trained else { return Ok(None) };
        let names = Vec::from_iter(self.file.data.iter().map(|each| each.name.as_str()));
        let data = trained.on.as_ref().map_or(Ok(cell.data), |name| find("data set", name, &names))?;
        Ok(Some(Cell { data, method: self.file.method(&trained.by)?, ..cell }))
    }
}

impl Comparison {
    fn method(&self, name: &str) -> Result<usize, String> {
        find("method", name, &Vec::from_iter(self.methods.iter().map(|each| each.name.as_str())))
    }
}

fn find(kind: &str, name: &str, names: &[&str]) -> Result<usize, String> {
    let place = names.iter().position(|each| *each == name);
    place.ok_or_else(|| format!("there is no {kind} {name:?}{}", suggestion(name, names.iter().copied())))
}

/// The comparison's recipe takes the place of the last one that the method's extends.
fn overrides_of(method: &Method, context: &Context) -> Result<Vec<String>, DataError> {
    let (mut layers, mut next) = (Vec::new(), method.recipe.as_ref().map(|path| context.folder.join(path)));
    while let Some(path) = next {
        if layers.len() > LONGEST_ANCESTRY {
            return Err(DataError::in_file(&path, "extends goes in a circle, or over too many recipes"));
        }
        let (settings, folder) = (read_toml::<Settings>(&path)?, path.parent().unwrap_or(context.folder));
        let (parents, settings): (Settings, Settings) =
            settings.into_iter().partition(|(key, _)| key.eq_ignore_ascii_case("extends"));
        next = parents.values().find_map(|name| Some(folder.join(name.as_str()?)));
        if next.is_some() || layers.is_empty() {
            layers.insert(0, overrides(&settings, folder));
        }
    }
    Ok([layers.concat(), overrides(&method.set, context.files)].concat())
}

/// Whether some run could have a value of it for each question.
fn check_metric(metric: &str, runs: &[Run]) -> Result<(), String> {
    let of_run = |Run { recipe, .. }: &Run| {
        let of_searches = ["hit", "recall"].map(|name| format!("{name}_at_{}", recipe.retrieval.top_k));
        let bertscore = recipe.eval.bertscore_model.as_ref().map(|_| "bertscore".to_owned());
        Vec::from_iter(recipe.rewards.iter().map(Reward::metric).chain(of_searches).chain(bertscore))
    };
    let own = Vec::from_iter(runs.iter().flat_map(of_run));
    let common = ["reward_mean", "f1", "exact_match", "mrr", "searches_mean", "well_formed_rate"];
    let name = metric.split('@').next().unwrap_or_default();
    if name == "bertscore" && !own.iter().any(|each| each == name) {
        return Err("the metric bertscore needs eval.bertscore_model".into());
    }
    find("metric", name, &Vec::from_iter(own.iter().map(String::as_str).chain(common))).map(drop)
}

fn check(file: &Comparison) -> Result<(), String> {
    if file.methods.is_empty() || file.metrics.is_empty() {
        return Err("it needs at least one method and one metric".into());
    }
    let mut seeds = file.methods.iter().flat_map(|method| &method.seeds).chain(&file.seeds);
    if seeds.any(|seeds| seeds.is_empty() || HashSet::<&u64>::from_iter(seeds).len() < seeds.len()) {
        return Err("a list of seeds is empty, or has one twice".into());
    }
    let [data, models] = [&file.data, &file.models].map(|list| Vec::from_iter(list.iter().map(|each| &each.name)));
    for name in file.methods.iter().flat_map(|method| method.on.iter().flatten()) {
        find("data set", name, &Vec::from_iter(data.iter().map(|name| name.as_str())))?;
    }
    for names in [data, models, file.methods.iter().map(|each| &each.name).collect()] {
        let mut folders = HashSet::from([String::new()]);
        if let Some(name) = names.iter().find(|name| !folders.insert(slug(name))) {
            return Err(format!("the name {name:?} needs letters or digits that set it apart from the others"));
        }
    }
    Ok(())
}

/// A name as a folder's.
fn slug(name: &str) -> String {
    Vec::from_iter(name.to_lowercase().split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())).join("-")
}
