//! The workflow format, from bytes to verdict.
#![allow(clippy::unwrap_used)]

use proptest::{prelude::*, test_runner::RngSeed};
use sar_protocols::{
    Fault,
    workflow::{self, Checked, MAX_FILE_BYTES, Permission, Syntax, parse},
};
use serde_json::{Value, json};

fn looping() -> Value {
    json!({
        "agents": {"tune": {"instructions": "Ändere 一个 Parameter.\nThen stop."}},
        "orchestration": {
            "agents": [{"name": "tune"}, {"name": "measure"}, {"name": "verdict"}],
            "input": {"source": "input", "target": "tune"},
            "routes": {
                "tune": [{"target": "measure", "kind": "strong"}],
                "measure": [{"target": "tune", "kind": "strong"}],
                "verdict": [{"target": "tune", "kind": "weak"}, {"target": "finish", "kind": "weak"}],
            },
            "loops": [{"id": "sweep", "from": "measure", "to": "tune", "maxIterations": 3, "exitTo": "verdict"}],
            "termination": {"agent": "verdict", "condition": "Good enough.", "decisionBy": "main", "automatic": true},
        },
    })
}

fn grouped() -> Value {
    let to = |target| json!([{"target": target, "kind": "strong"}]);
    let group =
        |id| json!({"id": id, "displayName": id, "memberAgentIds": [], "renamePolicy": "editable"});
    let input =
        |target| json!({"source": "input", "edges": [{"kind": "parallel", "target": target}]});
    json!({
        "git": {"enabled": true},
        "orchestration": {
            "schemaVersion": 3,
            "agents": [{"name": "ann"}, {"name": "bo"}, {"name": "lead"}],
            "collaborations": [group("outer"), group("inner")],
            "gates": [{
                "id": "check", "name": "Check", "groupId": "outer",
                "verifier": {"kind": "code", "interpreter": "bash", "code": "echo 1", "output": "json"},
                "rules": [{"target": "nested", "all": [{"path": ["a", 0], "operator": "eq", "value": null}]}],
            }],
            "scopedWorkflow": {"schemaVersion": 1, "rootAgentIds": ["main"], "groups": [
                {"id": "outer", "leaderAgentId": "main", "allowLeaderReconfiguration": false, "workflow": {
                    "nodes": [
                        {"kind": "agent", "nodeId": "a", "agentId": "ann"},
                        {"kind": "gate", "nodeId": "check", "gateId": "check"},
                        {"kind": "collaboration", "nodeId": "nested", "groupId": "inner"},
                    ],
                    "input": input("a"),
                    "routes": {"a": to("check"), "check": to("nested"), "nested": to("finish")},
                }},
                {"id": "inner", "parentGroupId": "outer", "leaderAgentId": "lead", "allowLeaderReconfiguration": true, "workflow": {
                    "nodes": [{"kind": "agent", "nodeId": "b", "agentId": "bo"}],
                    "input": input("b"),
                    "routes": {"b": to("finish")},
                }},
            ]},
            "input": {"source": "input", "target": "outer"},
            "routes": {"outer": [{"target": "finish", "kind": "weak"}]},
            "termination": {"agent": "outer", "condition": "Merged.", "decisionBy": "main", "automatic": false},
        },
    })
}

fn check(document: Value) -> Result<Checked, Fault> {
    workflow::check(document, None, &[])
}

fn problems(document: Value) -> Vec<String> {
    check(document)
        .err()
        .into_iter()
        .flat_map(|fault| fault.issues)
        .map(|issue| issue.to_string())
        .collect()
}

fn with(mut document: Value, pointer: &str, value: Value) -> Value {
    let place =
        pointer.split('/').skip(1).fold(&mut document, |place, key| match key.parse::<usize>() {
            Ok(index) => &mut place[index],
            Err(_) => &mut place[key],
        });
    *place = value;
    document
}

#[track_caller]
fn assert_refused(base: fn() -> Value, cases: &[(&str, Value, &str)]) {
    assert_eq!(problems(base()), [""; 0]);
    for (pointer, value, expected) in cases {
        let found = problems(with(base(), pointer, value.clone()));
        assert!(
            found.iter().any(|problem| problem.contains(expected)),
            "{pointer}: no {expected:?} in {found:#?}"
        );
    }
}

