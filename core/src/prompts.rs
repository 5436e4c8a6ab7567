//! Compiles and renders the prompt templates. Text from the data enters them as values, never as template code.

use std::collections::BTreeMap;
use std::path::PathBuf;

use minijinja::{Environment, UndefinedBehavior, Value, context};

use crate::example::{Aspect, Role, Utterance};
use crate::recipe::{Prefetch, PromptFiles, Recipe};

/// Rendering stops with an error after this many instructions, so that a template cannot loop for ever.
const MAX_INSTRUCTIONS: u64 = 1_000_000;

/// Each template's text, by its key in the recipe's `[prompts]` table.
pub type Sources = BTreeMap<String, String>;

/// A template could not be read, compiled or rendered.
#[derive(Debug, thiserror::Error)]
#[error("prompts.{name}: {cause}")]
pub struct PromptError {
    name: &'static str,
    cause: String,
}

/// The templates of a job. [`PromptFiles`] describes each of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Template {
    Search,
    Direct,
    Reminder,
    LastTurn,
    Judge,
    Rewrite,
}

impl Template {
    const ALL: [Self; 6] = [Self::Search, Self::Direct, Self::Reminder, Self::LastTurn, Self::Judge, Self::Rewrite];

    /// The template of the policy's prompt in an episode that allows this many searches.
    fn for_policy(max_searches: usize) -> Self {
        if max_searches == 0 { Self::Direct } else { Self::Search }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Search => "search",
            Self::Direct => "direct",
            Self::Reminder => "reminder",
            Self::LastTurn => "last_turn",
            Self::Judge => "judge",
            Self::Rewrite => "rewrite",
        }
    }

    fn built_in_source(self) -> &'static str {
        match self {
            Self::Search => include_str!("../prompts/search.jinja"),
            Self::Direct => include_str!("../prompts/direct.jinja"),
            Self::Reminder => include_str!("../prompts/reminder.jinja"),
            Self::LastTurn => include_str!("../prompts/last_turn.jinja"),
            Self::Judge => include_str!("../prompts/judge.jinja"),
            Self::Rewrite => include_str!("../prompts/rewrite.jinja"),
        }
    }

    /// The file with which the recipe replaces this template, if it does.
    fn replacement(self, files: &PromptFiles) -> Option<&PathBuf> {
        match self {
            Self::Search => files.search.as_ref(),
            Self::Direct => files.direct.as_ref(),
            Self::Reminder => files.reminder.as_ref(),
            Self::LastTurn => files.last_turn.as_ref(),
            Self::Judge => files.judge.as_ref(),
            Self::Rewrite => files.rewrite.as_ref(),
        }
    }

    fn error(self, cause: impl ToString) -> PromptError {
        PromptError { name: self.name(), cause: cause.to_string() }
    }
}

/// A job's compiled templates.
#[derive(Debug)]
pub struct Prompts {
    environment: Environment<'static>,
    sources: Sources,
}

impl Prompts {
    /// Compiles and checks the recipe's templates. `read` loads each file that replaces a built-in template.
    pub fn new(recipe: &Recipe, read: impl Fn(&PathBuf) -> Result<String, String>) -> Result<Self, PromptError> {
        let mut sources = Sources::new();
        for template in Template::ALL {
            if let Some(path) = template.replacement(&recipe.prompts) {
                let source = read(path).map_err(|cause| template.error(cause))?;
                sources.insert(template.name().to_owned(), source);
            }
        }
        Self::from_sources(recipe, sources)
    }

    /// Compiles and checks templates that have already been read. The built-in ones stand in for any that are missing.
    pub fn from_sources(recipe: &Recipe, mut sources: Sources) -> Result<Self, PromptError> {
        let mut environment = environment_for(recipe);
        for template in Template::ALL {
            let name = template.name();
            let source = sources.entry(name.to_owned()).or_insert_with(|| template.built_in_source().to_owned());
            environment.add_template_owned(name, source.clone()).map_err(|cause| template.error(cause))?;
        }
        let prompts = Self { environment, sources };
        prompts.try_every_template(recipe)?;
        Ok(prompts)
    }

