//! Runs the rendered chart's containers as local processes, with only their addresses and paths changed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use serde_json::Value;

use super::{get, helm, object, render};
use crate::cluster::rig::{Process, Rig, free_port, wait_until};
use crate::project::run;
use crate::support::*;

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

struct Node {
    manifests: Vec<Value>,
    root: PathBuf,
    /// Each Service's one pod's port.
    ports: BTreeMap<&'static str, u16>,
}

impl Node {
    /// A Secret's or a ConfigMap's files.
    fn data(&self, kind: &str, name: &Value) -> BTreeMap<String, String> {
        let decode = |value: &Value| match kind {
            "Secret" => String::from_utf8(base64::prelude::BASE64_STANDARD.decode(text(value)).unwrap()).unwrap(),
            _ => text(value).to_owned(),
        };
        object(&self.manifests, kind, text(name))["data"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| (key.clone(), decode(value)))
            .collect()
    }

    /// The pod's own folder for each of its mounts. Projected files are written as they are.
    fn mount(&self, pod: &Value, home: &Path) -> Vec<(String, String)> {
        let mount = |mount: &Value| {
            let folder = home.join(text(&mount["name"]));
            fs::create_dir_all(&folder).unwrap();
            let volume = items(&pod["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
            for source in items(volume.map_or(&Value::Null, |volume| &volume["projected"]["sources"])) {
                let (kind, source) =
                    source.get("secret").map_or(("ConfigMap", &source["configMap"]), |secret| ("Secret", secret));
                let is_chosen = |key: &str| {
                    source["items"].is_null() || items(&source["items"]).iter().any(|item| item["key"] == key)
                };
                let files = self.data(kind, &source["name"]).into_iter().filter(|(key, _)| is_chosen(key));
                files.for_each(|(key, content)| fs::write(folder.join(key), content).unwrap());
            }
            (text(&mount["mountPath"]).to_owned(), folder.display().to_string())
        };
        items(&pod["containers"][0]["volumeMounts"]).iter().map(mount).collect()
    }

    /// The command of a component's pod with this index, and the port of its probes.
    fn command(&self, component: &str, pod: &Value, index: usize) -> (Command, u16) {
        let (home, container, probes) =
            (self.root.join(format!("{component}-{index}")), &pod["containers"][0], free_port());
        let mut changes = vec![
            ("forage-learner-main-x2-0.forage-learner-main-x2.lab.svc".to_owned(), "127.0.0.1".to_owned()),
            ("29500".into(), self.ports["ranks"].to_string()),
            ("eth0".into(), "lo".into()),
            ("0.0.0.0:9090".into(), format!("127.0.0.1:{probes}")),
            ("0.0.0.0:50051".into(), format!("127.0.0.1:{}", self.ports.get(component).unwrap_or(&0))),
            ("0.0.0.0".into(), "127.0.0.1".into()),
            ("forage-redis.lab.svc".into(), "127.0.0.1".into()),
            ("6379".into(), self.ports["redis"].to_string()),
            ("/indexes".into(), in_project("tests/fixtures").display().to_string()),
        ];
        changes.extend(
            self.ports.iter().map(|(name, port)| (format!("forage-{name}.lab.svc:50051"), format!("127.0.0.1:{port}"))),
        );
        changes.extend(self.mount(pod, &home));
        let (from, to): (Vec<_>, Vec<_>) = changes.into_iter().unzip();
        let localize = |text: &str| {
            aho_corasick::AhoCorasick::builder()
                .match_kind(aho_corasick::MatchKind::LeftmostFirst)
                .build(&from)
                .unwrap()
                .replace_all(text, &to)
        };
        if let Ok(settings) = fs::read_to_string(home.join("settings/forage.toml")) {
            fs::write(home.join("settings/forage.toml"), localize(&settings)).unwrap();
        }

        let mut variables: BTreeMap<String, String> = BTreeMap::new();
        let expand = |value: &Value, variables: &BTreeMap<String, String>| {
            variables
                .iter()
                .fold(localize(text(value)), |text, (name, value)| text.replace(&format!("$({name})"), value))
        };
        for variable in items(&container["env"]) {
            let value = match (variable["valueFrom"].get("secretKeyRef"), variable["valueFrom"].get("fieldRef")) {
                (Some(secret), _) => self.data("Secret", &secret["name"])[text(&secret["key"])].clone(),
                (_, Some(field)) if text(&field["fieldPath"]).contains("pod-index") => index.to_string(),
                _ => expand(&variable["value"], &variables),
            };
            variables.insert(text(&variable["name"]).to_owned(), value);
        }
        let words: Vec<_> = items(&container["command"])
            .iter()
            .chain(items(&container["args"]))
            .map(|word| expand(word, &variables))
            .collect();
        let own = Path::new(env!("CARGO_BIN_EXE_forage")).parent().unwrap().display();
        let path = format!("{own}:{}:{}", in_project("target/tools/bin").display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env_clear().envs(variables).env("PATH", path).current_dir(home);
        (command, probes)
    }
}

#[test]
#[ignore = "needs helm: make interop"]
fn the_charts_containers_complete_a_job() {
    // The rig only lends its recipe and data.
    let project = &Rig::new(6).project;
    let flags = "--values k8s/values-cpu.yaml --set learners[0].name=main,learners[0].ranks=2,tls.enabled=true,tls.mutual=true,indexes.enabled=true,allow.prompts=true";
    let ports = ["coordinator", "retriever", "judge", "redis", "ranks"].map(|name| (name, free_port())).into();
    let (node, mut processes) = (Node { manifests: render(flags), root: project.path("pods"), ports }, Vec::new());
    let helm_test = || run(&mut node.command("test", &object(&node.manifests, "Pod", "forage-test")["spec"], 0).0);

    for workload in node.manifests.iter().filter(|each| each["spec"]["template"].is_object()) {
        let (component, pod) = (
            text(&workload["metadata"]["labels"]["app.kubernetes.io/component"]),
            &workload["spec"]["template"]["spec"],
        );
        for index in 0..workload["spec"]["replicas"].as_u64().unwrap() as usize {
            let ((mut command, probes), log) =
                (node.command(component, pod, index), project.path(&format!("{component}-{index}.log")));
            let output = File::create(&log).unwrap();
            let process = Process(command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap());
            processes.push((process, &pod["containers"][0], probes, log));
        }
    }
    assert_eq!(processes.len(), 7);
    for (process, container, port, log) in
        processes.iter_mut().filter(|(_, container, ..)| container["name"] != "redis")
    {
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            wait_until(&format!("{} passes its {probe}", container["name"]), || {
                assert_eq!(process.0.try_wait().unwrap(), None, "{}", fs::read_to_string(&log).unwrap());
                get(*port, text(&container[probe]["httpGet"]["path"])).filter(|(status, _)| *status == 200)
            });
        }
    }
    helm_test().success();

    let settings = node.root.join("test-0/settings/forage.toml");
    let token = &node.data("Secret", &"forage-auth".into())["researcher-token"];
    run(project
        .forage(&["submit", "recipe.toml", "--out", "out"])
        .env("FORAGE_CONFIG", settings)
        .env("FORAGE_TOKEN", token))
    .success();
    assert_eq!(project.lines("out/metrics.jsonl").len(), 6);
    for (.., log) in processes.iter().filter(|(_, container, ..)| container["name"] != "redis") {
        fs::read_to_string(log)
            .unwrap()
            .lines()
            .for_each(|line| assert!(serde_json::from_str::<Value>(line).is_ok(), "{line}"));
    }
    processes.retain(|(_, container, ..)| container["name"] != "judge");
    wait_until("the chart's test misses the judge", || helm_test().stdout.contains("no judge").then_some(()));
}

#[test]
#[ignore = "needs helm: make interop"]
fn mistakes_in_the_values_are_named() {
    for (setting, complaint) in [
        ("actor.replica=2", "replica"),
        ("judge.gpus=2", "gpus"),
        ("auth.researchers={worker}", "researchers"),
        ("coordinator.replicas=2", "must share their store"),
        ("tls.mutual=true", "needs tls.enabled"),
    ] {
        let outcome = run(&mut helm(&format!("template forage k8s --set {setting}")));
        assert!(outcome.status != Some(0) && outcome.stderr.contains(complaint), "{setting}: {}", outcome.stderr);
    }
}
