//! `forage init`: the recipes that ship with Forage, for where there is no checkout.

use std::fs;
use std::path::PathBuf;

use forage_common::failure::Failure;
use forage_common::output::{print, write_file};
use include_dir::{Dir, File, include_dir};

static RECIPES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../recipes");

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_name = "DIR", default_value = "recipes")]
    folder: PathBuf,
}

fn files(folder: &'static Dir) -> Vec<&'static File<'static>> {
    folder.files().chain(folder.dirs().flat_map(files)).collect()
}

/// It writes nothing if it would overwrite someone's changes.
pub fn run(Arguments { folder }: &Arguments) -> Result<(), Failure> {
    let all = files(&RECIPES);
    let differs = |file: &&&File| fs::read(folder.join(file.path())).is_ok_and(|content| content != file.contents());
    if let Some(file) = all.iter().find(differs) {
        let path = folder.join(file.path());
        return Err(Failure::input(format!("{} is there with other content. Choose another folder", path.display())));
    }
    all.iter().try_for_each(|file| write_file(&folder.join(file.path()), file.contents()))?;
    print(format!(
        "Wrote {} files. For the quick start, run: forage train {}",
        all.len(),
        folder.join("demo.toml").display()
    ));
    Ok(())
}