    /// The text of every template, the built-in ones included.
    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    /// The policy's prompt, from the `search` template, or from `direct` if no search is allowed.
    pub fn question(&self, question: &str, history: &[Utterance], max_searches: usize) -> Result<String, PromptError> {
        self.question_with(question, history, max_searches, &[])
    }

    /// The policy's prompt, showing passages that were retrieved before the episode.
    pub fn question_with(
        &self,
        question: &str,
        history: &[Utterance],
        max_searches: usize,
        passages: &[String],
    ) -> Result<String, PromptError> {
        self.render(Template::for_policy(max_searches), context! { question, history, max_searches, passages })
    }

    /// The prompt that asks a model to rewrite the question so that it can be understood without the history.
    pub fn rewrite(&self, question: &str, history: &[Utterance]) -> Result<String, PromptError> {
        self.render(Template::Rewrite, context! { question, history })
    }

    /// Renders a template that has no variables of its own: [`Template::Reminder`] or [`Template::LastTurn`].
    pub fn notice(&self, template: Template) -> Result<String, PromptError> {
        self.render(template, context! {})
    }

    /// The prompt that asks a judge for its verdict on one aspect, as a single digit.
    pub fn judge(
        &self,
        question: &str,
        narrative: Option<&str>,
        response: &str,
        aspect: &Aspect,
    ) -> Result<String, PromptError> {
        self.render(Template::Judge, context! { question, narrative, response, aspect, json => false })
    }

    /// The prompt that asks a judge for its verdict on one aspect, as JSON. It is for judges whose reply is parsed.
    pub fn judge_in_json(
        &self,
        question: &str,
        narrative: Option<&str>,
        response: &str,
        aspect: &Aspect,
    ) -> Result<String, PromptError> {
        self.render(Template::Judge, context! { question, narrative, response, aspect, json => true })
    }

    fn render(&self, template: Template, values: Value) -> Result<String, PromptError> {
        let compiled = self.environment.get_template(template.name()).map_err(|cause| template.error(cause))?;
        compiled.render(values).map_err(|cause| template.error(cause))
    }

    /// Renders each template with placeholder values, so that a mistake is found before the job starts.
    fn try_every_template(&self, recipe: &Recipe) -> Result<(), PromptError> {
        let history = [Utterance { role: Role::User, text: "?".into() }];
        // No searches selects the `direct` template, and one selects `search`.
        for max_searches in [0, 1] {
            self.question("?", &history, max_searches)?;
        }
        if recipe.rollout.prefetch != Prefetch::None {
            self.check_shows_passages(recipe.rollout.max_searches)?;
            self.check_shows_passages(recipe.eval_searches())?;
        }
        self.rewrite("?", &history)?;
        self.notice(Template::Reminder)?;
        self.notice(Template::LastTurn)?;
        self.judge("?", Some("?"), "?", &Aspect::default())?;
        Ok(())
    }

    /// A template that left out the prefetched passages would turn retrieval off without anyone noticing.
    fn check_shows_passages(&self, max_searches: usize) -> Result<(), PromptError> {
        let passage = "a prefetched passage";
        let prompt = self.question_with("?", &[], max_searches, &[passage.to_owned()])?;
        if !prompt.contains(passage) {
            return Err(Template::for_policy(max_searches).error("with rollout.prefetch, it must show `passages`"));
        }
        Ok(())
    }
}

/// A Jinja environment with the variables that every template can use.
fn environment_for(recipe: &Recipe) -> Environment<'static> {
    let rollout = &recipe.rollout;
    let mut environment = Environment::new();
    environment.set_fuel(Some(MAX_INSTRUCTIONS));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.add_global("tags", Value::from_serialize(&recipe.tags));
    environment.add_global("guided", rollout.guided);
    environment.add_global("thinks", !rollout.guided || rollout.thought_tokens > 0);
    // Guided recipes that search allow few tokens for an answer, so their answer without retrieval has to be brief.
    // A recipe that never searches is a baseline for comparison, and asking it to be brief would handicap it.
    environment.add_global("brief", rollout.guided && rollout.max_searches > 0);
    environment.add_global("personal", recipe.retrieval.is_personal());
    environment
}
