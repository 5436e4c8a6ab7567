//! Starts, kills and questions a cluster's processes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use forage_proto::v1::{GetClusterRequest, GetJobRequest, Job};
use forage_service::client::{self, JobClient};
use forage_service::pool::{Access, Pool, Spread};
use forage_service::retry::within;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::project::{Outcome, Project, run};
use crate::support::*;

/// Only there to end a test that would hang.
const LONGEST_WAIT: Duration = Duration::from_secs(180);
pub const SECRET_FACT: &str = "marmalade";
pub const ALL_ROLES: [&str; 6] = ["redis", "coordinator", "retriever", "judge", "learner", "actor"];

const RECIPE: &str = r#"
deterministic = true
model.threads = 1
rewards = [{ kind = "answer_f1" }, { kind = "rubric" }]
lora = { rank = 4, alpha = 8 }
data = { train = "people.jsonl", eval = "people.jsonl" }
prompts.judge = "judge.jinja"
judge.backend = "model"
judge.verdict = "expectation"
judge.kv_cache_mb = 8
actor.kv_cache_mb = 8
rollout = { guided = true, group_size = 3, max_searches = 1, prompt_tokens = 200, query_tokens = 8, turn_tokens = 8, observation_tokens = 60 }
warm_start = { steps = 4, batch_size = 4, learning_rate = 0.03 }
train = { steps = 6, groups_per_step = 3, learning_rate = 0.003, baseline = "contrast" }
eval = { limit = 3, every = 25, temperature = 1.0 }
learner.checkpoint_every = 4
"#;

pub fn token(name: &str) -> String {
    format!("the-secret-token-of-{name}")
}

/// From `make test`'s own folder, or else from the PATH.
pub fn tool(name: &str) -> Command {
    Command::new(Some(in_project("target/tools/bin").join(name)).filter(|path| path.exists()).unwrap_or(name.into()))
}

/// Below the range that outgoing connections use, so that a restarted server finds its port free.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let ports = std::iter::repeat_with(|| {
        10_000 + (std::process::id() % 40) as u16 * 500 + NEXT.fetch_add(1, Ordering::Relaxed)
    });
    ports.into_iter().find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

#[track_caller]
pub fn wait_until<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = ready() {
            return found;
        }
        assert!(started.elapsed() < LONGEST_WAIT, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(15));
    }
}

/// Killed when dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

pub struct Rig {
    processes: BTreeMap<String, Process>,
    pub project: Project,
    pub runtime: Runtime,
    /// Given to every `forage` process.
    pub environment: BTreeMap<&'static str, String>,
    ports: BTreeMap<String, u16>,
    jobs: JobClient,
}

impl Rig {
    /// With data for this many steps of one epoch. A process's name is its role, and then any digit.
    pub fn new(steps: usize) -> Self {
        let (project, model) = (Project::new(), tiny_folder().path);
        project.write(
            "recipe.toml",
            &format!(
                "model.name = {model:?}\njudge.model = {model:?}{}",
                RECIPE.replace("steps = 6", &format!("steps = {steps}"))
            ),
        );
        project.write("judge.jinja", "{{ aspect.aspect }}: {{ response }}");
        let person = |id: usize| {
            let profile = [format!("I like tea {id}"), format!("what {SECRET_FACT}")];
            json!({"id": id, "question": "what I like", "answers": "I like tea", "profile": profile, "rubric": [{"aspect": "tea"}]})
        };
        project.write("people.jsonl", &(0..3 * steps).map(|id| format!("{}\n", person(id))).collect::<String>());
        let callers = [("ada", "researcher"), ("bo", "researcher"), ("ops", "admin"), ("worker", "worker")];
        project.write("tokens", &callers.map(|(name, role)| format!("{name} {role} {}\n", token(name))).concat());

        let names = ALL_ROLES.into_iter().chain(["coordinator2", "retriever2", "judge2"]);
        let ports: BTreeMap<String, u16> = names.map(|name| (name.to_owned(), free_port())).collect();
        let urls =
            |role: &str| format!("http://127.0.0.1:{},http://127.0.0.1:{}", ports[role], ports[&format!("{role}2")]);
        let environment = BTreeMap::from([
            ("FORAGE_COORDINATOR", urls("coordinator")),
            ("FORAGE_RETRIEVER", urls("retriever")),
            ("FORAGE_JUDGE", urls("judge")),
            ("FORAGE_REDIS", format!("redis://:{}@127.0.0.1:{}", token("redis"), ports["redis"])),
            ("FORAGE_STORE", project.path("store").display().to_string()),
            ("FORAGE_TOKENS", project.path("tokens").display().to_string()),
            ("FORAGE_ALLOW_PATH", in_project("tests/fixtures").display().to_string()),
            ("FORAGE_REQUESTS_PER_SECOND", "1000".into()),
            ("FORAGE_ALLOW_PROMPTS", "true".into()),
            ("FORAGE_SILENCE_SECONDS", "2".into()),
        ]);
        let access = Access { token: Some(token("ops")), patience: Duration::from_secs(1), ..Access::default() };
        let jobs = client::jobs(Pool::new(&urls("coordinator"), access, Spread::ToLeader).unwrap());
        Self { processes: BTreeMap::new(), project, runtime: Runtime::new().unwrap(), environment, ports, jobs }
    }

