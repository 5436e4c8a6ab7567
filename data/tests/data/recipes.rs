use forage_core::recipe::Recipe;
use forage_data::{dotted_keys, load_recipe, read_text};
use serde_json::json;

use crate::{saved, shipped};

const MINIMAL: &str = "rewards = [{kind = \"rubric\"}]\nmodel.name = \"some/model\"\ndata.train = \"rows.json\"\n";

fn mistakes(extra: &str, overrides: &[&str]) -> String {
    let (_folder, path) = saved("recipe.toml", format!("{MINIMAL}{extra}"));
    load_recipe(&path, &overrides.iter().map(|text| text.to_string()).collect::<Vec<_>>()).unwrap_err().to_string()
}

#[test]
fn every_shipped_recipe_loads() {
    let files = ["", "baselines"].into_iter().flat_map(|folder| shipped(folder).read_dir().unwrap().flatten());
    let recipes = Vec::from_iter(files.map(|file| file.path()).filter(|path| path.is_file()));
    assert_eq!(recipes.len(), 13);
    recipes.iter().for_each(|path| drop(load_recipe(path, &["data.train=rows.json".into()]).unwrap()));
}

#[test]
fn the_manual_lists_every_key_as_the_types_describe_it() {
    let manual = read_text(&shipped("../docs/recipe-keys.md")).unwrap();
    assert!(manual == Recipe::reference(), "run: forage keys > docs/recipe-keys.md");
    for (key, _) in dotted_keys(json!(Recipe::default())) {
        assert!(manual.contains(&format!("| `{key}` |")), "{key}");
    }
}

#[test]
fn a_recipe_extends_another_whose_paths_stay_its_own() {
    let (folder, parent) = saved("parent.toml", format!("{MINIMAL}seed = 7\ntrain.steps = 9"));
    let (_own, path) = saved("child.toml", format!("extends = {parent:?}\ntrain.steps = 3"));
    let recipe = load_recipe(&path, &[]).unwrap();
    assert_eq!((recipe.seed, recipe.train.steps, recipe.data.train), (7, 3, Some(folder.path().join("rows.json"))));

    let (_other, other) = saved("other.toml", MINIMAL);
    let recipe = load_recipe(&path, &[format!("extends={}", other.display())]).unwrap();
    assert_eq!((recipe.seed, recipe.train.steps), (1, 3));

    assert!(mistakes("extends = \"recipe.toml\"", &[]).contains("goes in a circle"));
    assert!(mistakes("extends = \"gone.toml\"", &[]).contains("gone.toml"));
    assert!(mistakes("extends = 3", &[]).contains("must be the path"));
    let remote =
        forage_data::RecipeSource::Text(&format!("extends = {parent:?}")).load(&[], forage_core::recipe::Use::Settings);
    assert!(remote.unwrap_err().to_string().contains("unknown key extends"), "a cluster should open no file for it");
}

#[test]
fn paths_are_relative_to_where_they_were_written() {
    let (folder, path) =
        saved("recipe.toml", format!("\u{feff}{}", MINIMAL.replace("some/model", "local").replace('\n', "\r\n")));
    std::fs::create_dir(folder.path().join("local")).unwrap();
    let recipe = load_recipe(&path, &["data.eval=2024".into()]).unwrap();
    assert_eq!(recipe.data.train, Some(folder.path().join("rows.json")));
    assert_eq!(recipe.model.name, folder.path().join("local").to_str().unwrap());
    assert_eq!(recipe.data.eval, Some(std::env::current_dir().unwrap().join("2024")));
}

#[test]
fn overrides_take_the_type_of_their_key_and_the_last_wins() {
    let (_folder, path) = saved("recipe.toml", MINIMAL);
    let overrides = [
        "seed=4",
        "seed=5",
        "rollout.temperature=2",
        "model.revision=123",
        "eval.limit=0",
        "rewards=[{kind='answer_f1', weight=2}]",
    ];
    let recipe = load_recipe(&path, &overrides.map(String::from)).unwrap();
    assert_eq!((recipe.seed, recipe.rollout.temperature, recipe.eval.limit), (5, 2.0, Some(0)));
    assert_eq!(
        (recipe.model.revision, json!(recipe.rewards)),
        ("123".into(), json!([{"kind": "answer_f1", "weight": 2.0}]))
    );
}

#[test]
fn an_empty_value_restores_a_whole_table_but_not_what_is_set_after_it() {
    let (_folder, path) =
        saved("recipe.toml", format!("{MINIMAL}eval.judge.model = 'other'\nlora = {{ rank = 4, alpha = 1.0 }}"));
    let recipe = load_recipe(&path, &["eval.judge=", "lora=", "lora.rank=2"].map(String::from)).unwrap();
    assert!(recipe.eval.judge.is_none());
    assert_eq!((recipe.lora.rank, recipe.lora.alpha), (2, Recipe::default().lora.alpha));
}

#[test]
fn every_mistake_is_reported_at_once_with_the_nearest_key() {
    let message = mistakes(
        "train.stepz = 3\ntrain.top_k = 2\nrollout.group_size = 0\ntrain.baseline = \"papers\"\nlora = 8\n",
        &["rollout.guided=maybe", "trian.max_lag=1", "train.kl=nan", "rewards=[{kind='rubric', wieght=1}]", "seed"],
    );
    for expected in [
        "recipe.toml: 10 mistakes",
        "unknown key train.stepz; did you mean train.steps?",
        "unknown key train.top_k; did you mean retrieval.top_k?",
        "rollout.group_size is 0, but must be from 1",
        "train.baseline cannot be \"papers\": choose from paper, contrast, none",
        "lora is a table, with keys such as lora.rank",
        "--set rollout.guided: invalid type",
        "--set unknown key trian.max_lag; did you mean train.max_lag?",
        "--set train.kl: ",
        "unknown key rewards.wieght; did you mean weight?",
        "--set seed: expected KEY=VALUE",
    ] {
        assert!(message.contains(expected), "{expected} is not in {message}");
    }
}

#[test]
fn broken_toml_names_its_line() {
    assert!(mistakes("seed = = 3", &[]).contains("line 4"));
}

#[test]
fn a_recipe_reads_the_same_however_it_was_saved() {
    let text = format!("\u{feff}{}\r\n[Train]\r\nSTEPS = 3", MINIMAL.replace("kind", "Kind"));
    let (_folder, path) = saved("recipe.toml", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_eq!(load_recipe(&path, &[]).unwrap().train.steps, 3);
    assert_eq!(load_recipe(&path, &["train.steps=".into()]).unwrap().train.steps, Recipe::default().train.steps);
    assert!(mistakes("seed = 1\nSeed = 2", &[]).contains("given twice"));
}
