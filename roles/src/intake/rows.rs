//! Reads a data set, and sets aside the rows that a recipe cannot use.

use std::collections::BTreeMap;
use std::path::Path;

use forage_core::episode::{EpisodeError, Protocol};
use forage_core::example::Example;
use forage_core::job::{DataFile, JobSpec, SetAside};
use forage_core::recipe::{Algorithm, Prefetch, Recipe};
use forage_core::seed::Seed;
use forage_data::{DataError, Shelf, file_sha256, for_each_example, for_each_passage};

pub fn check_corpus(path: &Path) -> Result<DataFile, DataError> {
    let mut rows = 0;
    for_each_passage(path, |_| {
        rows += 1;
        Ok(())
    })?;
    Ok(DataFile { sha256: file_sha256(path)?, rows, rows_used: rows, ..DataFile::default() })
}

pub struct Selection<'a> {
    pub key: &'a str,
    pub recipe: &'a Recipe,
    pub protocol: &'a Protocol,
    pub searches: usize,
    pub limit: Option<usize>,
}

impl Selection<'_> {
    /// Notes in `spec` what it found.
    pub fn read(&self, path: &Path, spec: &mut JobSpec) -> Result<Shelf, DataError> {
        let mut set_aside = Vec::new();
        let mut shelf = Shelf::new().map_err(|cause| DataError::in_file(path, cause))?;
        let (mut file, mut has_profiles) = (DataFile { sha256: file_sha256(path)?, ..DataFile::default() }, false);
        let mut passed_over: BTreeMap<(String, &str), usize> = BTreeMap::new();
        for_each_example(path, |example| {
            file.rows += 1;
            has_profiles |= !example.profile.is_empty();
            if let Some(reason) = self.flaw(&example).map_err(|cause| cause.to_string())? {
                set_aside.push(SetAside {
                    from: self.key.to_owned(),
                    example_id: example.id,
                    reason: reason.to_owned(),
                });
                return Ok(());
            }
            for term in self.recipe.rewards.iter().filter_map(|term| Some((term.metric(), term.passes_over(&example)?)))
            {
                *passed_over.entry(term).or_default() += 1;
            }
            shelf.push(&example).map_err(|cause| cause.to_string())
        })?;

        let searches = self.searches > 0 || self.recipe.rollout.prefetch != Prefetch::None;
        if self.recipe.retrieval.is_personal() && searches && !has_profiles {
            return Err(DataError::in_file(path, "no row has a profile to search, so set retrieval.corpus"));
        }
        let (name, reasons) = (path.display(), count_reasons(&set_aside));
        if shelf.is_empty() {
            return Err(DataError::in_file(path, format!("no row can be used: {reasons}")));
        }
        if !set_aside.is_empty() {
            spec.notices.push(format!("{name}: set aside {} of {} rows: {reasons}", set_aside.len(), file.rows));
        }
        for ((term, lack), count) in passed_over {
            spec.notices
                .push(format!("{name}: {count} of {} usable rows have {lack}, and get no {term} term", shelf.len()));
            file.rows_without.insert(term, count);
        }
        // Spread over the file, and the same for every seed, so that runs can be compared.
        shelf.keep_lowest(self.limit.unwrap_or(usize::MAX), |id| Seed::new(0).with(id).uniform().to_bits());
        (file.rows_used, file.rows_set_aside) = (shelf.len(), set_aside.len());
        spec.files.insert(self.key.to_owned(), file);
        spec.set_aside.append(&mut set_aside);
        Ok(shelf)
    }

    fn flaw(&self, example: &Example) -> Result<Option<&'static str>, EpisodeError> {
        if let Some(lack) = self.recipe.rewards.iter().find_map(|reward| reward.rules_out(example)) {
            return Ok(Some(lack));
        }
        if self.recipe.train.algorithm == Algorithm::Sft && self.key == "data.train" && example.answers.is_empty() {
            return Ok(Some("no reference answer"));
        }
        let bare = Example { question: example.question.clone(), ..Example::default() };
        match self.protocol.prompt(&bare, self.searches).and_then(|_| self.protocol.prompt(&bare, 0)) {
            Err(EpisodeError::PromptTooLong { .. }) => Ok(Some("a prompt longer than rollout.prompt_tokens")),
            fits => fits.map(|_| None),
        }
    }
}

fn count_reasons(rows: &[SetAside]) -> String {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    rows.iter().for_each(|row| *counts.entry(&row.reason).or_default() += 1);
    counts.iter().map(|(reason, count)| format!("{count} with {reason}")).collect::<Vec<_>>().join(", ")
}
