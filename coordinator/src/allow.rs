//! What a submitted recipe may make the cluster read or call.

use std::path::{Component, Path, PathBuf};

use forage_core::recipe::Recipe;

#[derive(Clone, Default)]
pub struct Allowed {
    /// Absolute folders, with all that is under them.
    pub paths: Vec<PathBuf>,
    /// Ids on the hub, as `OWNER/NAME` or `datasets/OWNER/NAME`. A last `*` matches any ending.
    pub hub: Vec<String>,
    /// Addresses, with all paths under them.
    pub urls: Vec<String>,
    /// Whether templates may be uploaded. One is a program, and can ask for any amount of memory.
    pub prompts: bool,
}

impl Allowed {
    /// Each thing that the recipe names and may not. `is_uploaded` says whether a key's path stands for an upload.
    pub fn refusals(&self, recipe: &Recipe, is_uploaded: impl Fn(&str) -> bool) -> Vec<String> {
        let templates = recipe
            .paths()
            .into_iter()
            .filter(|(key, _)| !self.prompts && key.starts_with("prompts.") && is_uploaded(key));
        let mut refusals: Vec<String> = templates
            .map(|(key, _)| format!("{key}: uploading a template needs the coordinator's --allow-prompts"))
            .collect();
        for (key, path) in recipe.paths().into_iter().filter(|(key, _)| !is_uploaded(key)) {
            let hub_file = path.to_str().and_then(|text| text.strip_prefix("hf://"));
            match hub_file.map(|file| file.splitn(4, ['/', '@']).take(3).collect::<Vec<_>>().join("/")) {
                Some(id) if !self.has_hub_id(&id) => {
                    refusals.push(format!("{key}: {id} is not in the coordinator's --allow-hub"))
                }
                None if !self.has_path(&path) => {
                    refusals.push(format!(
                        "{key}: {} was not uploaded, and is not under the coordinator's --allow-path",
                        path.display()
                    ));
                }
                _ => {}
            }
        }
        for (role, name) in recipe.models() {
            if !(if name.starts_with('/') { self.has_path(name.as_ref()) } else { self.has_hub_id(name) }) {
                refusals.push(format!(
                    "the {role} model {name} is not in the coordinator's --allow-hub, or under its --allow-path"
                ));
            }
        }
        refusals.extend(
            recipe
                .urls()
                .filter(|url| !self.has_url(url))
                .map(|url| format!("{url} is not in the coordinator's --allow-url")),
        );
        refusals
    }

    /// A link inside an allowed folder must not lead out of all of them.
    fn has_path(&self, path: &Path) -> bool {
        let is_plain = path.components().all(|part| matches!(part, Component::RootDir | Component::Normal(_)));
        let stays_inside = |real: PathBuf| {
            self.paths.iter().filter_map(|root| root.canonicalize().ok()).any(|root| real.starts_with(root))
        };
        is_plain
            && self.paths.iter().any(|root| path.starts_with(root))
            && path.canonicalize().ok().is_none_or(stays_inside)
    }

    fn has_hub_id(&self, id: &str) -> bool {
        let matches = |pattern: &String| pattern.strip_suffix('*').map_or(pattern == id, |start| id.starts_with(start));
        // A model's name is tried as a folder first, so it must not be able to reach one.
        let is_plain = id.split('/').all(|part| part.starts_with(char::is_alphanumeric)) && !Path::new(id).exists();
        is_plain && self.hub.iter().any(matches)
    }

    fn has_url(&self, url: &str) -> bool {
        let is_plain =
            |rest: &str| !rest.contains("..") && rest.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.".contains(c));
        let mut rests = self.urls.iter().filter_map(|allowed| url.strip_prefix(allowed.trim_end_matches('/')));
        rests.any(|rest| rest.is_empty() || (rest.starts_with('/') && is_plain(rest)))
    }
}
