//! The journal in Redis, the election of a leader, and the health that depends on them.

use std::time::Duration;

use forage_coordinator::journal::{Journal, Problem, Redis};
use forage_coordinator::state::{Entry, Event};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus::Serving;
use tonic_health::pb::health_client::HealthClient;

use super::rig::{Rig, wait_for};

fn entries(versions: std::ops::Range<u32>) -> Vec<Entry> {
    versions.map(|version| Entry { job: "job".into(), event: Event::Evaluated { version, seconds: 0.1 } }).collect()
}

/// Sends Redis a command whose words are separated by spaces.
fn query<T: redis::FromRedisValue>(rig: &Rig, command: &str) -> T {
    let (name, arguments) = command.split_once(' ').unwrap();
    let mut connection = redis::Client::open(&*rig.environment["FORAGE_REDIS"]).unwrap().get_connection().unwrap();
    let arguments: Vec<&str> = arguments.split(' ').collect();
    redis::cmd(name).arg(arguments).query(&mut connection).unwrap()
}

#[test]
fn a_deposed_leader_is_fenced_and_a_snapshot_trims_the_stream() {
    let mut rig = Rig::new(1);
    rig.start(&["redis"]);
    let redis = Redis::new(&rig.environment["FORAGE_REDIS"], "forage", Duration::from_secs(600)).unwrap();
    rig.runtime.block_on(async {
        let first = redis.acquire("first").await.unwrap().unwrap();
        assert_eq!(redis.acquire("second").await.unwrap(), None);
        let (mut journal, _) = redis.open(first).await.unwrap();
        // The second handle repeats an append, as a leader does when Redis's reply is lost.
        let (mut unacknowledged, _) = redis.open(first).await.unwrap();
        journal.append(&entries(0..5000)).await.unwrap();
        unacknowledged.append(&entries(0..5000)).await.unwrap();
        assert!(journal.wants_snapshot());
        assert_eq!(query::<usize>(&rig, "XLEN {forage}:journal"), 1, "a repeated append should be written once");
        journal.save_snapshot(b"state").await.unwrap();
        journal.append(&entries(0..2)).await.unwrap();

        query::<()>(&rig, "DEL {forage}:leader");
        let second = redis.acquire("second").await.unwrap().unwrap();
        for late in [
            journal.append(&entries(2..3)).await,
            journal.save_snapshot(b"stale").await,
            redis.renew(first, "first").await,
            redis.release(first).await,
        ] {
            assert!(matches!(late.unwrap_err().problem, Problem::Deposed));
        }
        let (_, history) = redis.open(second).await.unwrap();
        assert_eq!(history.snapshot.unwrap(), b"state".to_vec());
        assert_eq!(history.entries, entries(0..2));
    });
}

#[test]
fn unsafe_settings_get_a_warning_and_a_newer_format_is_refused() {
    let mut rig = Rig::new(1);
    rig.start(&["redis"]);
    query::<()>(&rig, "CONFIG SET appendfsync everysec maxmemory-policy allkeys-lru");
    query::<()>(&rig, "HSET {forage}:state format 1");
    rig.start(&["coordinator"]);
    rig.leader();
    let log = rig.log("coordinator");
    assert!(log.contains("appendfsync is everysec"), "{log}");
    assert!(log.contains("maxmemory-policy is allkeys-lru"), "{log}");
    assert!(!log.contains("appendonly"), "{log}");

    query::<()>(&rig, "HSET {forage}:state format 2");
    let refusal = rig.ada("serve coordinator --listen 127.0.0.1:0");
    assert_eq!(refusal.status, Some(2), "{}", refusal.stderr);
    assert!(refusal.stderr.contains("it has format 2"), "{}", refusal.stderr);
}

#[test]
fn health_follows_what_each_role_can_really_do() {
    let mut rig = Rig::new(1);
    let is_serving = |rig: &Rig, name: &str, service: &str| {
        let mut health = HealthClient::new(rig.pool(name, None));
        let request = HealthCheckRequest { service: service.into() };
        let reply = rig.runtime.block_on(health.check(request)).unwrap();
        reply.get_ref().status() == Serving
    };
    let all = ["coordinator", "coordinator2", "actor", "judge"];
    let ready = |rig: &Rig| all.map(|name| is_serving(rig, name, ""));
    rig.start(&all);
    assert_eq!(ready(&rig), [false; 4]);
    rig.start(&["redis"]);
    wait_for("all are ready", || ready(&rig) == [true; 4]);
    let leading =
        || all[..2].iter().copied().filter(|name| is_serving(&rig, name, "forage.v1.JobService")).collect::<Vec<_>>();
    wait_for("only the leader serves", || leading() == [rig.leader()]);
    rig.kill("redis");
    wait_for("the coordinators notice", || ready(&rig)[..2] == [false; 2]);
}
