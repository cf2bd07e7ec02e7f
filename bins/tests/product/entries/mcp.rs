use std::{
    io::{BufRead, BufReader, Lines, Write},
    process::{Child, ChildStdout, Stdio},
};

use reqwest::Method;
use sar_testkit::World;
use serde_json::{Value, json};

use super::{Site, point, reply};
use crate::{COMPLETE, chain, json_lines, world};

/// A client of either transport.
pub enum Session {
    Stdio(Child, Lines<BufReader<ChildStdout>>),
    Http { url: String, token: String },
}

fn greeting() -> Value {
    json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "0"}})
}

fn message(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

impl Session {
    pub async fn stdio(world: &World, token: &str, options: &[&str]) -> Self {
        let mut command = world.command("sarctl", &[&["mcp"], options].concat());
        let mut child = command.env("SAR_TOKEN", token).stdin(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut session = Self::Stdio(child, lines);
        session.ask("initialize", greeting()).await;
        session
    }

    pub fn http(site: &Site, token: &str, query: &str) -> Self {
        Self::Http { url: format!("{}/mcp{query}", site.url), token: token.into() }
    }

    pub async fn ask(&mut self, method: &str, params: Value) -> Value {
        match self {
            Self::Stdio(child, lines) => {
                writeln!(child.stdin.as_ref().unwrap(), "{}", message(method, params)).unwrap();
                serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap()
            }
            Self::Http { url, token } => {
                let request = super::http()
                    .build()
                    .unwrap()
                    .request(Method::POST, &*url)
                    .bearer_auth(token)
                    .header("accept", "application/json, text/event-stream")
                    .header("content-type", "application/json")
                    .header("mcp-protocol-version", "2025-06-18");
                reply(request.body(message(method, params).to_string())).await.body
            }
        }
    }

    /// Whether it has succeeded, and what the model reads.
    pub async fn call(&mut self, name: &str, arguments: Value) -> (bool, Value) {
        let answer = self.ask("tools/call", json!({"name": name, "arguments": arguments})).await;
        let text =
            answer["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{answer}"));
        (answer["result"]["isError"] != true, serde_json::from_str(text).unwrap())
    }

    async fn succeed(&mut self, name: &str, arguments: Value) -> Value {
        let (ok, output) = self.call(name, arguments).await;
        assert!(ok, "{output}");
        output
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Self::Stdio(child, _) = self {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }
}

#[tokio::test]
async fn a_client_starts_and_steers_a_run_where_no_daemon_ran() {
    let world = world();
    let mut session = Session::stdio(&world, "", &[]).await;
    world.write("flow/main.sh", format!(
        r#"if [ -e asked ]; then cat >> inbox; {COMPLETE}; else touch asked; sarctl call request_user '{{"message": "Which?"}}'; fi"#
    ));
    let workflow = "agents:\n  main: {harness: command, command: [sh, main.sh]}\norchestration:\n  agents: []\n  \
        input: {source: input, target: main}\n  \
        termination: {agent: main, condition: Done., decisionBy: main, automatic: false}\n";
    let mut start = json!({"workflow": "flow/workflow.yaml", "workflowDir": world.path("flow"),
        "workspace": world.path("workspace"), "requirement": "Ask, then end."});
    assert!(
        session.call("run__start", start.clone()).await.1["hint"]
            .as_str()
            .unwrap()
            .contains("not the file's name")
    );

    start["workflow"] = workflow.into();
    let run = session.succeed("run__start", start).await["id"].take();
    let wait = json!({"run": run, "timeoutMs": 80_000});
    assert!(session.succeed("run__wait", wait.clone()).await.to_string().contains("Which?"));
    session.succeed("run__answer", json!({"run": run, "message": "The blue one."})).await;

    assert_eq!(session.succeed("run__wait", wait).await["status"], "completed");
    assert!(world.lines("inbox").concat().contains("The blue one."));
}

#[tokio::test]
async fn tools_and_resources_follow_the_token_and_outlive_a_restart() {
    let mut site = Site::start(&[]).await;
    site.create("secret").await;
    let token = site.scoped("model", json!({"documents": ["notes"]})).await;
    let stdio = Session::stdio(&site.world, &token, &["--document", "notes"]).await;
    let mut sessions = [stdio, Session::http(&site, &token, "?document=notes")];
    for (session, id) in sessions.iter_mut().zip(["a", "b"]) {
        session.succeed("records__add", point(id)).await;
    }
    site.crash_and_restart();

    for session in &mut sessions {
        let tools = session.ask("tools/list", json!({})).await["result"]["tools"].take();
        let tool = |name: &str| tools.as_array().unwrap().iter().find(|it| it["name"] == name);
        let hints = |name| {
            ["readOnlyHint", "destructiveHint"]
                .map(|key| tool(name).unwrap()["annotations"][key] == true)
        };
        assert_eq!(
            (hints("records__query"), hints("records__add")),
            ([true, false], [false, false])
        );
        assert_eq!(tool("run__start"), None);

        let listed = session.ask("resources/list", json!({})).await["result"]["resources"].take();
        assert_eq!((&listed[0]["uri"], &listed[1]), (&json!("sar://resource/notes"), &Value::Null));
        let mut read = async |uri: &str| session.ask("resources/read", json!({"uri": uri})).await;
        let page =
            read("sar://resource/notes?offset=1").await["result"]["contents"][0]["text"].take();
        let page: Value = serde_json::from_str(page.as_str().unwrap()).unwrap();
        assert_eq!((&page["items"][0]["id"], &page["total"]), (&json!("b"), &json!(2)));
        assert_eq!(read("sar://resource/secret").await["error"]["data"]["code"], "not_found");
    }
    let reads = site
        .audit(json!({"capabilityId": "resource.query", "callerId": "token model", "entry": "mcp"}))
        .await;
    assert_eq!(
        reads.iter().map(|it| it["ok"] == true).collect::<Vec<_>>(),
        [true, false, true, false]
    );

    site.call("token.revoke", json!({"name": "model"})).await;
    let [stdio, http] = &mut sessions;
    assert_eq!(stdio.call("records__query", json!({})).await.1["error"]["code"], "unauthorized");
    assert_eq!(http.ask("tools/list", json!({})).await["error"]["code"], "unauthorized");
}

#[tokio::test]
async fn an_output_that_is_an_image_reaches_the_model_as_one() {
    let site = Site::start(&[]).await;
    site.call("document.create", json!({"name": "map", "pack": "geo"})).await;
    let mut session = Session::http(&site, &site.token, "?document=map");

    let capture = json!({"name": "view__capture", "arguments": {"maxWidth": 64}});
    let content = session.ask("tools/call", capture).await["result"]["content"].take();

    let rest: Value = serde_json::from_str(content[0]["text"].as_str().unwrap()).unwrap();
    assert_eq!((&rest["width"], rest.get("data")), (&json!(64), None));
    assert_eq!([&content[1]["type"], &content[1]["mimeType"]], ["image", "image/png"]);
    assert!(content[1]["data"].as_str().unwrap().starts_with("iVBORw0KGgo"));
}

#[test]
fn an_agent_is_offered_nothing_but_its_tools() {
    let world = world();
    world.write("workspace/hello", format!("{}\n", message("initialize", greeting())));
    let run = world.start_run(&chain(&[], &format!("sarctl mcp < hello > answers; {COMPLETE}")));

    world.wait(&run, 0);
    let greeted = &json_lines(&world, "answers")[0]["result"];
    assert_eq!(
        (&greeted["capabilities"], &greeted["instructions"]),
        (&json!({"tools": {}}), &Value::Null)
    );
}
