//! Other people's clients and checkers, against the HTTP API and MCP.

use std::sync::Arc;

use async_trait::async_trait;
use axum::{body::to_bytes, extract::Request};
use sar::{
    Code, Config, Fault, Runtime,
    api::{
        CapabilityKind::Read,
        DaemonStatus, Nothing,
        documents::{Items, Query, ResourceInfo},
    },
    funnel::{Capability, OPERATE, Resource},
};
use sar_protocols::Shape;
use sar_testkit::{
    Finished, KEY, World,
    model::{Reply, ScriptedModel},
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{say, world};

const SCENARIOS: &str = "server-initialize ping tools-list tools-call-simple-text tools-call-error \
    json-schema-2020-12 resources-list resources-read-text dns-rebinding-protection";

const NOT_APPLICABLE: [(&str, &str); 7] = [
    (
        "tools-call-image tools-call-audio tools-call-embedded-resource tools-call-mixed-content \
         resources-read-binary",
        "outputs and resources are JSON",
    ),
    ("logging-set-level tools-call-with-logging completion-complete", "not advertised"),
    (
        "prompts-list prompts-get-simple prompts-get-with-args prompts-get-embedded-resource \
         prompts-get-with-image",
        "there are no prompts",
    ),
    (
        "tools-call-sampling tools-call-elicitation elicitation-sep1034-defaults elicitation-sep1330-enums",
        "a capability asks its caller nothing",
    ),
    ("tools-call-with-progress", "progress is a job's, and jobs.status tells it"),
    (
        "resources-subscribe resources-unsubscribe server-sse-polling server-sse-multiple-streams",
        "there are no sessions",
    ),
    (
        "resources-templates-read",
        "it reads a template of its own, and SAR's one is sar://resource/{id}",
    ),
];

struct StaticText;

#[async_trait]
impl Resource for StaticText {
    fn about(&self) -> ResourceInfo {
        ResourceInfo { id: "test://static-text".into(), description: "One line.".into() }
    }

    async fn query(&self, query: Query) -> Result<Items, Fault> {
        Ok(query.select([json!("This is the content.")].into_iter()))
    }
}

fn fixtures() -> Vec<Capability> {
    let schema = json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object",
        "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
        "properties": {"address": {"$ref": "#/$defs/address"}}, "additionalProperties": false});
    let fails = async |_, Nothing {}| {
        Err::<(), _>(Fault::new(Code::HandlerError, "it fails", "Do nothing."))
    };
    vec![
        Capability::new(Read, "test_simple_text", "Answers.", OPERATE, async |_, Nothing {}| {
            Ok("Text.")
        }),
        Capability::new(Read, "test_error_handling", "Fails.", OPERATE, fails),
        Capability::new(
            Read,
            "json_schema_2020_12_tool",
            "Echoes.",
            OPERATE,
            async |_, it: Value| Ok(it),
        )
        .taking(Arc::new(Shape::from_schema(schema).unwrap())),
    ]
}

/// The suite can send no token, so this adds one, and passes all else on as it is.
async fn relay(url: String, token: String) -> String {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let forward = async move |request: Request| {
        let (parts, body) = request.into_parts();
        let request = client.request(parts.method, format!("{url}/mcp")).headers(parts.headers);
        let body = to_bytes(body, 1 << 20).await.unwrap();
        let response = request.bearer_auth(token.trim()).body(body).send().await.unwrap();
        (response.status(), response.headers().clone(), response.bytes().await.unwrap())
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(forward)).into_future());
    format!("http://{address}/mcp")
}

fn tool(variable: &str) -> String {
    std::env::var(variable).expect("use .ci/real")
}

fn run(world: &World, program: &str, arguments: &[&str]) -> Finished {
    Finished::of(world.command(program, arguments).spawn().unwrap()).exits(0)
}

