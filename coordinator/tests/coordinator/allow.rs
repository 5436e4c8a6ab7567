use forage_coordinator::allow::Allowed;
use forage_core::recipe::Use;
use forage_data::RecipeSource;

#[test]
fn a_recipe_reaches_only_what_the_operator_allows() {
    let folder = tempfile::tempdir().unwrap();
    let (open, closed) = (folder.path().join("open"), folder.path().join("open-not"));
    [&open, &closed].into_iter().for_each(|path| std::fs::create_dir(path).unwrap());
    std::os::unix::fs::symlink(&closed, open.join("link")).unwrap();
    let allowed = Allowed {
        paths: vec![open.clone()],
        hub: ["team/*", "datasets/team/talks"].map(String::from).into(),
        urls: vec!["http://rewards.test:50/v1".into()],
        prompts: false,
    };
    let is_allowed = |setting: &str| {
        let setting = setting.replace("OPEN", open.to_str().unwrap());
        let base = "model.name = 'team/model'\ndata.train = 'rows.json'\ndata.eval = 'rows.json'\nrewards = [{kind = 'rubric'}]\njudge.model = 'team/judge'";
        let recipe = RecipeSource::Text(base).load(std::slice::from_ref(&setting), Use::Training).unwrap();
        allowed.refusals(&recipe, |key| key.starts_with("data.") && !setting.starts_with(key)).is_empty()
    };
    let fine = [
        "data.train=OPEN/rows.json",
        "data.train=hf://datasets/team/talks@v2/train.json",
        "model.name=OPEN/model",
        "retrieval.url=http://rewards.test:50/v1/retrieve",
    ];
    let refused = [
        "data.train=rows.json",
        "data.eval=OPEN-not/rows.json",
        "data.train=OPEN/../open-not/rows.json",
        "retrieval.index=OPEN/link",
        "retrieval.corpus=hf://datasets/team/other/corpus.json",
        "prompts.judge=OPEN-not/judge.jinja",
        "model.adapter=OPEN-not",
        "model.name=team/../../model",
        "model.name=other/model",
        "eval.judge={backend='openai', url='http://other.test'}",
        "judge.model=OPEN-not",
        "eval.judge.model=other/judge",
        "eval.bertscore_model=other/encoder",
        "retrieval={method='dense', encoder='other/encoder'}",
        "retrieval.url=http://rewards.test:500/v1",
        "retrieval.url=http://rewards.test:50/v1@other.test/",
        "retrieval.url=http://rewards.test:50/v1/../v2",
        "rewards=[{kind='remote', name='x', url='http://other.test:50/v1'}]",
    ];
    let uploaded =
        RecipeSource::Text("prompts.search = 'mine'\nmodel.name = 'team/model'").load(&[], Use::Settings).unwrap();
    assert!(allowed.refusals(&uploaded, |_| true)[0].ends_with("--allow-prompts"));
    assert_eq!(fine.into_iter().chain(refused).filter(|setting| is_allowed(setting)).collect::<Vec<_>>(), fine);
}

/// Every key that the loader treats as a path must be one that the allow-list sees.
#[test]
fn no_path_key_escapes_the_allow_list() {
    let keys = forage_data::dotted_keys(serde_json::json!(forage_core::recipe::Recipe::with_every_table()));
    for (key, _) in keys {
        let Ok(recipe) = RecipeSource::Defaults.load(&[format!("{key}=marker")], Use::Settings) else { continue };
        let is_path = serde_json::json!(recipe).to_string().contains("/marker");
        assert_eq!(recipe.paths().iter().any(|(listed, _)| *listed == key), is_path, "{key}");
    }
}
