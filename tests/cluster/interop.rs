//! Against other people's programs, which `make interop` fetches.

use std::fs::File;
use std::process::Stdio;

use serde_json::{Value, json};

use super::rig::{ALL_ROLES, Process, Rig, free_port, token, tool, wait_for};
use crate::project::run;

#[test]
#[ignore = "needs SeaweedFS: make interop"]
fn checkpoints_round_trip_through_an_s3_server() {
    let mut rig = Rig::new(30);
    let keys =
        json!({"name": "forage", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin"]});
    rig.project.write("s3.json", &json!({"identities": [keys]}).to_string());
    let port = free_port();
    let master = free_port();
    let mut weed = tool("weed");
    weed.args([
        "server",
        "-dir=.",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3",
        "-s3.config=s3.json",
        "-master.telemetry=false",
    ]);
    weed.args(["-master.volumeSizeLimitMB=64", "-volume.max=20", "-s3.port.iceberg=0"]);
    for (part, port) in [("s3", port), ("master", master), ("volume", free_port()), ("filer", free_port())] {
        weed.args([format!("-{part}.port={port}"), format!("-{part}.port.grpc={}", free_port())]);
    }
    let log = File::create(rig.project.path("weed.log")).unwrap();
    let _weed = Process(weed.current_dir(rig.project.path("")).stdout(Stdio::null()).stderr(log).spawn().unwrap());
    let endpoint = format!("http://127.0.0.1:{port}");
    let signed = ["--silent", "--fail", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", "key:secret"];
    let curl = |arguments: &[&str]| run(std::process::Command::new("curl").args(signed).args(arguments));
    wait_for("the bucket is made", || curl(&["-X", "PUT", &format!("{endpoint}/runs")]).status == Some(0));
    rig.environment.insert("AWS_ENDPOINT", endpoint.clone());
    rig.environment.insert("AWS_ALLOW_HTTP", "true".into());
    rig.environment.insert("AWS_ACCESS_KEY_ID", "key".into());
    rig.environment.insert("AWS_SECRET_ACCESS_KEY", "secret".into());
    rig.environment.insert("FORAGE_STORE", "s3://runs/forage".into());

    rig.start(&ALL_ROLES);
    // At this rank a checkpoint is 25 MB, and goes up in several parts.
    let id = rig.submit("--set lora.rank=1024 --set lora.alpha=64 --set train.steps=10");
    rig.advance(&id, 9);
    rig.kill("learner");
    rig.kill("coordinator");
    rig.start(&["learner", "coordinator2"]);
    rig.finish(&id, "out");
    assert!(rig.log("learner").matches("passing over").count() <= 1);
    assert!(!rig.project.path("store").exists());
    rig.project.train("undisturbed", &["lora.rank=1024", "lora.alpha=64", "train.steps=10"]);
    rig.project.assert_same_run("out", "undisturbed");

    let objects = || curl(&[&format!("{endpoint}/runs?list-type=2")]).success().stdout.matches("<Key>").count();
    assert!(objects() > 30);
    rig.ada(&format!("job delete {id}")).success();
    assert_eq!(objects(), 0);
}

#[test]
#[ignore = "needs grpcurl: make interop"]
fn grpcurl_submits_and_watches_a_job_through_reflection() {
    let mut rig = Rig::new(1);
    rig.allow_path(&rig.project.path(""));
    rig.start(&ALL_ROLES);
    let address = rig.address(rig.leader());
    let authorization = format!("authorization: Bearer {}", token("ada"));
    let grpcurl = |method: &str, request: Value| -> Vec<Value> {
        let mut command = tool("grpcurl");
        command.args(["-plaintext", "-H", &authorization, "-d", &request.to_string()]);
        command.arg(&address).arg(format!("forage.v1.JobService/{method}"));
        let printed = run(&mut command).success().stdout;
        serde_json::Deserializer::from_str(&printed).into_iter().map(Result::unwrap).collect()
    };
    let overrides = [
        format!("data.train={}", rig.project.path("people.jsonl").display()),
        "data.eval=".into(),
        "prompts.judge=".into(),
    ];
    let recipe = std::fs::read_to_string(rig.project.path("recipe.toml")).unwrap();
    let submitted = grpcurl("SubmitJob", json!({"recipe": recipe, "overrides": overrides}));
    let events = grpcurl("WatchJob", json!({"job_id": submitted[0]["job"]["id"]}));
    let versions: Vec<u64> = events.iter().filter_map(|each| each["updated"]["version"].as_u64()).collect();
    assert_eq!(versions, [1, 2, 3, 4, 5]);
    assert_eq!(events.last().unwrap()["job"]["state"], "JOB_STATE_FINISHED");
}
