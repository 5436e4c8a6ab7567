use std::fs;
use std::path::Path;

use forage_core::task::Artifact;
use forage_proto::v1::*;
use forage_service::client;
use forage_service::wire::Wire;
use prost::Message;
use prost_types::FileDescriptorSet;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tonic::Code;

use super::rig::{ALL_ROLES, Rig, SECRET_FACT, token, wait_until};
use crate::project::run;

/// Calls any method with a request whose first field is `job_id`.
fn call(rig: &Rig, server: &str, caller: Option<&str>, path: &str, job_id: &str) -> Code {
    let (mut grpc, codec) =
        (tonic::client::Grpc::new(rig.pool(server, caller)), tonic_prost::ProstCodec::<_, ()>::default());
    let reply = grpc.server_streaming(
        tonic::Request::new(GetJobRequest { job_id: job_id.into() }),
        path.parse().unwrap(),
        codec,
    );
    rig.runtime.block_on(reply).map_or_else(|status| status.code(), |_| Code::Ok)
}

#[test]
fn every_rpc_refuses_a_missing_token_a_wrong_role_and_another_researchers_job() {
    let mut rig = Rig::new(1);
    rig.start(&ALL_ROLES[..4]);
    let (id, mut without_job_id, mut count) = (rig.submit(""), Vec::new(), 0);
    for file in FileDescriptorSet::decode(forage_proto::DESCRIPTORS).unwrap().file {
        // Users serve the reward service themselves.
        for service in file.service.iter().filter(|service| service.name() != "RewardService") {
            for method in &service.method {
                let (server, wrong_roles) = match service.name() {
                    "JobService" => ("coordinator", &["worker"][..]),
                    "JudgeService" => ("judge", &["ada", "bo", "ops"][..]),
                    "RetrieverService" => ("retriever", &["ada", "bo", "ops"][..]),
                    _ => ("coordinator", &["ada", "bo", "ops"][..]),
                };
                let path = format!("/forage.v1.{}/{}", service.name(), method.name());
                let code = |caller| call(&rig, server, caller, &path, &id);
                assert_eq!([code(None), code(Some("nobody"))], [Code::Unauthenticated; 2], "{path}");
                assert!(wrong_roles.iter().all(|caller| code(Some(caller)) == Code::PermissionDenied), "{path}");
                let input = file
                    .message_type
                    .iter()
                    .find(|message| method.input_type().ends_with(&format!(".{}", message.name())))
                    .unwrap();
                match (service.name(), input.field.first().map(|field| field.name())) {
                    ("JobService", Some("job_id")) => {
                        assert_eq!(code(Some("bo")), Code::NotFound, "{path}");
                        assert!(method.name() == "DeleteJob" || code(Some("ada")) != Code::NotFound, "{path}");
                    }
                    ("JobService", _) => without_job_id.push(method.name().to_owned()),
                    _ => {}
                }
                count += 1;
            }
        }
    }
    assert_eq!((count, without_job_id.join(" ")), (26, "FindData UploadData SubmitJob ListJobs GetCluster".into()));
    assert_eq!(
        call(&rig, "coordinator", None, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", ""),
        Code::Unauthenticated
    );

    let (id, mut bo) = (rig.submit(""), client::jobs(rig.pool("coordinator", Some("bo"))));
    rig.start(&["learner"]);
    let adas_file = Artifact::of(&fs::read(rig.project.path("people.jsonl")).unwrap()).to_wire();
    rig.runtime.block_on(async {
        assert!(!bo.find_data(FindDataRequest { artifact: Some(adas_file.clone()) }).await.unwrap().get_ref().found);
        let overwrite = UploadDataRequest { artifact: Some(adas_file.clone()), chunk: "other".into() };
        assert_eq!(bo.upload_data(futures::stream::iter([overwrite])).await.unwrap_err().code(), Code::DataLoss);
        let recipe = "model.name = 'Qwen/Qwen2.5-3B'\ndata.train = 'rows'\nrewards = [{kind = 'format'}]".into();
        let borrow =
            SubmitJobRequest { recipe, files: [("data.train".into(), adas_file)].into(), ..Default::default() };
        assert_eq!(bo.submit_job(borrow).await.unwrap_err().code(), Code::NotFound);
        assert_eq!(bo.list_jobs(ListJobsRequest::default()).await.unwrap().get_ref().jobs, []);
    });
    assert!(
        run(&mut rig.client("bo", &format!("submit recipe.toml --from {id}"))).stderr.contains("there is no such job")
    );
    let cluster = |caller| run(&mut rig.client(caller, "cluster")).success().stdout;
    wait_until("the learner takes the job", || cluster("ops").contains(&id).then_some(()));
    assert!(cluster("bo").contains("busy") && !cluster("bo").contains(&id));
}

fn files_holding(folder: &Path, text: &str) -> usize {
    let count = |path: &Path| match fs::read(path) {
        Ok(content) => String::from_utf8_lossy(&content).contains(text).into(),
        Err(_) => files_holding(path, text),
    };
    fs::read_dir(folder).into_iter().flatten().map(|entry| count(&entry.unwrap().path())).sum()
}

#[test]
fn logs_hold_no_profile_or_secret_and_deleting_a_job_deletes_its_data() {
    let mut rig = Rig::new(2);
    rig.environment.insert("FORAGE_LOG", "debug".into());
    rig.start(&ALL_ROLES);
    let [first, second] = [rig.submit(""), rig.submit("")];
    rig.finish(&second, "out");
    assert!(rig.log("actor").contains("DEBUG") && files_holding(&rig.project.path("store"), SECRET_FACT) > 0);
    assert_eq!(
        [SECRET_FACT, "the-secret-token"].map(|text| files_holding(&rig.project.path("machines"), text)),
        [0, 0]
    );

    let stored = |area: &str| files_holding(&rig.project.path(area), SECRET_FACT);
    rig.ada(&format!("job delete {first}")).success();
    assert!(
        stored(&format!("store/jobs/{first}")) == 0 && stored("store/uploads") == 1,
        "the other job still uses the upload"
    );
    run(&mut rig.client("ops", &format!("job delete {second}"))).success();
    assert_eq!((files_holding(&rig.project.path("store"), ""), rig.json("job list")), (0, serde_json::json!([])));
}

#[test]
fn limits_and_the_allow_list_refuse_with_a_reason() {
    let mut rig = Rig::new(1);
    rig.environment.extend(
        [("FORAGE_UPLOAD_MB", "1"), ("FORAGE_JOBS_PER_RESEARCHER", "1"), ("FORAGE_REQUESTS_PER_SECOND", "10")]
            .map(|(name, value)| (name, value.into())),
    );
    rig.start(&ALL_ROLES[..2]);
    rig.project.write("large.jsonl", &" ".repeat(1_000_001));
    for (setting, expected) in [
        ("data.eval=large.jsonl", "an upload is limited to 1 MB"),
        ("train.groups_per_step=1000000", "20000 groups open at once"),
        ("retrieval.index=store", "is not under the coordinator's --allow-path"),
        ("retrieval.url=http://unlisted.test", "is not in the coordinator's --allow-url"),
        ("model.name=someone/model", "is not in the coordinator's --allow-hub"),
    ] {
        let refusal = rig.ada(&format!("submit recipe.toml --set {setting}"));
        assert!(refusal.status == Some(2) && refusal.stderr.contains(expected), "{}", refusal.stderr);
    }
    rig.submit("");
    assert!(rig.ada("submit recipe.toml").stderr.contains("you already have 1 jobs"));

    let mut bo = client::jobs(rig.pool("coordinator", Some("bo")));
    let huge = SubmitJobRequest { recipe: " ".repeat(5 << 20), ..Default::default() };
    assert_eq!(rig.runtime.block_on(bo.submit_job(huge)).unwrap_err().code(), Code::OutOfRange);
    let refusal = (0..5000).find_map(|_| rig.runtime.block_on(bo.get_cluster(GetClusterRequest {})).err());
    assert_eq!(refusal.unwrap().code(), Code::ResourceExhausted);
    run(&mut rig.client("ops", "cluster")).success();

    let (mut ops, job_id) = (
        client::jobs(rig.pool("coordinator", Some("ops"))),
        rig.json("job list")[0]["id"].as_str().unwrap().to_owned(),
    );
    let watch = WatchJobRequest { job_id, ..Default::default() };
    let streams: Vec<_> = (0..33).map_while(|_| rig.runtime.block_on(ops.watch_job(watch.clone())).ok()).collect();
    assert_eq!(streams.len(), 32);
}

#[test]
fn a_server_refuses_an_outside_address_without_authentication_and_a_worker_stops_on_a_wrong_token() {
    let mut rig = Rig::new(1);
    for role in &ALL_ROLES[1..] {
        // An address for documentation, which no machine has.
        let refusal = run(&mut rig.project.forage(&["serve", role, "--listen", "192.0.2.1:1"]));
        assert!(refusal.status == Some(2) && refusal.stderr.contains("with no authentication"), "{}", refusal.stderr);
    }
    assert!(
        run(&mut rig.project.forage(&["serve", "judge", "--listen", "192.0.2.1:1", "--insecure"]))
            .stderr
            .contains("cannot listen")
    );
    rig.start(&ALL_ROLES[..2]);
    let refusal = rig.ada("serve actor");
    assert!(
        refusal.status == Some(2)
            && refusal.stderr.contains("needs a worker's token")
            && !refusal.stderr.contains(&token("ada"))
    );
}

#[test]
fn a_job_runs_over_mutual_tls_which_refuses_strangers() {
    let mut rig = Rig::new(2);
    for name in ["ours", "theirs"] {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        let (authority, key) =
            (CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(), KeyPair::generate().unwrap());
        let certificate =
            CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
        [("ca", authority.pem()), ("cert", certificate.pem()), ("key", key.serialize_pem())]
            .iter()
            .for_each(|(part, pem)| rig.project.write(&format!("{name}.{part}"), pem));
    }
    let plain = rig.environment["FORAGE_COORDINATOR"].clone();
    rig.environment.values_mut().for_each(|value| *value = value.replace("http://", "https://"));
    for (variable, file) in
        [("FORAGE_TLS_CA", "ours.ca"), ("FORAGE_TLS_CERT", "ours.cert"), ("FORAGE_TLS_KEY", "ours.key")]
    {
        rig.environment.insert(variable, rig.project.path(file).display().to_string());
    }
    rig.environment.insert("FORAGE_MUTUAL_TLS", "true".into());
    rig.start(&ALL_ROLES);
    rig.ada("submit recipe.toml --out out").success();

    let attempts =
        ["--tls-cert theirs.cert --tls-key theirs.key", "--tls-ca theirs.ca", &format!("--coordinator {plain}")];
    let mut commands: Vec<_> =
        attempts.iter().map(|flags| rig.client("ada", &format!("job list --silence-seconds 1 {flags}"))).collect();
    commands.push(rig.client("ada", "job list --silence-seconds 1"));
    commands[3].env_remove("FORAGE_TLS_CERT").env_remove("FORAGE_TLS_KEY");
    for child in commands.iter_mut().map(|command| command.spawn().unwrap()).collect::<Vec<_>>() {
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    }
}
