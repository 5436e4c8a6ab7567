//! `forage ask`: a question or a conversation, through the actor and the retriever that training uses.

mod stream;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use forage_common::failure::Failure;
use forage_common::output::print;
use forage_common::progress::Progress;
use forage_common::settings::{of_policy, with_flags};
use forage_core::example::Example;
use forage_core::recipe::{Prefetch, Recipe, Use};
use forage_core::trajectory::Trajectory;
use forage_data::read_profile;
use forage_standalone::conversation::Conversation;
use serde_json::json;
use tokio::sync::mpsc;

#[derive(clap::Args)]
pub struct Arguments {
    /// A finished run's folder, or a TOML recipe
    #[arg(value_name = "RUN|RECIPE")]
    source: PathBuf,
    /// Without one, each line of the input is the next question of a conversation
    question: Option<String>,
    /// Search the asker's notes: a folder of text or Markdown files, one such file, or a file of passages
    #[arg(long, value_name = "PATH", conflicts_with = "corpus")]
    profile: Option<PathBuf>,
    /// Search this file of passages [default: what the run searched]
    #[arg(long, value_name = "FILE")]
    corpus: Option<String>,
    /// Override a recipe key, such as eval.temperature=1
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print a JSON line for each answer, in place of the stream
    #[arg(long)]
    json: bool,
}

pub async fn run(arguments: Arguments, progress: &Progress) -> Result<(), Failure> {
    let recipe = load(&arguments)?;
    let profile = arguments.profile.as_deref().map(read_profile).transpose()?.unwrap_or_default();
    progress.status("loading the models");
    let mut conversation = Conversation::start(recipe, Example { profile, ..Example::default() }).await?;
    progress.finish();
    if let Some(question) = arguments.question {
        return ask(&mut conversation, question, arguments.json).await;
    }
    let is_typed = io::stdin().is_terminal();
    if is_typed {
        progress.say("Type a question. An empty line starts a new conversation, and Ctrl-D ends.");
    }
    loop {
        let _ = console::Term::stderr().write_str(if is_typed { "> " } else { "" });
        let Some(line) = io::stdin().lines().next() else { return Ok(()) };
        match line.map_err(|cause| Failure::input(format!("standard input: {cause}")))?.trim() {
            "" => conversation.clear(),
            question => match ask(&mut conversation, question.to_owned(), arguments.json).await {
                Err(failure @ Failure::Input(_)) if is_typed => progress.say(&failure.to_string()),
                outcome => outcome?,
            },
        }
    }
}

fn load(Arguments { source, question, profile, corpus, set, .. }: &Arguments) -> Result<Recipe, Failure> {
    if question.as_ref().is_some_and(|question| question.trim().is_empty()) {
        return Err(Failure::input("the question is empty"));
    }
    let unset = (profile.is_some() || corpus.is_some()).then_some("");
    let sources =
        [("retrieval.index", unset), ("retrieval.url", unset), ("retrieval.corpus", corpus.as_deref().or(unset))];
    let defaults = with_flags(&["eval.temperature=0", "eval.swap_profiles=false"].map(String::from), &sources);
    let recipe = of_policy(source, &[&defaults[..], set].concat(), Use::Settings)?;
    let searches = recipe.eval_searches() > 0 || recipe.rollout.prefetch != Prefetch::None;
    match () {
        () if recipe.model.name.is_empty() => Err(Failure::input("model.name is missing: give a hub id or a folder")),
        () if searches && recipe.retrieval.is_personal() && profile.is_none() => {
            Err(Failure::input("there is nothing to search: give --profile or --corpus"))
        }
        // Nothing is scored, so no judge is needed.
        () => Ok(Recipe { rewards: Vec::new(), ..recipe }),
    }
}

async fn ask(conversation: &mut Conversation, question: String, as_json: bool) -> Result<(), Failure> {
    let codec = conversation.codec();
    let (live, written) = mpsc::unbounded_channel();
    let show = async { if as_json { Ok(()) } else { stream::show(written, &*codec).await } };
    let (trajectory, shown) = tokio::join!(conversation.ask(question.clone(), live), show);
    let Trajectory { answer, queries, retrieved, .. } = trajectory?;
    shown?;
    if as_json {
        print(json!({"question": question, "answer": answer, "queries": queries, "retrieved": retrieved}));
    } else if answer.is_none() {
        print("(It gave no answer.)");
    }
    Ok(())
}