/// The daemon's URL, and a token that reaches nothing but a document `notes`.
fn with_notes(world: &mut World) -> (String, String) {
    world.start_daemon();
    world.json(&["document", "create", "notes", "--pack", "records"]);
    let token = world.json(&["token", "create", "client", "--document", "notes"]);
    let url = world.json(&["daemon", "status"]);
    (url["url"].as_str().unwrap().into(), token["token"].as_str().unwrap().into())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the MCP conformance suite: run .ci/real"]
async fn the_mcp_conformance_scenarios_that_apply_pass() {
    let (world, suite) = (world(), tool("SAR_MCP_CONFORMANCE"));
    let mut config = Config::new(world.path("data"));
    config.listen = Some(([127, 0, 0, 1], 0).into());
    config.parts.capabilities = fixtures();
    config.parts.resources.push(Arc::new(StaticText));
    let runtime = Runtime::start(config).await.unwrap();
    let status: DaemonStatus = runtime.call("daemon.status", Nothing {}).await.unwrap();
    let token = std::fs::read_to_string(runtime.data_dir().operator_token()).unwrap();
    let url = relay(status.url.unwrap(), token).await;

    let listed = run(&world, &suite, &["list", "--server"]).stdout;
    let mut listed: Vec<_> =
        listed.lines().filter_map(|it| it.strip_prefix("  - ")?.split(' ').next()).collect();
    let known = NOT_APPLICABLE.iter().map(|(names, _why)| *names).chain([SCENARIOS]);
    let mut known: Vec<_> = known.flat_map(str::split_whitespace).collect();
    listed.sort();
    known.sort();
    assert_eq!(listed, known);
    for scenario in SCENARIOS.split_whitespace() {
        run(&world, &suite, &["server", "--url", &url, "--scenario", scenario])
            .says(" 0 failed, 0 warnings");
    }
}

#[test]
#[ignore = "needs the Python MCP client: run .ci/real"]
fn the_official_python_client_works_over_both_transports() {
    let mut world = world();
    let (url, token) = with_notes(&mut world);
    let arguments =
        ["-c", include_str!("mcp_client.py"), env!("CARGO_BIN_EXE_sarctl"), &url, &token];

    let said = run(&world, &format!("{}/python", tool("SAR_API_CLIENTS")), &arguments).stdout;
    assert_eq!(said, "stdio-legacy 1\nhttp-legacy 2\nstdio-auto 3\nhttp-auto 4\n");
}

/// Its token can start no program, and name no path or host.
#[test]
#[ignore = "needs schemathesis: run .ci/real"]
fn schemathesis_finds_no_server_error_or_schema_mismatch() {
    let mut world = world();
    let (url, token) = with_notes(&mut world);
    let records = r#"{"records": [{"id": "0", "x": 1, "y": 2, "props": {"kind": "well"}}]}"#;
    world.json(&["call", "records.add", records, "--document", "notes"]);
    world.write("hooks.py", include_str!("fuzzing_hooks.py"));
    world.write(
        "schemathesis.toml",
        "hooks = \"hooks\"\n[parameters]\n\"path.document\" = \"notes\"\n",
    );
    let (description, bearer) =
        (format!("{url}/v1/openapi.json?document=notes"), format!("Authorization: Bearer {token}"));
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,\
        response_headers_conformance,response_schema_conformance,unsupported_method,\
        allow_header_conformance,ignored_auth";
    // These wait for as long as they are asked to.
    let waiting = r"^events(OnDocument|\.read)?$";
    let options = "--seed 8 --phases coverage,fuzzing --max-examples 10 --no-shrink \
        --suppress-health-check all --request-timeout 60";
    let mut arguments = vec!["run", &description, "--url", &url, "-H", &bearer, "--checks", checks];
    arguments
        .extend(["--exclude-operation-id-regex", waiting].into_iter().chain(options.split(' ')));

    // Bounded by counts, not by time, so a slow machine sends the same requests and only takes longer.
    let ran =
        world.command(&format!("{}/st", tool("SAR_API_CLIENTS")), &arguments).output().unwrap();
    assert!(
        ran.status.success(),
        "{}",
        String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat())
    );
    let audit =
        world.json(&["call", "audit.read", r#"{"callerId": "token client", "limit": 10000}"#]);
    let records = audit["output"]["records"].as_array().unwrap();
    assert!(records.iter().any(|it| it["hasDiff"] == true));
    // A failed capability is a 200 too.
    assert_eq!(records.iter().find(|it| it["errorCode"] == "handler_error"), None);
}

/// The user's own harness, which SAR has not started, starts a run and sees it end.
fn starts_a_run(harness: impl FnOnce(&mut World, &str, &str) -> String) {
    let workflow = json!({"agents": {"main": {"harness": "command",
        "command": ["sarctl", "call", "complete_project", r#"{"rationale": "Done."}"#]}},
        "orchestration": {"agents": [], "input": {"source": "input", "target": "main"},
        "termination": {"agent": "main", "condition": "Done.", "decisionBy": "main", "automatic": false}}});
    let model = ScriptedModel::start(move |request| {
        let start = json!({"workflow": workflow.to_string(), "requirement": "End at once."});
        request.next_of(&[Reply::Tool("sar", "run__start", start), say()])
    });
    let mut world = world();
    world.start_daemon();
    let url = world.json(&["daemon", "status"])["url"].as_str().unwrap().to_owned();
    let script = harness(&mut world, &model.url, &url);

    let said = run(&world, "/bin/sh", &["-c", &script]);
    assert_eq!(model.violations(), Vec::<String>::new());
    let runs = world.json(&["call", "run.list"]);
    world.wait(runs["output"]["runs"][0]["id"].as_str().unwrap_or_else(|| panic!("{said:?}")), 0);
}

#[test]
#[ignore = "needs Claude Code: run .ci/real"]
fn a_users_claude_code_starts_a_run_over_stdio() {
    starts_a_run(|world, model, _| {
        world.set_env("ANTHROPIC_BASE_URL", model.trim_end_matches("/v1"));
        world.set_env("ANTHROPIC_API_KEY", KEY);
        world.set_env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        world.set_env("ENABLE_TOOL_SEARCH", "false");
        let sarctl = env!("CARGO_BIN_EXE_sarctl");
        format!(
            "claude mcp add sar -- '{sarctl}' mcp && claude -p 'Start it.' --model scripted --allowedTools mcp__sar"
        )
    });
}

#[test]
#[ignore = "needs Codex: run .ci/real"]
fn a_users_codex_starts_a_run_over_http() {
    starts_a_run(|world, model, url| {
        let token = world.json(&["token", "create", "codex", "--allow", "run.*"]);
        world.set_env("SAR_MCP_TOKEN", token["token"].as_str().unwrap());
        let config = format!(
            r#"model = "scripted"
            model_provider = "scripted"
            web_search = "disabled"
            model_providers.scripted = {{name = "scripted", base_url = "{model}", env_key = "KEY", wire_api = "responses"}}
            [mcp_servers.sar]
            url = "{url}/mcp"
            bearer_token_env_var = "SAR_MCP_TOKEN"
            default_tools_approval_mode = "approve"
            omit_tools_from = ["deferred", "code_mode"]
            required = true"#
        );
        world.write("home/.codex/config.toml", config);
        "codex exec --skip-git-repo-check 'Start it.'".into()
    });
}
