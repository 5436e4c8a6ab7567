//! `forage cluster`.

use forage_common::failure::Failure;
use forage_common::output::{print, printable, table};
use forage_job_client::Connection;
use forage_proto::v1::{GetClusterResponse, Worker};
use serde_json::json;

use crate::job::Format;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(short, long, default_value = "table")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { output, connection }: Arguments) -> Result<(), Failure> {
    let client = connection.client()?;
    let GetClusterResponse { leader, mut workers, running_jobs, queued_jobs } = client.cluster().await?;
    workers.sort_by_key(|worker| worker.role);
    let role = |worker: &Worker| worker.role().as_str_name().trim_start_matches("WORKER_ROLE_").to_lowercase();
    let state = |worker: &Worker| match worker {
        Worker { draining: true, .. } => "draining",
        Worker { busy: true, .. } => "busy",
        _ => "ready",
    };
    if output == Format::Json {
        let describe = |worker: &Worker| {
            let job = Some(&worker.job_id).filter(|id| !id.is_empty());
            json!({"id": worker.id, "role": role(worker), "state": state(worker), "job": job, "leases": worker.leases})
        };
        let workers: Vec<_> = workers.iter().map(describe).collect();
        print(format!(
            "{:#}",
            json!({"leader": leader, "running_jobs": running_jobs, "queued_jobs": queued_jobs, "workers": workers})
        ));
        return Ok(());
    }
    let row = |worker: &Worker| {
        vec![worker.id.clone(), role(worker), state(worker).into(), worker.job_id.clone(), worker.leases.to_string()]
    };
    print(format!("Leader: {}. Jobs: {running_jobs} running, {queued_jobs} queued.\n", printable(&leader)));
    print(table(&["WORKER", "ROLE", "STATE", "JOB", "LEASES"], workers.iter().map(row)));
    Ok(())
}
