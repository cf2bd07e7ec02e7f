use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed},
};
use serde_json::Value;

use crate::*;

/// Without what differs from one reply to the next: the random id, and the time.
fn outcome(client: Protocol, upstream: Protocol, chunks: Vec<&[u8]>) -> (String, bool) {
    let (_, mut relay) = try_send(client, &hello(client), &to(upstream)).unwrap();
    let mut output = Vec::new();
    for chunk in chunks {
        relay.push(chunk);
        output.extend(relay.take_output());
    }
    relay.close();
    output.extend(relay.take_output());
    let mut events = Value::from(events(&output));
    scrub(&mut events);
    (format!("{events} {:?}", relay.usage()), relay.ending().unwrap().is_ok())
}

fn scrub(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(scrub),
        Value::Object(fields) => {
            fields.retain(|key, _| !["id", "item_id", "created", "created_at"].contains(&&**key));
            fields.values_mut().for_each(scrub);
        }
        _ => {}
    }
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn neither_chunk_boundaries_nor_line_ends_change_a_reply(
        client in select(&ALL[..]),
        upstream in select(&ALL[..]),
        line_end in select(&["\n", "\r\n", "\r"][..]),
        field in select(&["data: ", "data:", ": comment\ndata: "][..]),
        cuts in prop::collection::vec(any::<Index>(), 0..400),
    ) {
        let clean = full_reply(upstream);
        let stream = clean.replace("data: ", field).replace('\n', line_end).into_bytes();
        let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(stream.len())).chain([0, stream.len()]).collect();
        cuts.sort();

        let split = outcome(client, upstream, cuts.windows(2).map(|ends| &stream[ends[0]..ends[1]]).collect());
        prop_assert!(split.1 && split.0.contains("🦀"));
        prop_assert_eq!(split, outcome(client, upstream, vec![clean.as_bytes()]));
    }

    #[test]
    fn a_stream_that_is_cut_before_its_stop_never_ends_normally(
        client in select(&ALL[..]),
        upstream in select(&ALL[..]),
        cut in any::<Index>(),
    ) {
        let stream = full_reply(upstream);
        let stop = ["finish_reason", "message_stop", "response.completed"].iter().find_map(|word| stream.find(word));
        prop_assert!(!outcome(client, upstream, vec![&stream.as_bytes()[..cut.index(stop.unwrap())]]).1);
    }
}
