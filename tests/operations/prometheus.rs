//! A real Prometheus scrapes real jobs, and answers every dashboard's queries.

use std::fs::{self, File};
use std::process::Stdio;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::get;
use crate::cluster::rig::{ALL_ROLES, Process, Rig, SECRET_FACT, free_port, tool, wait_for};
use crate::project::run;
use crate::support::*;

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

/// The finite values that a query has had since `start`.
fn values(port: u16, query: &str, start: f64) -> Vec<f64> {
    let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let path = format!("/api/v1/query_range?query={encoded}&start={start}&end={}&step=0.25", now());
    // Prometheus may not be ready yet, and then there are no values.
    let Some((_, body)) = get(port, &path) else { return Vec::new() };
    let reply: Value = serde_json::from_str(&body).unwrap_or_default();
    let Some(all_series) = reply["data"]["result"].as_array() else { return Vec::new() };
    let points = all_series.iter().flat_map(|series| series["values"].as_array().unwrap());
    points.map(|point| point[1].as_str().unwrap().parse::<f64>().unwrap()).filter(|value| value.is_finite()).collect()
}

fn dashboard_queries() -> Vec<String> {
    let files = fs::read_dir(in_project("k8s/files/dashboards")).unwrap();
    let boards: Vec<Value> =
        files.map(|file| serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap()).collect();
    assert_eq!(boards.len(), 3);
    let panels = boards.iter().flat_map(|board| board["panels"].as_array().unwrap());
    panels
        .flat_map(|panel| panel["targets"].as_array().unwrap())
        .map(|target| target["expr"].as_str().unwrap().to_owned())
        .collect()
}

/// Starts a Prometheus on `port` that scrapes the targets four times a second.
fn start_prometheus(rig: &Rig, port: u16, targets: &[String]) -> Process {
    let scrape = json!([{"job_name": "forage", "scrape_interval": "250ms", "static_configs": [{"targets": targets}]}]);
    let config = json!({"rule_files": [in_project("k8s/files/alerts.yaml")], "scrape_configs": scrape});
    rig.project.write("prometheus.yaml", &config.to_string());
    let mut command = tool("prometheus");
    command.args(["--config.file=prometheus.yaml", "--storage.tsdb.path=tsdb"]);
    command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
    Process(command.current_dir(rig.project.path("")).stderr(Stdio::null()).spawn().unwrap())
}

/// Whether some worker holds a lease while the job does not advance.
fn is_stuck_on_a_lease(rig: &Rig, id: &str) -> bool {
    let cluster = rig.json("cluster");
    let Some(workers) = cluster["workers"].as_array() else { return false };
    if !workers.iter().any(|worker| worker["leases"].as_u64() > Some(0)) {
        return false;
    }
    let version = rig.job(id).version;
    std::thread::sleep(Duration::from_millis(400));
    rig.job(id).version == version
}

#[test]
#[ignore = "needs prometheus and promtool: make interop"]
fn every_dashboard_query_has_data_from_real_jobs() {
    let mut rig = Rig::new(60);
    let start = now();
    let port = free_port();
    let roles: Vec<(&str, u16)> = ALL_ROLES.into_iter().chain(["actor2"]).map(|name| (name, free_port())).collect();
    for (name, port) in &roles {
        rig.environment.insert("FORAGE_METRICS", format!("127.0.0.1:{port}"));
        rig.start(&[name]);
    }
    let targets: Vec<String> = roles[1..].iter().map(|(_, port)| format!("127.0.0.1:{port}")).collect();
    let _prometheus = start_prometheus(&rig, port, &targets);
    let has_data = |query: &str| !values(port, query, start).is_empty();
    wait_for("every role is scraped", || has_data("sum(up) == 6"));

    let grpo = rig.submit("");
    rig.finish(&grpo, "grpo");
    let ppo = rig
        .submit("--set train.algorithm=ppo --set train.baseline=none --set deterministic=false --set train.max_lag=1");
    rig.advance(&ppo, 10);
    // The actor is frozen before it is killed, so that it is known to die with a lease.
    wait_for("an actor is caught at work", || {
        rig.signal("actor2", "STOP");
        std::thread::sleep(Duration::from_millis(400));
        let is_caught = is_stuck_on_a_lease(&rig, &ppo);
        rig.signal("actor2", if is_caught { "STOP" } else { "CONT" });
        is_caught
    });
    rig.kill("actor2");
    for _ in 0..2 {
        assert_eq!(rig.ada("job show unknown").status, Some(2));
        rig.advance(&ppo, 5);
    }
    let pages = || roles[1..6].iter().map(|(_, port)| get(*port, "/metrics").unwrap().1).collect::<Vec<_>>();
    let manual = fs::read_to_string(in_project("docs/monitoring.md")).unwrap();
    for page in pages() {
        rig.project.write("page", &page);
        run(tool("promtool").args(["check", "metrics"]).stdin(File::open(rig.project.path("page")).unwrap())).success();
        assert!(!page.contains(SECRET_FACT));
        let names = page.lines().filter_map(|line| line.strip_prefix("# TYPE forage_")?.split(' ').next());
        for name in names {
            let name = name.trim_end_matches("_total");
            assert!(manual.contains(&format!("`{name}`")), "docs/monitoring.md lacks {name}");
        }
    }
    rig.finish(&ppo, "ppo");

    let jobs = format!("{grpo}|{ppo}");
    for query in dashboard_queries().iter().filter(|query| !query.contains("DCGM_")) {
        assert!(!query.contains(" or "), "{query}");
        assert!(!query.contains("vector("), "{query}");
        let filled_in = query.replace("$job", &jobs).replace("$namespace", ".*").replace("$__rate_interval", "3s");
        assert!(has_data(&filled_in), "{query}");
    }
    assert!(has_data("forage_expired_leases_total > 0"));
    assert!(has_data(r#"forage_workers{worker="actor"} == 1"#));
    let rewards = values(port, &format!(r#"forage_train_reward{{job_id="{grpo}"}}"#), start);
    let recorded = crate::project::column(&rig.project.lines("grpo/metrics.jsonl"), "reward_mean");
    assert!(!rewards.is_empty());
    assert!(rewards.iter().all(|reward| recorded.contains(reward)));
    wait_for("finished jobs' series are gone", || pages().iter().all(|page| !page.contains("job_id=")));
}

#[test]
#[ignore = "needs promtool: make interop"]
fn the_alerts_pass_their_unit_tests_and_have_runbook_entries() {
    let outcome = run(tool("promtool").args(["test", "rules"]).arg(in_project("deploy/prometheus/alerts-test.yaml")));
    assert_eq!(outcome.status, Some(0), "{}{}", outcome.stdout, outcome.stderr);
    let rules = fs::read_to_string(in_project("k8s/files/alerts.yaml")).unwrap();
    let manual = fs::read_to_string(in_project("docs/monitoring.md")).unwrap();
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert!(alerts.len() >= 5);
    assert!(alerts.iter().all(|alert| manual.contains(&format!("### {alert}"))));
}
