//! Prompt templates. Users' text enters them as a value, so it is never read as template code.

use std::collections::BTreeMap;
use std::path::PathBuf;

use minijinja::{Environment, UndefinedBehavior, Value, context};

use crate::example::{Aspect, Role, Utterance};
use crate::recipe::{Prefetch, PromptFiles, Recipe};

/// Ends a template that would loop for ever.
const MOST_INSTRUCTIONS: u64 = 1_000_000;

/// Each template's text, by name.
pub type Sources = BTreeMap<String, String>;

#[derive(Debug, thiserror::Error)]
#[error("prompts.{name}: {cause}")]
pub struct PromptError {
    name: &'static str,
    cause: String,
}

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

    fn of_policy(max_searches: usize) -> Self {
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

    /// The user's replacement, if any, and the built-in text.
    fn sources(self, files: &PromptFiles) -> (&Option<PathBuf>, &'static str) {
        match self {
            Self::Search => (&files.search, include_str!("../prompts/search.jinja")),
            Self::Direct => (&files.direct, include_str!("../prompts/direct.jinja")),
            Self::Reminder => (&files.reminder, include_str!("../prompts/reminder.jinja")),
            Self::LastTurn => (&files.last_turn, include_str!("../prompts/last_turn.jinja")),
            Self::Judge => (&files.judge, include_str!("../prompts/judge.jinja")),
            Self::Rewrite => (&files.rewrite, include_str!("../prompts/rewrite.jinja")),
        }
    }

    fn error(self, cause: impl ToString) -> PromptError {
        PromptError { name: self.name(), cause: cause.to_string() }
    }
}

#[derive(Debug)]
pub struct Prompts {
    environment: Environment<'static>,
    sources: Sources,
}

impl Prompts {
    /// Compiles the recipe's templates, using `read` for those that it replaces, and tries each once.
    pub fn new(recipe: &Recipe, read: impl Fn(&PathBuf) -> Result<String, String>) -> Result<Self, PromptError> {
        let mut sources = Sources::new();
        for template in Template::ALL {
            if let (Some(path), _) = template.sources(&recipe.prompts) {
                sources.insert(template.name().to_owned(), read(path).map_err(|cause| template.error(cause))?);
            }
        }
        Self::from_sources(recipe, sources)
    }

    /// A template that `sources` lacks is the built-in one.
    pub fn from_sources(recipe: &Recipe, sources: Sources) -> Result<Self, PromptError> {
        let mut prompts = Self { environment: Environment::new(), sources };
        let environment = &mut prompts.environment;
        environment.set_fuel(Some(MOST_INSTRUCTIONS));
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.add_global("tags", Value::from_serialize(&recipe.tags));
        environment.add_global("guided", recipe.rollout.guided);
        environment.add_global("thinks", !recipe.rollout.guided || recipe.rollout.thought_tokens > 0);
        // A small model's non-personalized answer must end within its few tokens. A baseline's answer is not cut short.
        environment.add_global("brief", recipe.rollout.guided && recipe.rollout.max_searches > 0);
        environment.add_global("personal", recipe.retrieval.is_personal());
        for template in Template::ALL {
            let source = prompts
                .sources
                .entry(template.name().to_owned())
                .or_insert_with(|| template.sources(&recipe.prompts).1.to_owned())
                .clone();
            environment.add_template_owned(template.name(), source).map_err(|cause| template.error(cause))?;
        }
        let history = [Utterance { role: Role::User, text: "?".into() }];
        for max_searches in [0, 1] {
            prompts.question("?", &history, max_searches)?;
        }
        if recipe.rollout.prefetch != Prefetch::None {
            prompts.require_passages(recipe.rollout.max_searches)?;
            prompts.require_passages(recipe.eval_searches())?;
        }
        prompts.rewrite("?", &history)?;
        prompts.notice(Template::Reminder)?;
        prompts.notice(Template::LastTurn)?;
        prompts.judge("?", Some("?"), "?", &Aspect::default())?;
        Ok(prompts)
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    /// The policy's prompt: `search`, or `direct` when no search is allowed.
    pub fn question(&self, question: &str, history: &[Utterance], max_searches: usize) -> Result<String, PromptError> {
        self.question_with(question, history, max_searches, &[])
    }

    /// The same with passages that were found beforehand.
    pub fn question_with(
        &self,
        question: &str,
        history: &[Utterance],
        max_searches: usize,
        passages: &[String],
    ) -> Result<String, PromptError> {
        self.render(Template::of_policy(max_searches), context! { question, history, max_searches, passages })
    }

    /// A prompt that drops them would quietly turn retrieval off.
    fn require_passages(&self, max_searches: usize) -> Result<(), PromptError> {
        let marker = ["a prefetched passage".to_owned()];
        match self.question_with("?", &[], max_searches, &marker)?.contains(&marker[0]) {
            true => Ok(()),
            false => Err(Template::of_policy(max_searches).error("with rollout.prefetch, it must show `passages`")),
        }
    }

    /// Asks for a question that stands without its history.
    pub fn rewrite(&self, question: &str, history: &[Utterance]) -> Result<String, PromptError> {
        self.render(Template::Rewrite, context! { question, history })
    }

    pub fn notice(&self, template: Template) -> Result<String, PromptError> {
        self.render(template, context! {})
    }

    pub fn judge(
        &self,
        question: &str,
        narrative: Option<&str>,
        response: &str,
        aspect: &Aspect,
    ) -> Result<String, PromptError> {
        self.render(Template::Judge, context! { question, narrative, response, aspect, json => false })
    }

    /// For a judge whose reply is read as text.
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
        let compiled = self.environment.get_template(template.name());
        compiled.and_then(|compiled| compiled.render(values)).map_err(|cause| template.error(cause))
    }
}