#[test]
fn an_empty_workflow_is_the_default_team() {
    let workflow = check(json!({})).unwrap().workflow;

    assert_eq!(
        workflow.agents.keys().map(|name| &**name).collect::<Vec<_>>(),
        ["execution", "idea", "main", "review", "writing"]
    );
    let main = &workflow.agents["main"];
    assert_eq!(
        (main.permission, main.session_persistence, &*main.harness),
        (Permission::Compute, true, "codex")
    );
    assert_eq!(workflow.root.nodes["main"].edges.len(), 4);
    assert!(workflow.agents["review"].instructions.starts_with("Review the work"));
}

#[test]
fn given_keys_replace_a_templates_defaults() {
    let given = json!({"skills": [], "autoSkills": ["a", "a"], "webSearch": false, "model": " m ", "proxy": 7, "permission": null});
    let idea = &check(json!({"agents": {"idea": given}})).unwrap().workflow.agents["idea"];

    assert_eq!(
        (idea.skills.len(), &idea.auto_skills[..], idea.web_search),
        (0, &["a".to_owned()][..], false)
    );
    assert_eq!((idea.model.as_deref(), idea.permission), (Some("m"), Permission::Workspace));
}

#[test]
fn a_whole_number_may_have_a_point() {
    let document = with(looping(), "/orchestration/loops/0/maxIterations", json!(4.0));

    assert_eq!(check(document).unwrap().workflow.root.loops[0].max_iterations, 4);
}

#[test]
fn a_command_keeps_its_white_space_and_implies_its_harness() {
    let idea = &check(json!({"agents": {"idea": {"command": ["tr", " ", "\n"]}}}))
        .unwrap()
        .workflow
        .agents["idea"];

    assert_eq!(
        (&*idea.harness, &idea.command[1..]),
        ("command", &[" ".to_owned(), "\n".to_owned()][..])
    );
}

#[test]
fn every_problem_is_reported_at_once_with_its_path_and_near_miss() {
    let mut document = with(looping(), "/agents/tune/instructons", json!("x"));
    document = with(document, "/agents/mesure", json!({"harness": "codx", "webSearch": "yes"}));
    document = with(
        document,
        "/orchestration/routes/verdict/0",
        json!({"target": "tuen", "kind": "week"}),
    );
    let rounds = document["orchestration"]["loops"][0].as_object_mut().unwrap();
    rounds.remove("maxIterations");
    rounds.insert("max_iterations".into(), json!(0));

    let mut found = problems(document);
    found.sort();
    assert_eq!(
        found,
        [
            "agents.mesure.harness: `codx` is not a harness. Did you mean `codex`?",
            "agents.mesure.webSearch: must be true or false, not \"yes\"",
            "agents.mesure: `mesure` is not in the roster (orchestration.agents). Did you mean `measure`?",
            "agents.tune.instructons: unknown key. Did you mean `instructions`?",
            "orchestration.loops[0].maxIterations: must be at least 1, not 0",
            "orchestration.loops[0].max_iterations: unknown key. Did you mean `maxIterations`?",
            "orchestration.routes.verdict[0].kind: cannot be \"week\". Did you mean `weak`?",
            "orchestration.routes.verdict[0].target: `tuen` is not a node of this graph. Did you mean `tune`?",
        ]
    );
}

#[test]
fn the_root_graph_must_be_sound() {
    let edge = |target, kind| json!({"target": target, "kind": kind});
    assert_refused(
        looping,
        &[
            ("/orchestration/agents/0/name", json!("finish"), "`finish` is reserved"),
            ("/orchestration/agents/0/name", json!("a b"), "a name is 1-64"),
            ("/orchestration/agents/1/name", json!("tune"), "`tune` is already used"),
            ("/orchestration/routes/tune", json!([]), "routes.tune: needs at least one edge"),
            ("/orchestration/routes/tune", json!(["measure"]), "routes.tune[0]: must be an object"),
            (
                "/orchestration/routes/verdict/0/kind",
                json!("strong"),
                "a strong edge must be its node's only edge",
            ),
            ("/orchestration/routes/verdict/0", edge("verdict", "weak"), "cannot lead to itself"),
            ("/orchestration/routes/verdict/1", edge("main", "weak"), "needs an edge to `finish`"),
            ("/orchestration/routes/tune/0", edge("finish", "strong"), "only the termination node"),
            (
                "/orchestration/routes/tune/0",
                edge("measure", "weak"),
                "`tune` needs a single strong edge",
            ),
            ("/orchestration/loops/0/exitTo", json!("tune"), "must be outside the Loop"),
            ("/orchestration/loops/0/from", json!("main"), "`main` cannot be in a Loop"),
            (
                "/orchestration/loops/0/from",
                json!("verdict"),
                "strong edges must lead from `tune` to `verdict`",
            ),
            ("/orchestration/termination", json!(null), "orchestration.termination: is required"),
            ("/orchestration/termination/condition", json!("  "), "condition: cannot be empty"),
            ("/orchestration/decisionPlans/nobody", json!("x"), "`nobody` is not a node"),
            ("/orchestration/schemaVersion", json!(2), "collaborations: is required"),
            ("/orchestration/canvas/connections/input", json!(false), "must be true"),
        ],
    );
}

