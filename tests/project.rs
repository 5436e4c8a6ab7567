//! A folder to run the `forage` command in.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const RECIPE: &str = r#"
rewards = [{ kind = "answer_f1" }, { kind = "intent_f1", weight = 0.2 }]
lora = { rank = 4, alpha = 8 }
data = { train = "turns.jsonl", eval = "turns.jsonl" }
retrieval.corpus = "corpus.jsonl"
rollout = { guided = true, group_size = 4, max_searches = 1, prompt_tokens = 200, query_tokens = 12, turn_tokens = 12, observation_tokens = 60 }
warm_start = { steps = 12, batch_size = 4, learning_rate = 0.03 }
train = { steps = 6, groups_per_step = 3, learning_rate = 0.01 }
eval = { limit = 5, temperature = 1.0 }
"#;

/// A folder with a recipe, conversations and a corpus.
pub struct Project(TempDir);

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }
}

impl Project {
    pub fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write("recipe.toml", &format!("model.name = {:?}{RECIPE}", tiny_folder().path));
        let turn = |number: usize| {
            let context = ["I like", "tea"].repeat(number % 3);
            json!({"Conversation_no": number, "Turn_no": 1, "Context": context, "Question": "what I like", "Rewrite": "I like", "Answer": "I like tea", "Truth_passages": [1]})
        };
        project.write("turns.jsonl", &(0..9).map(|number| format!("{}\n", turn(number))).collect::<String>());
        project.write("corpus.jsonl", r#"{"id": 1, "contents": "I like tea"} {"id": 2, "contents": "what <b>notes"}"#);
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: &str) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn append(&self, name: &str, row: Value) {
        self.write(name, &format!("{}{row}\n", fs::read_to_string(self.path(name)).unwrap()));
    }

    /// With no environment variables, except where the hub's cache is.
    pub fn forage(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_forage"));
        let cache = std::env::vars()
            .filter(|(name, _)| ["HOME", "HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"].contains(&&**name));
        command
            .args(arguments)
            .current_dir(self.0.path())
            .env_clear()
            .envs(cache)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn command(&self, out: &str, settings: &[&str]) -> Command {
        let mut command = self.forage(&["train", "recipe.toml", "--out", out]);
        command.args(settings.iter().flat_map(|setting| ["--set", setting]));
        command
    }

    #[track_caller]
    pub fn train(&self, out: &str, settings: &[&str]) -> Outcome {
        run(&mut self.command(out, settings)).success()
    }

    #[track_caller]
    pub fn succeed(&self, arguments: &[&str]) -> Outcome {
        run(&mut self.forage(arguments)).success()
    }

    /// Bit for bit, after training has visibly moved the weights.
    #[track_caller]
    pub fn assert_same_run(&self, one: &str, other: &str) {
        for file in ["trajectories.jsonl", "responses.jsonl", "export/adapter_model.safetensors"] {
            let [one, other] = [one, other].map(|run| fs::read(self.path(run).join(file)).unwrap());
            assert!(one == other, "{file} differs");
        }
        let metrics = self.lines(&format!("{one}/metrics.jsonl"));
        assert_eq!(column(&metrics, "step"), (1..=metrics.len()).map(|step| step as f64).collect::<Vec<_>>());
        assert!(column(&metrics, "kl").pop().unwrap() > 1e-2, "training should have moved the weights");
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap()
    }

    pub fn lines(&self, name: &str) -> Vec<Value> {
        parse_lines(&fs::read_to_string(self.path(name)).unwrap())
    }
}

pub fn run(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub fn parse_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn column(lines: &[Value], key: &str) -> Vec<f64> {
    lines.iter().map(|line| line[key].as_f64().unwrap_or_else(|| panic!("{key} in {line}"))).collect()
}
