use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering::SeqCst},
        mpsc,
    },
};

use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::any_value::Value::{IntValue, StringValue},
    trace::v1::Span,
};
use prost::Message;
use sar_testkit::{
    KEY, PATIENCE,
    model::{Reply, ScriptedModel},
};

use crate::{COMPLETE, budgets::ASK, chain, monitoring::metrics, world};

/// An OTLP/HTTP receiver, which answers with `status`.
struct Receiver {
    url: String,
    status: Arc<AtomicU16>,
    exports: mpsc::Receiver<Export>,
    /// By id, those that it has taken.
    spans: BTreeMap<Vec<u8>, Span>,
}

struct Export {
    head: String,
    body: Vec<u8>,
    status: u16,
}

impl Receiver {
    fn start(status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (status, (seen, exports)) = (Arc::new(AtomicU16::new(status)), mpsc::channel());
        let answer = status.clone();
        std::thread::spawn(move || {
            let mut all = listener.incoming().flat_map(|stream| Export::take(stream?, &answer));
            all.try_for_each(|export| seen.send(export))
        });
        Self { url, status, exports, spans: BTreeMap::new() }
    }

    fn next(&mut self) -> Export {
        let export = self.exports.recv_timeout(PATIENCE).unwrap();
        let request = ExportTraceServiceRequest::decode(&*export.body).unwrap();
        let spans = request.resource_spans.into_iter().flat_map(|it| it.scope_spans);
        let spans = spans.flat_map(|it| it.spans).filter(|_| export.status == 200);
        self.spans.extend(spans.map(|span| (span.span_id.clone(), span)));
        export
    }

    fn named(&self, name: &str) -> Vec<&Span> {
        let mut found = Vec::from_iter(self.spans.values().filter(|span| span.name == name));
        found.sort_by_key(|span| span.start_time_unix_nano);
        found
    }

    fn await_spans(&mut self, name: &str, count: usize) {
        while self.named(name).len() < count {
            let Export { head, body, .. } = self.next();
            assert!(head.starts_with("POST /v1/traces "), "{head}");
            for private in [KEY, "Do the work", "Hello.", "rationale"] {
                assert!(!String::from_utf8_lossy(&body).contains(private), "{private} is sent");
            }
        }
    }

    /// Each span as the names from the root to it, sorted.
    fn paths(&self) -> Vec<String> {
        let path = |span| {
            let line = std::iter::successors(Some(span), |span: &&Span| {
                (!span.parent_span_id.is_empty()).then(|| &self.spans[&span.parent_span_id])
            });
            line.map(|span| span.name.clone()).reduce(|below, name| format!("{name} > {below}"))
        };
        let mut paths = Vec::from_iter(self.spans.values().filter_map(path));
        paths.sort();
        paths
    }
}

impl Export {
    fn take(stream: TcpStream, status: &AtomicU16) -> io::Result<Self> {
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head)? > 0 {}
        let length = head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.ok_or(io::ErrorKind::UnexpectedEof)?];
        stream.read_exact(&mut body)?;
        let status = status.load(SeqCst);
        let answer =
            format!("HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
        stream.get_mut().write_all(answer.as_bytes())?;
        Ok(Self { head, body, status })
    }
}

fn attribute(span: &Span, key: &str) -> String {
    let found = span.attributes.iter().find(|attribute| attribute.key == key);
    match found.and_then(|attribute| attribute.value.clone()?.value) {
        Some(StringValue(text)) => text,
        Some(IntValue(number)) => number.to_string(),
        other => panic!("{key} is {other:?} in {span:#?}"),
    }
}

#[test]
fn a_run_that_spans_a_kill_is_one_connected_trace() {
    let (mut world, mut receiver) = (world(), Receiver::start(200));
    let model = ScriptedModel::start(|_| Reply::Say("Hi.".into()));
    world.set_env("OTEL_EXPORTER_OTLP_ENDPOINT", &receiver.url);
    world.start_daemon();
    world.add_gateway("g", &model, "chat-completions");
    let gate = world.gate("gate");
    let worker = format!("{ASK}; sarctl call run.list; read _ < gate; {ASK}");
    let run = world.start_run_with(&chain(&[("a", &worker)], COMPLETE), &["--bind", "a=g"]);
    let held = gate.arrival();
    receiver.await_spans("execute_tool run.list", 1);
    world.kill_daemon();
    world.start_daemon();
    drop(held);
    world.wait(&run, 0);
    receiver.await_spans("invoke_workflow", 1);
    receiver.await_spans("execute_tool complete_project", 1);

    assert_eq!(
        receiver.paths(),
        [
            "invoke_workflow",
            "invoke_workflow > invoke_agent a",
            "invoke_workflow > invoke_agent a > chat scripted",
            "invoke_workflow > invoke_agent a > chat scripted",
            "invoke_workflow > invoke_agent a > execute_tool run.list",
            "invoke_workflow > invoke_agent main",
            "invoke_workflow > invoke_agent main > execute_tool complete_project",
        ]
    );
    let [root, turn, chat, refused] =
        ["invoke_workflow", "invoke_agent a", "chat scripted", "execute_tool run.list"]
            .map(|name| receiver.named(name)[0]);
    assert!(receiver.spans.values().all(|span| span.trace_id == root.trace_id));
    assert!(receiver.spans.values().all(|span| attribute(span, "sar.run.id") == run));
    assert!(turn.start_time_unix_nano <= chat.start_time_unix_nano);
    assert_eq!(attribute(turn, "gen_ai.usage.input_tokens"), "200");
    assert_eq!(attribute(chat, "gen_ai.usage.output_tokens"), "10");
    assert_eq!(attribute(chat, "gen_ai.request.model"), "scripted");
    assert_eq!(attribute(refused, "gen_ai.operation.name"), "execute_tool");
    assert_eq!(attribute(refused, "error.type"), "permission_denied");
    assert_eq!(refused.status.as_ref().unwrap().code, 2);
}

#[test]
fn spans_outwait_a_receiver_that_is_down_and_a_kill_and_a_reopened_run_keeps_its_trace() {
    let (mut world, mut receiver) = (world(), Receiver::start(503));
    let settings = format!("otlp-endpoint = '{}/'\notlp-header = ['x-team=a=b']", receiver.url);
    world.write("data/sard.toml", settings);
    world.start_daemon();
    let run = world.start_run(&chain(&[], COMPLETE));
    world.wait(&run, 0);
    assert!(receiver.next().head.contains("x-team: a=b\r\n"));
    world.kill_daemon();

    receiver.status.store(200, SeqCst);
    world.start_daemon();
    world.json(&["send", &run, "Once more."]);
    receiver.await_spans("invoke_workflow", 2);
    assert_eq!(
        Vec::from_iter(receiver.paths().iter().filter(|path| !path.contains("execute_tool"))),
        [
            "invoke_workflow",
            "invoke_workflow > invoke_agent main",
            "invoke_workflow > invoke_workflow",
            "invoke_workflow > invoke_workflow > invoke_agent main",
        ]
    );
}

#[test]
fn a_batch_that_is_rejected_does_not_hold_up_later_ones() {
    let (mut world, mut receiver) = (world(), Receiver::start(400));
    world.set_env("SAR_OTLP_ENDPOINT", format!("{}/v1/traces", receiver.url));
    world.start_daemon();
    let run = world.start_run(&chain(&[], COMPLETE));
    world.wait(&run, 0);
    receiver.next();
    receiver.status.store(200, SeqCst);
    world.json(&["send", &run, "Once more."]);
    while receiver.next().status != 200 {}
    assert!(metrics(&world)["sar_spans_dropped_total"] >= 1.0);
}
