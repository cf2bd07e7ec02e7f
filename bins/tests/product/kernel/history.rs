use sar_testkit::DiskFault;

use super::*;

#[tokio::test]
async fn undo_and_redo_reach_past_a_checkpoint_and_a_restart() {
    let host = Host::new().await;
    ok(host.send(add("a", 1)).await);
    ok(host.send(shift("a", 2)).await);
    host.doc("runtime.checkpoint", json!({})).await;
    ok(host.send(add("b", 5)).await);
    host.doc("history.undo", json!({})).await;

    let host = host.restart().await;
    let mut seen = vec![host.state().await];
    for step in ["undo", "undo", "undo", "redo", "redo", "redo", "redo"] {
        let done = host.doc(&format!("history.{step}"), json!({})).await["done"] == true;
        seen.push(if done { host.state().await } else { "-".into() });
    }

    assert_eq!(seen, ["a3", "a1", "", "-", "a1", "a3", "a3 b5", "-"]);
    assert_eq!(host.restart().await.state().await, "a3 b5");
}

#[tokio::test]
async fn any_mix_of_writes_undos_and_restarts_agrees_with_a_list_of_states() {
    for seed in 0..4 {
        let (mut host, mut random) = (Host::new().await, fastrand::Rng::with_seed(seed));
        let (mut states, mut at) = (vec![String::new()], 0usize);
        for _ in 0..80 {
            let id = random.char('a'..='c').to_string();
            match random.u8(..12) {
                0 => host = host.restart().await,
                1 => drop(host.doc("runtime.checkpoint", json!({})).await),
                2..5 => {
                    at -= usize::from(host.doc("history.undo", json!({})).await["done"] == true)
                }
                5..7 => {
                    at += usize::from(host.doc("history.redo", json!({})).await["done"] == true)
                }
                kind => {
                    let remove = on_doc("records.remove", json!({"ids": [id]}));
                    let write = [add(&id, 0), shift(&id, 1), remove][kind as usize % 3].clone();
                    if host.send(write).await.ok {
                        at += 1;
                        states.splice(at.., [host.state().await]);
                    }
                }
            }
            assert_eq!(
                (host.state().await, host.undo_depth().await),
                (states[at].clone(), at as u64),
                "seed {seed}"
            );
        }
    }
}

#[tokio::test]
async fn a_dry_run_shows_the_diff_and_performs_nothing() {
    let host = Host::new().await;
    ok(host.send(add("a", 1)).await);
    let unnamed = on_doc("records.add", json!({"records": [{"x": 0, "y": 0}]})).keyed("k");

    let undo = host.send(on_doc("history.undo", json!({})).dry()).await;
    let by_input = host.send(on_doc("records.remove", json!({"ids": ["a"], "dryRun": true}))).await;
    let mail = host.send(Invocation::new("host.mail", ()).dry()).await;
    let preview = host.send(unnamed.clone().dry()).await;

    assert_eq!(undo.diff.as_ref().unwrap()["removed"][0]["id"], "a");
    assert_eq!((by_input.dry_run, by_input.diff), (true, undo.diff));
    assert!(mail.ok && mail.dry_run);
    assert_eq!((host.state().await, host.undo_depth().await, host.mails()), ("a1".into(), 1, 0));
    let (real, again) = (host.send(unnamed.clone()).await, host.send(unnamed).await);
    assert_eq!((&real.diff, &again.diff, again.replayed), (&preview.diff, &preview.diff, true));
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_at_the_same_time_lose_nothing() {
    let host = Arc::new(Host::new().await);
    ok(host.send(add("a", 0)).await);
    let mut writers = tokio::task::JoinSet::new();
    for index in 0..200 {
        let host = host.clone();
        writers.spawn(async move {
            ok(host.send(shift("a", 1)).await);
            // An undo must find even a change of its own commit.
            if index % 10 == 0 {
                host.doc("history.undo", json!({})).await;
            }
        });
    }
    writers.join_all().await;
    assert_eq!((host.state().await, host.undo_depth().await), ("a180".into(), 181));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_is_neither_acknowledged_nor_seen_before_it_is_on_disk() {
    for fault in [DiskFault::Full, DiskFault::SyncFails] {
        let host = Host::new().await;
        ok(host.send(add("a", 0)).await);
        host.disk.fail_after(0, fault);

        let refused = host.send(shift("a", 1).keyed("k")).await;
        assert_eq!(code(refused), Code::JournalUnavailable);
        host.disk.heal();
        while !host.send(shift("a", 1).keyed("k")).await.ok {
            tokio::task::yield_now().await;
        }

        assert_eq!(host.state().await, "a1");
        assert_eq!(host.restart().await.state().await, "a1");
    }
}

#[tokio::test]
async fn an_outside_action_that_was_cut_off_is_not_made_again() {
    let host = Host::new().await;
    let wire = Invocation::new("host.wire", ()).keyed("k");
    tokio::select! {
        _ = host.send(wire.clone()) => panic!("it was to wait"),
        () = host.arrival() => {}
    }
    let host = host.restart().await;
    assert_eq!(code(host.send(wire).await), Code::OutcomeUnknown);
}

#[tokio::test]
async fn a_cancelled_call_writes_nothing_and_a_missing_service_is_named() {
    let (host, cancel) = (Host::new().await, tokio_util::sync::CancellationToken::new());
    cancel.cancel();
    let operator = Caller::operator(Entry::Program);
    let aborted = host.runtime.funnel().invoke_until(&operator, add("a", 0), cancel).await;

    assert_eq!((code(aborted), host.state().await), (Code::Aborted, String::new()));
    assert_eq!(code(host.call("host.needy", json!({})).await), Code::ServiceMissing);
}

#[test]
fn mistakes_name_their_cure_and_a_removed_document_leaves_nothing_to_its_namesake() {
    let world = world_with_document();
    world
        .sarctl(&["document", "create", "map", "--pack", "recrods"])
        .exits(2)
        .says("Did you mean `records`?");
    world
        .sarctl(&["document", "create", "doc", "--pack", "records"])
        .exits(1)
        .says("named `doc` already");
    world
        .sarctl(&["call", "runtime.stats", "--document", "dco"])
        .exits(2)
        .says("Did you mean `doc`?");
    world.sarctl(&["call", "runtime.stats"]).exits(2).says("Give --document");
    world.sarctl(&["call", "records.ad", "--document", "doc"]).exits(2).says("`records.add`");
    world.sarctl(&["catalog", "--document", "doc"]).exits(0).says("history.undo");

    world.json(&["document", "remove", "doc"]);
    world.json(&["document", "create", "doc", "--pack", "records"]);
    let stats = world.json(&["call", "runtime.stats", "--document", "doc"]);
    assert_eq!(
        stats["output"],
        json!({"entityCount": 0, "undoDepth": 0, "redoDepth": 0, "seq": 0})
    );
}

#[test]
fn a_geojson_file_as_windows_saves_it_comes_back_as_it_was() {
    let world = crate::world();
    let point = json!({"type": "Point", "coordinates": [116.391_234_567_891_23, 39.9]});
    let feature =
        json!({"type": "Feature", "id": 7, "properties": {"name": "北海"}, "geometry": point});
    let collection = json!({"type": "FeatureCollection", "features": [feature]});
    let text = format!("\u{feff}{collection:#}").replace('\n', "\r\n");
    world.write("parks.geojson", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    world.json(&["document", "create", "city", "--pack", "geo"]);

    world.sarctl(&["document", "import", "city", "parks.geojson"]).exits(0).says("Imported 1 ");
    assert_eq!(world.sarctl(&["document", "export", "city"]).exits(0).json(), collection);
}
