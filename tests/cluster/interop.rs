//! Against other people's programs, which `make interop` fetches.

use std::fs::File;
use std::process::Stdio;

use serde_json::{Value, json};

use super::rig::{ALL_ROLES, Process, Rig, free_port, token, tool, wait_until};
use crate::project::run;

#[test]
#[ignore = "needs SeaweedFS: make interop"]
fn checkpoints_round_trip_through_an_s3_server() {
    let mut rig = Rig::new(30);
    let keys =
        json!({"name": "forage", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin"]});
    rig.project.write("s3.json", &json!({"identities": [keys]}).to_string());
    let (port, master, mut weed) = (free_port(), free_port(), tool("weed"));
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
    wait_until("the bucket is made", || {
        (curl(&["-X", "PUT", &format!("{endpoint}/runs")]).status == Some(0)).then_some(())
    });
    let settings = [
        ("AWS_ENDPOINT", &*endpoint),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ACCESS_KEY_ID", "key"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
    ];
    rig.environment.extend(
        settings.into_iter().chain([("FORAGE_STORE", "s3://runs/forage")]).map(|(name, value)| (name, value.into())),
    );

    rig.start(&ALL_ROLES);
    // At this rank a checkpoint is 25 MB, and goes up in several parts.
    let id = rig.submit("--set lora.rank=1024 --set lora.alpha=64 --set train.steps=10");
    rig.advance(&id, 9);
    ["learner", "coordinator"].iter().for_each(|name| rig.kill(name));
    rig.start(&["learner", "coordinator2"]);
    rig.finish(&id, "out");
    assert!(rig.log("learner").matches("passing over").count() <= 1 && !rig.project.path("store").exists());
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
    *rig.environment.get_mut("FORAGE_ALLOW_PATH").unwrap() += &format!(",{}", rig.project.path("").display());
    rig.start(&ALL_ROLES);
    let (address, authorization) = (rig.address(rig.leader()), format!("authorization: Bearer {}", token("ada")));
    let grpcurl = |method: &str, request: Value| -> Vec<Value> {
        let arguments = [
            "-plaintext",
            "-H",
            &authorization,
            "-d",
            &request.to_string(),
            &address,
            &format!("forage.v1.JobService/{method}"),
        ];
        serde_json::Deserializer::from_str(&run(tool("grpcurl").args(arguments)).success().stdout)
            .into_iter()
            .map(Result::unwrap)
            .collect()
    };
    let overrides = [
        format!("data.train={}", rig.project.path("people.jsonl").display()),
        "data.eval=".into(),
        "prompts.judge=".into(),
    ];
    let recipe = std::fs::read_to_string(rig.project.path("recipe.toml")).unwrap();
    let submitted = grpcurl("SubmitJob", json!({"recipe": recipe, "overrides": overrides}));
    let news = grpcurl("WatchJob", json!({"job_id": submitted[0]["job"]["id"]}));
    assert_eq!(news.iter().filter_map(|each| each["updated"]["version"].as_u64()).collect::<Vec<_>>(), [1, 2, 3, 4, 5]);
    assert_eq!(news.last().unwrap()["job"]["state"], "JOB_STATE_FINISHED");
}
