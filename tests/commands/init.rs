//! `forage init` and `forage completions`.

use crate::project::{Project, run};

#[test]
fn init_writes_the_sample_data_and_keeps_changes() {
    let project = Project::new();
    project.succeed(&["init"]);
    project.succeed(&["init"]);
    let shown = project.succeed(&["data", "show", "recipes/data/synthetic-eval.jsonl"]).stdout;
    assert_eq!(shown.lines().count(), 80);
    project.write("recipes/demo.toml", "seed = 2");
    let refusal = run(&mut project.forage(&["init"]));
    assert_eq!(refusal.status, Some(2), "{}", refusal.stderr);
    assert!(refusal.stderr.contains("demo.toml"), "{}", refusal.stderr);
    assert_eq!(std::fs::read_to_string(project.path("recipes/demo.toml")).unwrap(), "seed = 2");
}

#[test]
fn bash_completes_commands() {
    let project = Project::new();
    let completions = project.succeed(&["completions", "bash"]).stdout;
    let complete_doc = "COMP_WORDS=(forage doc); COMP_CWORD=1; _forage forage doc forage; echo $COMPREPLY";
    project.write("complete.bash", &format!("{completions}{complete_doc}"));
    let outcome = run(std::process::Command::new("bash").arg(project.path("complete.bash"))).success();
    assert_eq!(outcome.stdout, "doctor\n");
}
