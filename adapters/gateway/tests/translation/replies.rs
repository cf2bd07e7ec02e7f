use sar_gateway::translate::{Cause, Trouble};
use serde_json::{Value, json};

use crate::*;

fn kinds(events: &[Value]) -> Vec<&str> {
    events
        .iter()
        .map(|event| event["type"].as_str().unwrap().trim_start_matches("response."))
        .collect()
}

#[test]
fn interleaved_calls_each_get_one_block_and_keep_their_first_identity() {
    let stream = chat(
        &[
            fragment(0, "call_first_1", "read", r#"{"pa"#),
            fragment(1, "call_second_2", "write", r#"{"te"#),
            fragment(0, "", "", r#"th":"a"}"#),
            fragment(1, Value::Null, Value::Null, r#"xt":"b"}"#),
            fragment(1, "call_third_3", "list", ""),
        ],
        "stop",
    );
    let (events, _) = relayed(Messages, Chat, &hello(Messages), &stream);

    let block = ["content_block_start", "content_block_delta", "content_block_stop"];
    assert_eq!(
        kinds(&events),
        [&["message_start"][..], &block, &block, &block, &["message_delta", "message_stop"]]
            .concat()
    );
    let events = Value::from(events);
    assert_eq!(at(&events, "/index"), json!([0, 0, 0, 1, 1, 1, 2, 2, 2]));
    assert_eq!(
        at(&events, "/content_block/id"),
        json!(["call_first_1", "call_second_2", "call_third_3"])
    );
    assert_eq!(at(&events, "/content_block/name"), json!(["read", "write", "list"]));
    assert_eq!(
        at(&events, "/delta/partial_json"),
        json!([r#"{"path":"a"}"#, r#"{"text":"b"}"#, "{}"])
    );
    assert_eq!(at(&events, "/delta/stop_reason"), json!(["tool_use"]));
}

#[test]
fn cached_tokens_are_counted_in_each_protocols_own_way() {
    let usage = |client, upstream| {
        collected(client, upstream, hello(client), &full_reply(upstream))["usage"].take()
    };
    for upstream in [Chat, Responses] {
        let usage = usage(Messages, upstream);
        assert_eq!(
            [&usage["input_tokens"], &usage["cache_read_input_tokens"], &usage["output_tokens"]],
            [60, 40, 10]
        );
    }
    let (chat, responses) = (usage(Chat, Messages), usage(Responses, Messages));
    assert_eq!(
        [
            &chat["prompt_tokens"],
            &chat["prompt_tokens_details"]["cached_tokens"],
            &chat["total_tokens"]
        ],
        [100, 40, 110]
    );
    assert_eq!(
        [&responses["input_tokens"], &responses["input_tokens_details"]["cache_write_tokens"]],
        [100, 10]
    );
}

#[test]
fn usage_is_requested_and_awaited_and_never_made_up() {
    assert_eq!(sent(Responses, Chat, &hello(Responses))["stream_options"]["include_usage"], true);
    let (events, _) = relayed(Responses, Chat, &hello(Responses), &full_reply(Chat));
    assert_eq!(events.last().unwrap()["response"]["usage"]["input_tokens"], 100);

    let uncounted =
        sse([json!({"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}]})]);
    let (events, relay) = relayed(Responses, Chat, &hello(Responses), &uncounted);
    assert_eq!((&events.last().unwrap()["response"]["usage"], relay.usage()), (&Value::Null, None));

    // A client that did not ask is not shown the chunk without choices, though it is counted.
    let unasked = json!({"stream": true, "messages": []});
    assert_eq!(sent(Chat, Chat, &unasked)["stream_options"]["include_usage"], true);
    let (events, relay) = relayed(Chat, Chat, &unasked, &full_reply(Chat));
    assert!(events.iter().all(|event| event.get("usage").is_none()) && relay.usage().is_some());
}

#[test]
fn a_call_that_the_limit_has_cut_is_reported_as_truncation() {
    let cut = r#"{"path": "a", "text": "unfinis"#;
    let block = json!({"type": "tool_use", "id": "toolu_123456", "name": "write", "input": {}});
    let streams = [
        (Chat, chat(&[fragment(0, "call_123456", "write", cut)], "length")),
        (Chat, chat(&[fragment(0, "call_123456", "write", cut)], "tool_calls")),
        (Chat, chat(&[fragment(0, "call_123456", "write", "")], "length")),
        (Messages, messages(&[(block, vec![json!({"partial_json": cut})])], "max_tokens")),
    ];
    for ((upstream, stream), client) in
        streams.iter().flat_map(|stream| ALL.map(|client| (stream, client)))
    {
        let told = match client {
            _ if client == *upstream => continue,
            Responses => r#""reason":"max_output_tokens""#,
            Chat => r#""finish_reason":"length""#,
            Messages => r#""stop_reason":"max_tokens""#,
        };
        let events = Value::from(relayed(client, *upstream, &hello(client), stream).0).to_string();
        assert!(events.contains(told) && !events.contains("_123456"), "{events}");
    }
}

#[test]
fn a_failure_after_200_ends_in_the_clients_own_error() {
    for (client, upstream) in
        ALL.into_iter().flat_map(|client| ALL.map(|upstream| (client, upstream)))
    {
        let whole = full_reply(upstream);
        let begun = whole.split_inclusive("\n\n").take(2).collect::<String>();
        let error = json!({"type": "error", "error": {"type": "overloaded_error", "message": "The GPU is on fire."}});
        let endings = [
            (sse([error]), "The GPU is on fire."),
            (r#"data: {"cut"#.into(), "ended before its reply did"),
        ];
        for (ending, cause) in endings {
            let (events, relay) =
                relayed(client, upstream, &hello(client), &(begun.clone() + &ending));
            let last = events.last().unwrap();
            let error = last.get("error").unwrap_or(&last["response"]["error"]);
            assert!(
                error["message"].as_str().unwrap().contains(cause),
                "{client} {upstream}: {last}"
            );
            assert!(relay.ending().unwrap().is_err() && relay.usage().is_none());
        }
    }
}

#[test]
fn a_responses_stream_announces_and_closes_each_item_and_ends_once() {
    let (events, _) = relayed(Responses, Messages, &hello(Responses), &full_reply(Messages));

    let expected = "created in_progress \
        output_item.added reasoning_summary_part.added reasoning_summary_text.delta reasoning_summary_text.done \
        reasoning_summary_part.done output_item.done \
        output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done \
        output_item.added function_call_arguments.delta function_call_arguments.done output_item.done completed";
    assert_eq!(kinds(&events), Vec::from_iter(expected.split(' ')));
    let output = &events.last().unwrap()["response"]["output"];
    for (number, event) in events.iter().enumerate() {
        assert_eq!(event["sequence_number"], number);
        if let Some(index) = event["output_index"].as_u64() {
            assert_eq!(
                event.get("item_id").unwrap_or(&event["item"]["id"]),
                &output[index as usize]["id"]
            );
        }
    }
}

#[test]
fn an_overflow_is_a_400_in_the_words_that_each_client_knows() {
    for (status, said) in [
        (400, json!({"error": {"code": "context_length_exceeded", "message": "Too much."}})),
        (
            400,
            json!({"type": "error", "error": {"message": "prompt is too long: 9 tokens > 8 maximum"}}),
        ),
        (400, json!({"message": "input length and `max_tokens` exceed context limit: 9 + 2 > 10"})),
        (500, json!({"message": "This model's maximum context length is 4096 tokens."})),
        (500, json!({"error": "the request exceeds the available context size"})),
    ] {
        let trouble = Trouble::of_refusal(status, said.to_string().as_bytes());
        assert_eq!(
            (trouble.status, &trouble.body(Chat)["error"]["code"]),
            (400, &json!("context_length_exceeded"))
        );
        assert!(
            trouble.body(Messages)["error"]["message"]
                .as_str()
                .unwrap()
                .starts_with("prompt is too long")
        );
    }
}

#[test]
fn limits_quotas_keys_and_outages_are_told_apart() {
    let cause = |status, said: &str| Trouble::of_refusal(status, said.as_bytes()).cause;
    assert_eq!(
        cause(429, "Rate limit reached: too many tokens for the context window of a minute"),
        Cause::RateLimit
    );
    assert_eq!(
        cause(429, r#"{"error": {"code": "insufficient_quota", "message": "Pay."}}"#),
        Cause::Quota
    );
    assert_eq!(
        cause(400, r#"{"error": {"message": "Your credit balance is too low."}}"#),
        Cause::Quota
    );
    assert_eq!(
        [cause(401, ""), cause(503, "<html>"), cause(302, ""), cause(404, "")],
        [Cause::Key, Cause::Outage, Cause::Outage, Cause::Request]
    );
}

#[test]
fn an_event_without_an_end_is_given_up_at_the_limit() {
    let (_, mut relay) = try_send(Messages, &hello(Messages), &to(Chat)).unwrap();
    let megabytes = (1..).take(100).find(|_| {
        relay.push(&[b'x'; 1 << 20]);
        relay.ending().is_some()
    });
    assert_eq!(megabytes, Some(65));
}

#[test]
fn done_without_a_finish_reason_ends_only_a_reply_that_looks_whole() {
    let delta = |delta| json!({"choices": [{"delta": delta}]});
    let text = delta(json!({"content": "Half"}));
    let call = |arguments| delta(fragment(0, "call_123456", "rm", arguments));
    let flat = json!({"object": "error", "message": "The engine is dead.", "code": 500});
    for (chunks, error) in [
        (vec![text.clone()], None),
        (vec![call("{}")], None),
        (vec![], Some("ended before")),
        (vec![delta(json!({"reasoning": "Hmm"}))], Some("ended before")),
        (vec![text.clone(), call("")], Some("ended before")),
        (vec![call(r#"{"pa"#)], Some("ended before")),
        (vec![text, flat], Some("The engine is dead.")),
    ] {
        let stream = sse(chunks) + "data: [DONE]\n\n";
        let last = relayed(Messages, Chat, &hello(Messages), &stream).0.pop().unwrap();
        assert_eq!(last["type"], error.map_or("message_stop", |_| "error"), "{stream}");
        assert!(last.to_string().contains(error.unwrap_or_default()), "{last}");
    }
}

#[test]
fn the_arguments_of_calls_count_towards_an_estimate() {
    let arguments = json!({"text": "x".repeat(1000)}).to_string();
    let block = json!({"type": "tool_use", "id": "toolu_123456", "name": "write", "input": {}});
    let streams = [
        (Chat, chat(&[fragment(0, "call_123456", "write", &arguments)], "tool_calls")),
        (Messages, messages(&[(block, vec![json!({"partial_json": arguments})])], "tool_use")),
        (
            Responses,
            sse([json!({"type": "response.function_call_arguments.delta", "delta": arguments})]),
        ),
    ];
    for ((upstream, stream), client) in streams.iter().flat_map(|it| ALL.map(|client| (it, client)))
    {
        let (_, relay) = relayed(client, *upstream, &hello(client), stream);
        assert_eq!(relay.reply_bytes(), arguments.len(), "{client} {upstream}");
    }
}

#[test]
fn a_403_blames_the_key_only_by_a_code_or_a_whole_word() {
    let cause = |said: &str| Trouble::of_refusal(403, said.as_bytes()).cause;
    let keys = [
        "Invalid API key.",
        "Unauthorized",
        r#"{"error": {"type": "permission_error", "message": "No."}}"#,
    ];
    assert_eq!(keys.map(cause), [Cause::Key; 3]);
    assert_eq!(
        ["Flagged by the keyword policy", "This author is blocked"].map(cause),
        [Cause::Request; 2]
    );
}
