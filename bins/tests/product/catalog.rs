//! Search, the selector, the doctor, hints and the error monitor.

use sar::{
    Code, Config, Runtime,
    api::{
        CapabilityKind, Descriptor, Entry, ExternalEffect, Invocation, Level, Nothing, StateEffect,
        catalog::{ErrorReport, Matches},
        governance::Access,
    },
    funnel::{Caller, Capability, Grant, Inventory, OPERATE, Parts, diagnose, select_tools},
};
use sar_testkit::Lab;
use serde_json::{Value, json};

use crate::world;

fn idle(id: &str, description: &str) -> Capability {
    let handler = async |_, Nothing {}| Ok(Nothing {});
    Capability::new(CapabilityKind::Read, id, description, OPERATE, handler)
}

async fn lab(capabilities: Vec<Capability>) -> Lab {
    let parts = Parts { capabilities, packs: sar_packs::standard(), ..Parts::default() };
    let lab = Lab::open(parts).await.unwrap();
    lab.create("notes", ("records", &Default::default()), &[], "").await.unwrap();
    lab
}

async fn search(lab: &Lab, caller: &Caller, input: Value) -> Vec<String> {
    let found = lab.funnel.invoke(caller, Invocation::new("catalog.search", input)).await;
    found.into_result::<Matches>().unwrap().matches.into_iter().map(|it| it.id).collect()
}

#[tokio::test]
async fn a_search_ranks_tags_over_titles_over_the_rest_and_shows_only_what_is_allowed() {
    let lab = lab(vec![
        idle("t.described", "Feeds a zebra and an okapi."),
        idle("t.tagged", "Feeds.").tagged(&["Zebra"]),
        idle("t.titled", "Feeds.").described(|it| it.title = "The ZEBRA".into()),
    ])
    .await;
    let operator = Caller::operator(Entry::Program);
    let access = Access { documents: vec!["notes".into()], read_only: true, ..Access::default() };
    let reader = Caller::new("reader", Entry::Http, Grant::default().with_access([access.into()]));
    let found = async |input| search(&lab, &operator, input).await;

    assert_eq!(
        found(json!({"query": "the zebras"})).await,
        ["t.tagged", "t.titled", "t.described"]
    );
    assert_eq!(
        found(json!({"query": "okapi zebra", "limit": 2})).await,
        ["t.tagged", "t.described"]
    );
    assert_eq!(found(json!({"query": "records.remove"})).await[0], "records.remove");
    assert_eq!(
        found(json!({"query": "move records", "document": "notes"})).await[0],
        "records.translate"
    );
    assert_eq!(found(json!({"category": "records", "kind": "read"})).await, ["records.query"]);
    assert_eq!(found(json!({"query": "zebra", "document": "notes"})).await, [""; 0]);
    assert_eq!(search(&lab, &reader, json!({"query": "zebra"})).await, [""; 0]);
    assert_eq!(search(&lab, &reader, json!({"category": "records"})).await, ["records.query"]);
}

#[test]
fn the_selector_keeps_the_runtime_and_then_what_fits_best() {
    let mut catalog: Vec<_> =
        (0..60).map(|n| idle(&format!("t.n{n}"), "Waits.").descriptor()).collect();
    catalog.extend(
        [idle("t.paint", "Paints."), idle("runtime.stats", "Counts.")].map(|it| it.descriptor()),
    );

    let selected = select_tools(catalog, "Paint the fence.", 40);

    assert_eq!(
        (selected.len(), &*selected[0].id, &*selected[1].id),
        (40, "runtime.stats", "t.paint")
    );
}

#[tokio::test]
async fn an_unknown_id_is_answered_with_up_to_three_similar_ones() {
    let lab =
        lab(["ta", "tb", "tc", "td"].map(|it| idle(&format!("zoo.{it}"), "Feeds.")).into()).await;
    let hint = async |id| lab.invoke(Invocation::new(id, Nothing {})).await.error.unwrap().hint;

    assert_eq!(hint("zoo.t").await, "Did you mean `zoo.ta`, `zoo.tb` or `zoo.tc`?");
    assert!(hint("records.move_all").await.starts_with("Did you mean `records.translate`"));
    assert!(hint("qqq").await.starts_with("Choose from: "));
}

#[tokio::test]
async fn the_standard_catalog_has_no_finding_until_a_token_is_asked_about() {
    let world = world();
    let runtime = Runtime::start(Config::new(world.path("data"))).await.unwrap();
    let call = async |id, input| runtime.call::<Value>(id, input).await;
    call("token.create", json!({"name": "ci", "access": {"allow": ["run.*"]}})).await.unwrap();

    let findings = call("catalog.doctor", json!({"token": "ci"})).await.unwrap()["findings"].take();

    let [hidden] = &findings.as_array().unwrap()[..] else { panic!("{findings:#}") };
    let message = hidden["message"].as_str().unwrap();
    assert_eq!([&hidden["id"], &hidden["target"]], ["hidden", "token ci"]);
    assert!(message.contains("mount.mcp") && !message.contains("run.list"));
    assert_eq!(
        call("catalog.doctor", json!({"token": "cj"})).await.unwrap_err().code,
        Code::NotFound
    );
    runtime.close().await;
}

