use std::time::Duration;

use forage_coordinator::journal::{Journal, Problem, Redis};
use forage_coordinator::state::{Entry, Event};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus::Serving;
use tonic_health::pb::health_client::HealthClient;

use super::rig::{Rig, wait_until};

fn entries(versions: std::ops::Range<u32>) -> Vec<Entry> {
    versions.map(|version| Entry { job: "job".into(), event: Event::Evaluated { version, seconds: 0.1 } }).collect()
}

fn ask<T: redis::FromRedisValue>(rig: &Rig, command: &str) -> T {
    let (name, arguments) = command.split_once(' ').unwrap();
    let mut connection = redis::Client::open(&*rig.environment["FORAGE_REDIS"]).unwrap().get_connection().unwrap();
    redis::cmd(name).arg(Vec::from_iter(arguments.split(' '))).query(&mut connection).unwrap()
}

#[test]
fn a_deposed_leader_is_fenced_and_a_snapshot_trims_the_stream() {
    let mut rig = Rig::new(1);
    rig.start(&["redis"]);
    let redis = Redis::new(&rig.environment["FORAGE_REDIS"], "forage", Duration::from_secs(600)).unwrap();
    rig.runtime.block_on(async {
        let first = redis.acquire("first").await.unwrap().unwrap();
        assert_eq!(redis.acquire("second").await.unwrap(), None);
        let [mut journal, mut unacknowledged] =
            [redis.open(first).await.unwrap().0, redis.open(first).await.unwrap().0];
        journal.append(&entries(0..5000)).await.unwrap();
        unacknowledged.append(&entries(0..5000)).await.unwrap();
        assert!(
            journal.wants_snapshot() && ask::<usize>(&rig, "XLEN {forage}:journal") == 1,
            "a repeated append should be written once"
        );
        journal.save_snapshot(b"state").await.unwrap();
        journal.append(&entries(0..2)).await.unwrap();

        ask::<()>(&rig, "DEL {forage}:leader");
        let second = redis.acquire("second").await.unwrap().unwrap();
        for late in [
            journal.append(&entries(2..3)).await,
            journal.save_snapshot(b"stale").await,
            redis.renew(first, "first").await,
            redis.release(first).await,
        ] {
            assert!(matches!(late.unwrap_err().problem, Problem::Deposed));
        }
        let history = redis.open(second).await.unwrap().1;
        assert_eq!((history.snapshot.unwrap(), history.entries), (b"state".to_vec(), entries(0..2)));
    });
}

#[test]
fn unsafe_settings_get_a_warning_and_a_newer_format_is_refused() {
    let mut rig = Rig::new(1);
    rig.start(&["redis"]);
    ask::<()>(&rig, "CONFIG SET appendfsync everysec maxmemory-policy allkeys-lru");
    ask::<()>(&rig, "HSET {forage}:state format 1");
    rig.start(&["coordinator"]);
    rig.leader();
    let log = rig.log("coordinator");
    assert!(
        log.contains("appendfsync is everysec")
            && log.contains("maxmemory-policy is allkeys-lru")
            && !log.contains("appendonly"),
        "{log}"
    );

    ask::<()>(&rig, "HSET {forage}:state format 2");
    let refusal = rig.ada("serve coordinator --listen 127.0.0.1:0");
    assert!(refusal.status == Some(2) && refusal.stderr.contains("it has format 2"), "{}", refusal.stderr);
}

#[test]
fn health_follows_what_each_role_can_really_do() {
    let mut rig = Rig::new(1);
    let is_serving = |rig: &Rig, name: &str, service: &str| {
        let mut health = HealthClient::new(rig.pool(name, None));
        rig.runtime.block_on(health.check(HealthCheckRequest { service: service.into() })).unwrap().get_ref().status()
            == Serving
    };
    let all = ["coordinator", "coordinator2", "actor", "judge"];
    let ready = |rig: &Rig| all.map(|name| is_serving(rig, name, ""));
    rig.start(&all);
    assert_eq!(ready(&rig), [false; 4]);
    rig.start(&["redis"]);
    wait_until("all are ready", || (ready(&rig) == [true; 4]).then_some(()));
    let leading =
        || all[..2].iter().copied().filter(|name| is_serving(&rig, name, "forage.v1.JobService")).collect::<Vec<_>>();
    wait_until("only the leader serves", || (leading() == [rig.leader()]).then_some(()));
    rig.kill("redis");
    wait_until("the coordinators notice", || (ready(&rig)[..2] == [false; 2]).then_some(()));
}