#[test]
fn settings_bundles_and_inputs_must_be_sound() {
    let direction =
        |id, parent| json!({"id": id, "kind": "direction", "parentId": parent, "name": "n"});
    assert_refused(
        looping,
        &[
            ("/agents/tune/gatewayId", json!("g"), "gateways and keys never go in a workflow"),
            ("/agents/tune/harness", json!("hermes"), "`hermes` is not a harness"),
            ("/agents/tune/harness", json!("command"), "command: is required"),
            ("/agents/tune/command", json!("python3 x.py"), "must be a list"),
            ("/agents/tune/skills", json!(["project:absent"]), "not in skillDefinitions"),
            (
                "/agents/tune/mcpServers",
                json!([{"name": "x", "url": "ftp://h"}]),
                "http:// or https://",
            ),
            (
                "/agents/tune/mcpServers",
                json!([{"name": "ScienceEvolve-Sleep", "url": "http://h"}]),
                "is reserved",
            ),
            ("/skillDefinitions/s/files", json!({"README.md": "x"}), "needs a SKILL.md"),
            (
                "/skillDefinitions/s/files",
                json!({"SKILL.md": "x", "../up": "x"}),
                "must be a relative path",
            ),
            (
                "/skillDefinitions/s/files",
                json!({"SKILL.md": "x", "a": "x", "a/b": "x"}),
                "both a file and a folder",
            ),
            (
                "/mcpDefinitions/m",
                json!({"files": {"a.js": "x"}, "entrypoint": "b.js"}),
                "Did you mean `a.js`?",
            ),
            ("/inputs", json!([{"path": "a", "name": "../a"}]), "without `.` or `..`"),
            ("/inputs", json!([{"path": "a", "name": "nul.txt"}]), "device name"),
            ("/inputs", json!([{"pth": "a"}]), "inputs[0].pth: unknown key. Did you mean `path`?"),
            ("/git/accountId", json!("1"), "git.accountId: unknown key"),
            (
                "/searchTree",
                json!({"root": {"name": "r"}, "directions": [direction("a", "b"), direction("b", "a")]}),
                "does not lead up",
            ),
        ],
    );
}

#[test]
fn groups_and_gates_must_be_sound() {
    let at = |rest: &str| format!("/orchestration/scopedWorkflow/groups/{rest}");
    assert_refused(
        grouped,
        &[
            ("/orchestration/schemaVersion", json!(2), "needs orchestration.schemaVersion 3"),
            ("/orchestration/scopedWorkflow/rootAgentIds", json!([]), "must start with `main`"),
            (&at("0/leaderAgentId"), json!("bo"), "`bo` cannot lead a group that it works in"),
            (&at("0/parentGroupId"), json!("inner"), "makes the group contain itself"),
            (&at("1/workflow/nodes/0/agentId"), json!("main"), "`main` cannot work inside a group"),
            (&at("1/workflow/nodes/0/nodeId"), json!("a"), "`a` is already used"),
            (&at("0/workflow/input/edges/0/target"), json!("nested"), "`a` cannot be reached"),
            (&at("0/workflow/routes/nested/0/target"), json!("a"), "has no way to `finish`"),
            (
                &at("0/workflow/input/edges/0/target"),
                json!("check"),
                "a code Gate cannot follow the input",
            ),
            ("/orchestration/gates/0/rules/0/target", json!("a"), "must cover exactly"),
            (
                "/orchestration/gates/0/decisionAgentId",
                json!("main"),
                "cannot be `main` or an enclosing Leader",
            ),
        ],
    );
}

