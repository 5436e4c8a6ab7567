//! Looks up the names in a comparison's file, and turns them into folder names.

use forage_data::suggestion;

/// The position of `name` in `names`. The error says which `kind` of thing is missing, and suggests a similar name.
pub fn position_of(kind: &str, name: &str, names: &[&str]) -> Result<usize, String> {
    match names.iter().position(|&known| known == name) {
        Some(position) => Ok(position),
        None => Err(format!("there is no {kind} {name:?}{}", suggestion(name, names.iter().copied()))),
    }
}

/// The folder name for a name: "GRPO (no KL)" becomes "grpo-no-kl".
pub fn slug(name: &str) -> String {
    let lowercase = name.to_lowercase();
    let words: Vec<&str> = lowercase.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    words.join("-")
}