    pub fn address(&self, name: &str) -> String {
        format!("127.0.0.1:{}", self.ports[name])
    }

    pub fn pool(&self, name: &str, caller: Option<&str>) -> Pool {
        let access = Access { token: caller.map(token), patience: Duration::from_secs(5), ..Access::default() };
        Pool::new(&self.address(name), access, Spread::Evenly).unwrap()
    }

    pub fn home(&self, name: &str) -> PathBuf {
        self.project.path("machines").join(name)
    }

    pub fn start(&mut self, names: &[&str]) {
        for &name in names {
            let (home, port) = (self.home(name), *self.ports.entry(name.into()).or_insert_with(free_port));
            let mut command = match name.trim_end_matches(char::is_numeric) {
                "redis" => tool("redis-server"),
                role => self.project.forage(&["serve", role, "--listen", &self.address(name)]),
            };
            if name == "redis" {
                command.args(["--bind", "127.0.0.1", "--appendonly", "yes", "--appendfsync", "always", "--save", ""]);
                command.args(["--port", &port.to_string(), "--requirepass", &token("redis")]);
            }
            fs::create_dir_all(&home).unwrap();
            let log = || File::options().append(true).create(true).open(home.join("log")).unwrap();
            command
                .envs(&self.environment)
                .env("FORAGE_TOKEN", token("worker"))
                .env("TMPDIR", &home)
                .current_dir(&home);
            self.processes.insert(
                name.into(),
                Process(command.stdout(log()).stderr(log()).stdin(Stdio::null()).spawn().unwrap()),
            );
        }
        names.iter().for_each(|name| {
            drop(wait_until(&format!("{name} listens"), || TcpStream::connect(self.address(name)).ok()))
        });
    }

    pub fn signal(&self, name: &str, which: &str) {
        signal(&self.processes[name].0, which);
    }

    pub fn kill(&mut self, name: &str) {
        let mut process = self.processes.remove(name).unwrap();
        assert_eq!(process.0.try_wait().unwrap(), None, "{name} had already exited");
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub fn drain(&mut self, name: &str) {
        self.signal(name, "TERM");
        assert_eq!(self.exit_status(name), Some(0), "{name}");
    }

    pub fn exit_status(&mut self, name: &str) -> Option<i32> {
        let mut process = self.processes.remove(name).unwrap();
        wait_until(&format!("{name} exits"), || process.0.try_wait().unwrap()).code()
    }

    pub fn log(&self, name: &str) -> String {
        fs::read_to_string(self.home(name).join("log")).unwrap()
    }

    /// The client, with arguments that are separated by spaces.
    pub fn client(&self, caller: &str, arguments: &str) -> Command {
        let mut command = self.project.forage(&arguments.split(' ').collect::<Vec<_>>());
        command.envs(&self.environment).env("FORAGE_TOKEN", token(caller));
        command
    }

    pub fn ada(&self, arguments: &str) -> Outcome {
        run(&mut self.client("ada", arguments))
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ada(&format!("{arguments} -o json")).success().stdout).unwrap()
    }

    #[track_caller]
    pub fn submit(&self, flags: &str) -> String {
        self.ada(format!("submit recipe.toml --no-wait {flags}").trim()).success().stdout.trim().to_owned()
    }

    pub fn job(&self, id: &str) -> Job {
        let get = || async { self.jobs.clone().get_job(GetJobRequest { job_id: id.into() }).await };
        self.runtime.block_on(within(LONGEST_WAIT, get)).unwrap().into_inner().job.unwrap()
    }

    /// Waits until the job has made this many more updates.
    #[track_caller]
    pub fn advance(&self, id: &str, updates: u32) {
        let job = self.job(id);
        let goal = job.version + updates;
        assert!(goal <= job.final_version, "the job is too short for this test");
        wait_until("the job advances", || (self.job(id).version >= goal).then_some(()));
    }

    pub fn leader(&self) -> &'static str {
        let leads = |name: &&str| {
            self.runtime.block_on(client::jobs(self.pool(name, Some("ops"))).get_cluster(GetClusterRequest {})).is_ok()
        };
        wait_until("a coordinator leads", || ["coordinator", "coordinator2"].into_iter().find(leads))
    }

    #[track_caller]
    pub fn finish(&self, id: &str, out: &str) {
        self.ada(&format!("job watch {id} --out {out}")).success();
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for name in
            self.ports.keys().filter(|name| std::thread::panicking() && *name != "redis" && self.home(name).exists())
        {
            println!("--- {name}");
            self.log(name).lines().filter(|line| !line.contains("DEBUG")).for_each(|line| println!("{line}"));
        }
    }
}
