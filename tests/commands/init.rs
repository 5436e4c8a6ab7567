use crate::project::{Project, run};

#[test]
fn init_writes_the_sample_data_and_keeps_changes() {
    let project = Project::new();
    project.succeed(&["init"]);
    project.succeed(&["init"]);
    assert_eq!(project.succeed(&["data", "show", "recipes/data/synthetic-eval.jsonl"]).stdout.lines().count(), 80);
    project.write("recipes/demo.toml", "seed = 2");
    let refusal = run(&mut project.forage(&["init"]));
    assert!(refusal.status == Some(2) && refusal.stderr.contains("demo.toml"), "{}", refusal.stderr);
    assert_eq!(std::fs::read_to_string(project.path("recipes/demo.toml")).unwrap(), "seed = 2");
}

#[test]
fn bash_completes_commands() {
    let project = Project::new();
    let script = project.succeed(&["completions", "bash"]).stdout
        + "COMP_WORDS=(forage doc); COMP_CWORD=1; _forage forage doc forage; echo $COMPREPLY";
    project.write("complete.bash", &script);
    assert_eq!(run(std::process::Command::new("bash").arg(project.path("complete.bash"))).success().stdout, "doctor\n");
}
