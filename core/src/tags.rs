//! The tag protocol: how the policy says that it wants to search or answer.

use crate::recipe::table;

table!(Tags {
    /// Around a thought.
    think: String = "think".into(),
    /// Around a query.
    search: String = "search".into(),
    /// Around a search's passages.
    information: String = "information".into(),
    /// Around the answer.
    answer: String = "answer".into(),
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Search(String),
    Answer(String),
}

pub fn open(name: &str) -> String {
    format!("<{name}>")
}

pub fn close(name: &str) -> String {
    format!("</{name}>")
}

impl Tags {
    /// The action that the first closing tag of `turn` completes, unless it is unopened or empty.
    pub fn parse(&self, turn: &str) -> Option<Action> {
        let (end, name) =
            [&self.search, &self.answer].into_iter().filter_map(|name| Some((turn.find(&close(name))?, name))).min()?;
        let (_, content) = turn[..end].rsplit_once(&open(name))?;
        let content = non_blank(content)?;
        Some(if *name == self.search { Action::Search(content) } else { Action::Answer(content) })
    }
}

pub(crate) fn non_blank(text: &str) -> Option<String> {
    Some(text.trim()).filter(|text| !text.is_empty()).map(str::to_owned)
}