#[test]
fn a_library_needs_a_choice_unless_it_holds_one_preset() {
    let library = |ids: &[&str]| json!({"schemaVersion": 2, "presets": ids.iter().map(|id| with(looping(), "/id", json!(id))).collect::<Vec<_>>()});

    assert!(check(library(&["fast"])).is_ok());
    assert!(check(library(&["fast", "slow"])).unwrap_err().hint.contains("fast, slow"));
    assert_eq!(
        workflow::check(library(&["fast", "slow"]), Some("slow"), &[]).unwrap().file.id.unwrap(),
        "slow"
    );
    assert_eq!(
        workflow::check(library(&["fast", "slow"]), Some("slwo"), &[]).unwrap_err().hint,
        "Did you mean `slow`?"
    );
    assert!(
        problems(with(library(&["fast"]), "/presets/0/nmae", json!("x")))[0]
            .starts_with("presets[0].nmae: ")
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let yaml = "agents:\n  idea:\n    instructions: |\n      Ändere 一个\n      no\n";
    for (text, syntax) in [(format!("{:#}", looping()), Syntax::Json), (yaml.into(), Syntax::Yaml)]
    {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let little: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for saved in [windows.as_bytes(), &little, &big] {
            assert_eq!(parse(saved, syntax).unwrap(), parse(text.as_bytes(), syntax).unwrap());
        }
    }
}

#[test]
fn a_syntax_error_has_its_line_column_and_cause() {
    let error = |text: &[u8], syntax| parse(text, syntax).unwrap_err().message;

    assert_eq!(
        error("{\n  \"name\": \"一个\",\n\n}".as_bytes(), Syntax::Json),
        "line 2, column 15: a trailing comma"
    );
    assert_eq!(
        error(b"{\"inputs\": [\"a\",]}", Syntax::Json),
        "line 1, column 16: a trailing comma"
    );
    assert_eq!(error(b"{\r\n  // why\r\n}", Syntax::Json), "line 2, column 3: a comment");
    assert_eq!(error(b"{\"name\": \"a\" /* why */}", Syntax::Json), "line 1, column 14: a comment");
    assert!(
        error(b"{\"name\": \"a\",\n\"name\": \"b\"}", Syntax::Json)
            .starts_with("line 2, column 6: the key `name` is repeated")
    );
    assert_eq!(error(b"{\n\"name\": \"caf\xe9\"}", Syntax::Json), "line 2 is not UTF-8 text");
    assert!(error(b"name: a\nname: b\n", Syntax::Yaml).contains("line 2"));
}

#[test]
fn a_file_past_the_limits_is_refused() {
    assert!(
        parse(&vec![b' '; MAX_FILE_BYTES + 1], Syntax::Json)
            .unwrap_err()
            .message
            .contains("16 MiB")
    );
    for syntax in [Syntax::Json, Syntax::Yaml] {
        assert!(parse("[".repeat(100_000).as_bytes(), syntax).is_err());
    }
}

#[test]
fn a_flood_of_problems_is_cut_short() {
    let document: Value = (0..50_000).map(|number| (format!("key{number}"), json!(1))).collect();

    assert_eq!(problems(document).len(), 200);
}

#[test]
fn the_published_schema_is_current() {
    let published: Value =
        serde_json::from_str(include_str!("../../docs/workflow.schema.json")).unwrap();

    assert!(published == *workflow::schema(), "run: sarctl schema > docs/workflow.schema.json");
}

fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, inner)| pointers(inner, format!("{at}/{key}"), found))
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, inner)| pointers(inner, format!("{at}/{index}"), found)),
        _ => {}
    }
    found.push(at);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_mangled_workflow_is_accepted_or_explained(is_grouped: bool, swaps in prop::collection::vec(any::<[prop::sample::Index; 2]>(), 1..4)) {
        let mut document = if is_grouped { grouped() } else { looping() };
        for [from, to] in swaps {
            let mut all = Vec::new();
            pointers(&document, String::new(), &mut all);
            let moved = document.pointer(from.get::<String>(&all)).unwrap().clone();
            *document.pointer_mut(to.get::<String>(&all)).unwrap() = moved;
        }
        if let Err(fault) = check(document) {
            prop_assert!(!fault.issues.is_empty(), "{fault:?}");
        }
    }
}
