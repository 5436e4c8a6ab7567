//! The papers' metrics for answers that any system saved.

mod question;
mod rubric;
mod searches;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use forage_common::failure::Failure;
use forage_common::output::write_file;
use forage_common::progress::Progress;
use forage_common::settings::{Settings, locate};
use forage_core::evaluation::{Measured, Response, Summary, score_file};
use forage_core::example::Example;
use forage_core::job::JobSpec;
use forage_core::recipe::Recipe;
use forage_data::{DataError, for_each_example, read_responses, read_scores};
use forage_model::encoder::BertScorer;

use self::question::Question;

#[derive(clap::Args)]
pub struct Arguments {
    /// The data set. Give several, such as LaMP-QA's three domains, to score them together
    #[arg(long, value_name = "FILE", required = true)]
    data: Vec<PathBuf>,
    /// Answers by id, in LaMP-QA's layout
    #[arg(long, value_name = "FILE", required_unless_present_any = ["scores", "search"])]
    responses: Vec<PathBuf>,
    /// Take the rubric scores from LaMP-QA's score files, instead of from a judge
    #[arg(long, value_name = "FILE", conflicts_with = "write_scores")]
    scores: Vec<PathBuf>,
    /// Save the judge's verdicts as a LaMP-QA score file
    #[arg(long, value_name = "FILE")]
    write_scores: Option<PathBuf>,
    /// Also compute BERTScore. Short for --set eval.bertscore_model=MODEL
    #[arg(long, value_name = "MODEL", num_args = 0..=1, default_missing_value = "FacebookAI/roberta-large")]
    bertscore: Option<String>,
    /// Score the retriever instead, by searching with this field of each row
    #[arg(long, value_name = "FIELD", conflicts_with_all = ["responses", "scores", "write_scores", "bertscore"])]
    search: Option<searches::Query>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    settings: Settings,
}

/// The data's rows that the metrics leave out.
#[derive(Default)]
pub struct LeftOut {
    pub without_reference: usize,
    pub missing: usize,
}

/// The metrics of the saved answers, or of the retriever.
pub struct Scores {
    pub summary: Summary,
    /// `None` when the retriever was scored.
    pub left_out: Option<LeftOut>,
}

pub async fn measure(arguments: &Arguments, progress: &Progress) -> Result<Scores, Failure> {
    let recipe = arguments.settings.load(&[("eval.bertscore_model", arguments.bertscore.as_deref())])?;
    if let Some(query) = arguments.search {
        let summary = Summary::of(&searches::measure(&arguments.data, query, recipe).await?);
        return Ok(Scores { summary, left_out: None });
    }
    let (mut questions, left_out) = gather(arguments, &recipe).await?;
    if left_out.missing > 0 {
        progress.say(&format!("{} questions have no response, and are left out", left_out.missing));
    }
    let graded =
        if arguments.scores.is_empty() { rubric::grade(&recipe, &mut questions, progress).await? } else { Vec::new() };
    if let Some(path) = &arguments.write_scores {
        if graded.is_empty() {
            return Err(Failure::input("--write-scores needs questions with a rubric"));
        }
        write_file(path, format!("{:#}\n", score_file(&graded)).as_bytes())?;
    }
    if let Some(scorer) = BertScorer::load(&JobSpec::of_recipe(recipe.clone())).await? {
        progress.count("BERTScore", questions.len() as u64);
        for Question { example, response, measured } in &mut questions {
            if let Some(Response { output, .. }) = response.clone().filter(|_| !example.answers.is_empty()) {
                measured.set("bertscore", scorer.best_f1(output, recipe.f1.counted(&example.answers).to_vec()).await?);
            }
            progress.advance();
        }
    }
    progress.finish();
    let summary = Summary::of(&questions.into_iter().map(|question| question.measured).collect::<Vec<_>>());
    Ok(Scores { summary, left_out: Some(left_out) })
}

/// Joins the data with what was saved for it. An id that is not in the data means that the wrong file was given.
async fn gather(arguments: &Arguments, recipe: &Recipe) -> Result<(Vec<Question>, LeftOut), Failure> {
    let mut responses = merge(&arguments.responses, read_responses).await?;
    let mut scores = merge(&arguments.scores, read_scores).await?;
    let (mut questions, mut left_out, mut ids) = (Vec::new(), LeftOut::default(), HashSet::new());
    for file in &arguments.data {
        for_each_example(&locate(file).await?, |example| {
            if !ids.insert(example.id.clone()) {
                return Err(format!("the id {:?} is also in an earlier file", example.id));
            }
            let (response, score) = (responses.remove(&example.id), scores.remove(&example.id));
            if example.answers.is_empty() && example.rubric.is_empty() {
                left_out.without_reference += 1;
            } else if response.is_none() && score.is_none() {
                left_out.missing += 1;
            } else {
                let unanswered = || Measured { domain: example.domain.clone(), ..Measured::default() };
                let mut measured =
                    response.as_ref().map_or_else(unanswered, |each| Measured::new(recipe, &example, each));
                measured.values.extend(score.map(|score| ("rubric".to_owned(), score)));
                questions.push(Question { example: Example { profile: Vec::new(), ..example }, response, measured });
            }
            Ok(())
        })?;
    }
    let unknown: Vec<&String> = responses.keys().chain(scores.keys()).collect();
    match unknown.first() {
        Some(id) => Err(Failure::input(format!("{} saved ids are not in the data, such as {id:?}", unknown.len()))),
        None if questions.is_empty() => {
            Err(Failure::input("no question with a response has a reference answer or a rubric"))
        }
        None => Ok((questions, left_out)),
    }
}

async fn merge<T>(
    files: &[PathBuf],
    read: fn(&std::path::Path) -> Result<BTreeMap<String, T>, DataError>,
) -> Result<BTreeMap<String, T>, DataError> {
    let mut all = BTreeMap::new();
    for file in files {
        let mut own = read(&locate(file).await?)?;
        if let Some(id) = own.keys().find(|id| all.contains_key(*id)) {
            return Err(DataError::in_file(file, format!("the id {id:?} is also in an earlier file")));
        }
        all.append(&mut own);
    }
    Ok(all)
}
