//! OpenTelemetry traces, sent to a collector inside the test.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use forage_service::server::Server;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::any_value::Value::StringValue;
use opentelemetry_proto::tonic::trace::v1::Span;
use tonic::{Request, Response, Status};

use crate::cluster::rig::{ALL_ROLES, Rig, SECRET_FACT};
use crate::project::{Project, parse_lines, run};

/// Keeps the spans that it receives, each with its service's name.
#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<(String, Span)>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let name = batch.resource.unwrap().attributes.into_iter().find(|each| each.key == "service.name");
            let Some(StringValue(service)) = name.unwrap().value.unwrap().value else {
                panic!("a service has no name")
            };
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.lock().unwrap().extend(spans.map(|span| (service.clone(), span)));
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

#[test]
fn one_trace_follows_a_group_and_its_step_links_to_it() {
    let mut rig = Rig::new(4);
    let collector = Collector::default();
    let server = rig.runtime.block_on(Server::on_loopback(TraceServiceServer::new(collector.clone()))).unwrap();
    rig.environment.extend([
        ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", server.address)),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc".into()),
        ("FORAGE_LOG", "forage_actor=debug".into()),
        ("FORAGE_LOG_FORMAT", "json".into()),
    ]);
    rig.start(&ALL_ROLES);
    let id = rig.submit("--set train.tuning=full --set warm_start.learning_rate=0.003 --set rollout.min_searches=1");
    rig.finish(&id, "out");
    // A process sends its last spans as it exits.
    for name in ALL_ROLES[1..].iter().rev() {
        rig.drain(name);
    }

    let spans = collector.0.lock().unwrap();
    assert!(!format!("{spans:?}").contains(SECRET_FACT));
    let steps: Vec<_> =
        spans.iter().filter(|(service, span)| service == "forage-learner" && span.name == "step").collect();
    let (_, last) = steps.iter().max_by_key(|(_, span)| span.start_time_unix_nano).unwrap();
    assert_eq!(steps.len(), 8);
    assert_eq!(last.links.len(), 3);
    let trace: Vec<_> = spans.iter().filter(|(_, span)| span.trace_id == last.links[0].trace_id).collect();
    let seen: BTreeSet<String> = trace.iter().map(|(service, span)| format!("{service} {}", span.name)).collect();
    for expected in [
        "actor group",
        "coordinator LeaseTask",
        "actor generate",
        "retriever Search",
        "judge Grade",
        "coordinator FinishTask",
    ] {
        assert!(seen.contains(&format!("forage-{expected}")), "{expected} is not in {seen:?}");
    }
    let is_root = |span: &Span| !trace.iter().any(|(_, parent)| parent.span_id == span.parent_span_id);
    let roots: Vec<_> = trace.iter().filter(|(_, span)| is_root(span)).map(|(_, span)| &span.name).collect();
    assert_eq!(roots, ["group"]);

    let log = parse_lines(&rig.log("actor"));
    let logged = log.iter().find_map(|line| line["trace_id"].as_str()).unwrap();
    let hex = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    assert!(spans.iter().any(|(_, span)| span.name == "load_weights" && hex(&span.trace_id) == logged));
}

/// If training waited for an export, it would wait for an hour.
#[test]
fn a_collector_that_never_answers_holds_nothing_up() {
    let project = Project::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = project.command("out", &[]);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", silent.local_addr().unwrap()));
    command.envs([
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"),
        ("OTEL_BSP_SCHEDULE_DELAY", "10"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "16"),
    ]);
    run(&mut command).success();
    silent.set_nonblocking(true).unwrap();
    assert!(silent.accept().is_ok());
    assert_eq!(project.lines("out/metrics.jsonl").len(), 6);
}