#[test]
fn the_doctor_finds_each_mistake() {
    use Level::{Error, Warning};
    let sound = |id: &str| idle(id, "Does nothing, and says so.").descriptor();
    let old = Descriptor { deprecated: true, ..sound("t.old") };
    let (other, twin) = (sound("t.other"), sound("t__twin"));
    let found = |inventory: Inventory| {
        Vec::from_iter(diagnose(&inventory).into_iter().map(|it| (it.id, it.level)))
    };
    type Case = (fn(&mut Descriptor), &'static str, Level);
    let cases: [Case; 14] = [
        (|it| it.id = "a b".into(), "bad-id", Error),
        (|it| it.id = "t.twin".into(), "tool-name-clash", Error),
        (|it| it.output_json_schema = json!({"type": 1}), "schema", Error),
        (|it| it.input_json_schema = json!({"type": "array"}), "schema", Error),
        (|it| it.requires = vec!["absent".into(), "given".into()], "missing-service", Error),
        (|it| it.effects.state = StateEffect::Reversible, "illegal-effects", Error),
        (|it| it.effects.external = ExternalEffect::Write, "illegal-effects", Error),
        (|it| it.steps = vec!["t.absent".into(), "t.other".into()], "unknown-step", Error),
        (|it| it.steps = vec!["t.old".into()], "deprecated-step", Warning),
        (|it| it.description = "Does.".into(), "short-description", Warning),
        (|it| it.undoable = true, "undoable-non-write", Warning),
        (|it| it.kind = CapabilityKind::Write, "write-without-state", Warning),
        (|it| it.deprecated = true, "deprecated", Warning),
        (|it| it.replaced_by = Some("t.absent".into()), "dangling-replacement", Warning),
    ];
    for (spoil, id, level) in cases {
        let mut capabilities = [sound("t.subject")];
        spoil(&mut capabilities[0]);
        let (beside, services) = (vec![&old, &other, &twin], vec!["given"]);
        let inventory =
            Inventory { capabilities: &capabilities, beside, services, ..Default::default() };
        assert_eq!(found(inventory), [(id.into(), level)]);
    }

    let step = json!({"id": "s", "capability": "t.other"});
    let definition =
        serde_json::from_value(json!({"id": "m", "description": "", "steps": [step, step]}))
            .unwrap();
    let (macros, engine_flaws) = (vec![&definition], vec!["it panics".into()]);
    let expected = [
        ("empty-catalog", Warning),
        ("engine", Error),
        ("duplicate-step", Error),
        ("macro-without-write", Warning),
    ];
    assert_eq!(
        found(Inventory { beside: vec![&other], macros, engine_flaws, ..Default::default() }),
        expected.map(|(id, level)| (id.into(), level))
    );
}

#[tokio::test]
async fn the_doctor_finds_a_documents_macro_whose_step_has_gone() {
    let lab = lab(vec![idle("t.guest", "Does nothing, and says so.")]).await;
    let steps = json!([{"id": "s", "capability": "t.guest"}]);
    let definition = json!({"id": "visit", "description": "Calls on the guest.", "steps": steps});
    assert!(lab.invoke(Invocation::new("macro.define", definition).on("notes")).await.ok);

    lab.funnel.unregister("t.guest");

    let found: Vec<_> =
        lab.funnel.diagnose().into_iter().map(|it| (it.id, it.target.unwrap())).collect();
    assert_eq!(found, [("unknown-step".into(), "notes/visit".into())]);
}

#[tokio::test]
async fn the_error_report_keeps_the_frequent_through_a_flood_of_names() {
    let lab = Lab::open(Parts { packs: sar_packs::standard(), ..Parts::default() }).await.unwrap();
    lab.create("notes", ("records", &Default::default()), &[], "").await.unwrap();
    let report = async || {
        let outcome = lab.invoke(Invocation::new("errors.report", Nothing {})).await;
        outcome.into_result::<ErrorReport>().unwrap()
    };
    let before = report().await.total;
    let records = json!({"records": [{"x": "secret", "y": 0}, {"x": "secret", "y": 0}]});
    for _ in 0..3 {
        lab.invoke(Invocation::new("records.add", &records).on("notes")).await;
    }
    assert!(!json!(report().await).to_string().contains("secret"));
    for call in 0..120 {
        let keys = (0..10).map(|key| (format!("k{call}-{key}-{}", "k".repeat(500)), json!(0)));
        lab.invoke(Invocation::new("token.list", Value::Object(keys.collect()))).await;
    }

    let ErrorReport { total, by_capability, by_code, by_path, recent } = report().await;

    assert_eq!((total - before, by_path.len(), recent.len()), (123, 10, 50));
    let first = [&by_capability[0], &by_code[0], &by_path[0]].map(|it| (&*it.name, it.count));
    assert_eq!(
        first,
        [("token.list", 120), ("validation_failed", 123), ("records.add records[].x", 3)]
    );
    assert!(recent[0].paths[0].starts_with("k119-") && recent[0].paths[0].len() < 100);
}
