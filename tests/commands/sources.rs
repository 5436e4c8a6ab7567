//! Training with what lies outside the process: an index, a retrieval server and a reward service.

use std::io::{BufRead, BufReader};

use forage_proto::v1::reward_service_server::RewardServiceServer;
use forage_service::server::Server;
use serde_json::{Value, json};

use crate::http;
use crate::project::{Project, column, run};

#[allow(dead_code)]
#[path = "../../proto/examples/brevity_reward.rs"]
mod brevity_reward;

const SHORT: [&str; 4] = ["deterministic=true", "model.threads=1", "train.steps=2", "eval.limit=0"];

#[test]
fn a_killed_index_build_resumes_and_trains_like_the_corpus() {
    let project = Project::new();
    for id in 3..1500 {
        let contents = format!("tea {}", "leaf ".repeat(id % 50));
        project.append("corpus.jsonl", json!({"id": id, "contents": contents}));
    }
    let index = ["index", "corpus.jsonl", "--out", "index", "--part-size", "40"];
    let mut child = project.forage(&index).spawn().unwrap();
    let progress = BufReader::new(child.stderr.take().unwrap());
    assert!(progress.lines().any(|line| line.unwrap().starts_with("indexing")));
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(project.succeed(&index).stdout.contains("Indexed 1499 passages"));

    project.train("memory", &SHORT);
    project.train("disk", &[&SHORT[..], &["retrieval.corpus=", "retrieval.index=index"]].concat());
    assert_eq!(project.lines("disk/trajectories.jsonl"), project.lines("memory/trajectories.jsonl"));
    assert!(column(&project.lines("disk/metrics.jsonl"), "searches_mean")[0] > 0.0);
}

#[test]
fn a_search_r1_server_can_stand_behind_the_retriever() {
    let project = Project::new();
    let url = http::serve(|request, body| {
        let body: Value = serde_json::from_slice(body).unwrap();
        let found = json!([{"document": {"id": 1, "contents": "\"Tea\"\nfrom afar"}, "score": 0.5}]);
        let status = if request.starts_with("POST /retrieve ") && body["return_scores"] == true { 200 } else { 404 };
        let query_count = body["queries"].as_array().unwrap().len();
        let reply = json!({"result": vec![found; query_count]});
        (status, String::new(), reply.to_string().into())
    });
    project.train(
        "out",
        &["retrieval.corpus=", &format!("retrieval.url={url}"), "rewards=[{kind='hit', k=1}]", "train.steps=1"],
    );
    let step = &project.lines("out/metrics.jsonl")[0];
    assert!(step["hit_at_1"].as_f64() > Some(0.0), "{step}");
    assert!(step["hit_at_1"].as_f64() <= step["searches_mean"].as_f64(), "{step}");

    let refusal = run(&mut project.command("other", &["retrieval.corpus=", &format!("retrieval.url={url}/wrong")]));
    assert_eq!(refusal.status, Some(2), "{}", refusal.stderr);
    assert!(refusal.stderr.contains("it answered 404"), "{}", refusal.stderr);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_example_reward_service_scores_a_run() {
    let project = Project::new();
    let server = Server::on_loopback(RewardServiceServer::new(brevity_reward::Brevity)).await.unwrap();
    let rewards = format!(
        "rewards=[{{kind='remote', name='brevity', url='http://{}', weight=2}}, {{kind='format'}}]",
        server.address
    );
    project.train("out", &[&SHORT[..], &[&rewards]].concat());
    for line in project.lines("out/trajectories.jsonl") {
        let brevity = match line["answer"].as_str() {
            Some(answer) => 1.0 / answer.split_whitespace().count() as f64,
            None => 0.0,
        };
        let format = if line["well_formed"] == true { 1.0 } else { 0.0 };
        assert_eq!(line["reward"], 2.0 * brevity + format);
    }
    assert!(column(&project.lines("out/metrics.jsonl"), "remote_brevity")[0] > 0.0);

    drop(server);
    let refusal = run(&mut project.command("other", &[&rewards]));
    assert_eq!(refusal.status, Some(2), "{}", refusal.stderr);
    assert!(refusal.stderr.contains("cannot be reached"), "{}", refusal.stderr);
}
