//! A settings file gives flags their defaults, so a flag beats the environment, which beats the file.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::{ArgMatches, Command, Parser};
use forage_common::failure::Failure;
use forage_data::{DataError, parse_toml, read_text, suggestion};
use serde_json::Value;

pub fn parse<T: Parser>() -> Result<T, Failure> {
    let mut command = T::command();
    if let Some(path) =
        command.clone().ignore_errors(true).try_get_matches().ok().and_then(|matches| config_path(&matches))
    {
        let known = settings(&command);
        let Value::Object(table) =
            parse_toml(&read_text(&path)?).map_err(|cause| DataError::in_file(&path, first_line(&cause)))?
        else {
            return Err(Failure::input("the settings are not a table"));
        };
        for (key, value) in table {
            let key = key.to_lowercase().replace('-', "_");
            if !known.contains(&key) {
                return Err(DataError::in_file(
                    &path,
                    format!("unknown key {key}{}", suggestion(&key, known.iter().map(String::as_str))),
                )
                .into());
            }
            let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let values =
                value.as_array().map_or_else(|| vec![text(&value)], |values| values.iter().map(text).collect());
            command = with_default(command, &key, &values);
        }
    }
    Ok(T::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit()))
}

/// The rest of a TOML error quotes the file, which may hold a secret.
fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

fn config_path(matches: &ArgMatches) -> Option<PathBuf> {
    let own = matches.try_get_one::<PathBuf>("config").ok().flatten().cloned();
    matches.subcommand().and_then(|(_, inner)| config_path(inner)).or(own)
}

/// The flags that have a variable are the ones that a file can set. One file can serve every role.
fn settings(command: &Command) -> BTreeSet<String> {
    let own = command.get_arguments().filter(|flag| flag.get_env().is_some()).map(|flag| flag.get_id().to_string());
    own.chain(command.get_subcommands().flat_map(settings)).collect()
}

fn with_default(command: Command, key: &str, values: &[String]) -> Command {
    let set = |flag: clap::Arg| match flag.get_id() == key && flag.get_env().is_some() {
        true => flag.default_values(values.to_vec()).hide_default_value(true),
        false => flag,
    };
    command.mut_args(set).mut_subcommands(|inner| with_default(inner, key, values))
}
