use sar_gateway::translate::Destination;
use sar_protocols::api::{ReasoningOption, ReasoningPath};
use serde_json::{Value, json};

use crate::*;

const IMAGE: &str = "data:image/png;base64,iVBORw0KGgo=";

fn call(id: &str) -> Value {
    json!({"type": "function_call", "call_id": id, "name": "run", "arguments": "{}"})
}

fn output(id: &str, output: impl Into<Value>) -> Value {
    json!({"type": "function_call_output", "call_id": id, "output": output.into()})
}

#[test]
fn a_freeform_tool_is_a_function_of_one_string_both_ways() {
    let patch = "*** Begin Patch\n\"quoted\"";
    let request = json!({
        "tools": [{"type": "custom", "name": "apply_patch", "format": {"syntax": "lark", "definition": "start: patch"}}],
        "input": [
            {"role": "user", "content": "Edit."},
            {"type": "custom_tool_call", "call_id": "c1", "name": "apply_patch", "input": patch},
            {"type": "custom_tool_call_output", "call_id": "c1", "output": "Done."},
        ],
    });
    let arguments = json!({"input": patch}).to_string();

    let upstream = sent(Responses, Chat, &request);
    let parameters = &upstream["tools"][0]["function"]["parameters"];
    assert!(
        parameters["required"] == json!(["input"])
            && parameters.to_string().contains("start: patch")
    );
    assert_eq!(upstream["messages"][1]["tool_calls"][0]["function"]["arguments"], arguments);
    let reply = chat(&[fragment(0, "c2", "apply_patch", &arguments)], "tool_calls");
    let item = &collected(Responses, Chat, request, &reply)["output"][0];
    assert_eq!((&item["type"], &item["input"]), (&json!("custom_tool_call"), &json!(patch)));
}

#[test]
fn namespaced_long_and_clashing_names_are_made_legal_and_restored() {
    let long = |end: &str| format!("{}.{end}", "a_very_long_name".repeat(5));
    let function = |name: &str| json!({"type": "function", "name": name});
    let request = json!({
        "tools": [
            {"type": "namespace", "name": "mcp__sar", "tools": [function("echo"), function(&long("one"))]},
            function("mcp__sar__echo"), function(&long("one")), function(&long("two")),
        ],
        "input": [
            {"type": "additional_tools", "role": "developer", "tools": [function("late")]},
            {"role": "user", "content": "Go."},
            {"type": "function_call", "call_id": "c1", "namespace": "mcp__sar", "name": "echo", "arguments": "{}"},
            output("c1", "Echo."),
        ],
    });

    let upstream = sent(Responses, Chat, &request);
    let names: Vec<String> =
        serde_json::from_value(at(&upstream["tools"], "/function/name")).unwrap();
    assert_eq!(std::collections::HashSet::<&String>::from_iter(&names).len(), 6);
    assert!(names.iter().all(|name| name.len() <= 64 && !name.contains('.')), "{names:?}");
    assert_eq!(upstream["messages"][1]["tool_calls"][0]["function"]["name"], "mcp__sar__echo");
    assert_eq!(upstream, sent(Responses, Chat, &request));

    let calls: Vec<_> =
        (0..).zip(&names).map(|(index, name)| fragment(index, "", &**name, "{}")).collect();
    let items = collected(Responses, Chat, request, &chat(&calls, "tool_calls"))["output"].take();
    assert_eq!(
        at(&items, "/name"),
        json!(["echo", long("one"), "mcp__sar__echo", long("one"), long("two"), "late"])
    );
    assert_eq!(at(&items, "/namespace"), json!(["mcp__sar", "mcp__sar"]));
}

#[test]
fn tools_that_a_search_has_found_can_be_called() {
    let request = json!({
        "tools": [{"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}],
        "input": [
            {"role": "user", "content": "Go."},
            {"type": "tool_search_call", "execution": "client", "call_id": "c1", "arguments": {"query": "e"}},
            {"type": "tool_search_output", "call_id": "c1", "tools": [{"type": "function", "name": "echo"}]},
        ],
    });
    assert_eq!(
        at(&sent(Responses, Messages, &request)["tools"], "/name"),
        json!(["tool_search", "echo"])
    );
    let reply = chat(&[fragment(0, "c2", "tool_search", r#"{"query":"f"}"#)], "tool_calls");
    let item = &collected(Responses, Chat, request, &reply)["output"][0];
    assert_eq!(
        (&item["type"], &item["arguments"]),
        (&json!("tool_search_call"), &json!({"query": "f"}))
    );
}

#[test]
fn repeated_and_illegal_call_ids_become_unique_and_stay_paired() {
    let (odd, long) = ("functions.run:0", "x".repeat(90));
    let input = json!([
        {"role": "user", "content": "Go."},
        call(odd), call("call_same_0"), output("call_same_0", "b"), output(odd, "a"),
        call(odd), call("call_same_0"), call(&long), output(odd, "c"), output("call_same_0", "d"), output(&long, "e"),
    ]);
    let request = json!({"input": input});

    let upstream = sent(Responses, Messages, &request)["messages"].take();
    let ids = |turn: usize, key| at(&upstream[turn]["content"], key).as_array().unwrap().clone();
    let (first, second) = (ids(1, "/id"), ids(3, "/id"));
    assert_eq!(
        (ids(2, "/tool_use_id"), ids(4, "/tool_use_id")),
        (vec![first[1].clone(), first[0].clone()], second.clone())
    );
    let reply = chat(
        &[fragment(0, odd, "run", "{}"), fragment(1, "call_same_0", "run", "{}")],
        "tool_calls",
    );
    let fresh = at(&collected(Responses, Chat, request, &reply)["output"], "/call_id");
    let all: std::collections::HashSet<_> = [&first, &second, fresh.as_array().unwrap()]
        .into_iter()
        .flatten()
        .map(|id| id.as_str().unwrap())
        .collect();
    assert!(
        all.len() == 7 && all.iter().all(|id| id.len() <= 40 && !id.contains(['.', ':'])),
        "{all:?}"
    );
}

#[test]
fn an_image_in_a_tools_result_stays_an_image() {
    let picture = json!([{"type": "input_text", "text": "See."}, {"type": "input_image", "image_url": IMAGE}]);
    let request = json!({"input": [{"role": "user", "content": "Look."}, call("a"), call("b"), output("a", picture), output("b", "Text.")]});

    let chat = sent(Responses, Chat, &request);
    assert_eq!(
        at(&chat["messages"], "/role"),
        json!(["user", "assistant", "tool", "tool", "user"])
    );
    assert_eq!(chat["messages"][4]["content"][1]["image_url"]["url"], IMAGE);
    assert_eq!(chat.to_string().matches("iVBOR").count(), 1);
    let messages = sent(Responses, Messages, &request);
    let source = json!({"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="});
    assert_eq!(messages["messages"][2]["content"][0]["content"][1]["source"], source);
    assert_eq!(sent(Messages, Responses, &messages)["input"][3]["output"][1]["image_url"], IMAGE);
}

#[test]
fn an_instruction_in_mid_conversation_is_kept_in_its_place() {
    let developer = |text| json!({"role": "developer", "content": text});
    let input = json!([developer("One."), developer("Two."), {"role": "user", "content": "Go."}, call("a"), developer("Three."), output("a", "Ok.")]);
    let request = json!({"instructions": "Zero.", "input": input});

    let chat = sent(Responses, Chat, &request)["messages"].take();
    assert_eq!(at(&chat, "/role"), json!(["system", "user", "assistant", "tool", "user"]));
    assert!(
        chat[0]["content"] == "Zero.\n\nOne.\n\nTwo."
            && chat[4]["content"].as_str().unwrap().contains("Three.")
    );
    let last = &sent(Responses, Messages, &request)["messages"][2]["content"];
    assert!(
        last[0]["type"] == "tool_result" && last[1]["text"].as_str().unwrap().contains("Three.")
    );
    let claude = json!({"messages": [{"role": "user", "content": "Go."}, {"role": "system", "content": "Four."}]});
    assert_eq!(
        at(&sent(Messages, Responses, &claude)["input"], "/role"),
        json!(["user", "developer"])
    );
}

#[test]
fn the_prefix_stays_the_same_and_is_marked_for_anthropics_cache() {
    let request = |turns: usize| {
        let system = [format!("x-anthropic-billing-header: cch={turns}"), "Be brief.".into()];
        let rounds = (0..turns).flat_map(|_| {
            [
                json!({"role": "assistant", "content": [{"type": "tool_use", "id": "run:0", "name": "run", "input": {"b": 1, "a": 2}}]}),
                json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "run:0", "content": "Ok."}]}),
            ]
        });
        let messages: Vec<_> =
            [json!({"role": "user", "content": "Go."})].into_iter().chain(rounds).collect();
        json!({"system": system.map(|text| json!({"type": "text", "text": text})), "messages": messages})
    };
    for (upstream, key) in [(Chat, "messages"), (Responses, "input")] {
        let [short, long] = [2, 3].map(|turns| sent(Messages, upstream, &request(turns)));
        assert!(long[key].to_string().starts_with(short[key].to_string().trim_end_matches(']')));
        assert!(!long.to_string().contains("billing") && long.to_string().contains("Be brief."));
    }

    let marked = sent(Chat, Messages, &sent(Messages, Chat, &request(3)));
    let is_marked: Vec<_> = marked["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it.to_string().contains("cache_control"))
        .collect();
    assert_eq!(is_marked, [false, false, false, false, true, false, true]);
    assert_eq!(marked["system"][0]["cache_control"]["type"], "ephemeral");
}

#[test]
fn what_cannot_be_translated_is_refused_by_name() {
    let user = |part| json!([{"role": "user", "content": [part]}]);
    for (client, upstream, key, value, named) in [
        (Responses, Chat, "tools", json!([{"type": "web_search"}]), "web_search"),
        (Responses, Chat, "previous_response_id", json!("resp_1"), "previous_response_id"),
        (
            Responses,
            Messages,
            "input",
            json!([{"type": "item_reference", "id": "x"}]),
            "item_reference",
        ),
        (
            Messages,
            Chat,
            "tools",
            json!([{"type": "web_search_20250305", "name": "s"}]),
            "web_search_20250305",
        ),
        (Messages, Responses, "stop_sequences", json!(["END"]), "END"),
        (Messages, Chat, "top_k", json!(5), "top_k"),
        (Chat, Messages, "n", json!(2), "`n`"),
        (Chat, Messages, "seed", json!(0), "`seed`"),
        (Chat, Messages, "messages", json!([{"role": "user", "name": "bo"}]), "`name`"),
        (
            Chat,
            Messages,
            "messages",
            json!([{"role": "assistant", "function_call": {"name": "f"}}]),
            "`function_call`",
        ),
        (
            Messages,
            Chat,
            "context_management",
            json!({"edits": [{"type": "compact_20260112"}]}),
            "compact_20260112",
        ),
        (Chat, Messages, "messages", user(json!({"type": "input_audio"})), "input_audio"),
        (Chat, Responses, "messages", json!(7), "must be a list"),
    ] {
        let mut request = hello(client);
        request[key] = value;
        let trouble = try_send(client, &request, &to(upstream)).err().expect(named);
        assert!(trouble.status == 400 && trouble.message.contains(named), "{trouble}");
    }
}

#[test]
fn the_same_protocol_passes_through_byte_for_byte() {
    let request = r#"{ "model": "m", "stream": true, "tools": [{"type": "web_search"}], "unheard_of": 1.50 }"#;
    let stream = ": hello\r\n\r\nevent: x\ndata:{\"type\":\"novel\",\"delta\":7}\n\n".to_owned()
        + &full_reply(Responses);

    let (body, mut relay) =
        Incoming::parse(Responses, request.into()).unwrap().send_to(&to(Responses)).unwrap();
    relay.push(stream.as_bytes());
    assert_eq!((&body[..], relay.take_output()), (request.as_bytes(), stream.into_bytes()));
    assert_eq!(relay.usage().unwrap().input_tokens, 100);
}

#[test]
fn a_reasoning_option_goes_on_its_path_and_a_habitual_effort_goes_nowhere() {
    let mut request = hello(Messages);
    request["output_config"] = json!({"effort": "high"});
    assert_eq!(sent(Messages, Chat, &request)["reasoning_effort"], "high");
    let habitual = Destination { keeps_effort: false, max_output_tokens: Some(64), ..to(Chat) };
    let upstream = try_send(Messages, &request, &habitual).unwrap().0;
    assert_eq!((upstream.get("reasoning_effort"), &upstream["max_tokens"]), (None, &json!(64)));

    use ReasoningPath::*;
    for (path, client) in [Flat, Nested, Template, Thinking]
        .into_iter()
        .flat_map(|path| [(path, Chat), (path, Messages)])
    {
        let option = ReasoningOption { path, value: "deep".into() };
        let upstream =
            try_send(client, &hello(client), &Destination { reasoning: Some(&option), ..to(Chat) })
                .unwrap()
                .0;
        assert_eq!(upstream.pointer(&format!("/{path}").replace('.', "/")), Some(&json!("deep")));
    }
}

#[test]
fn each_claude_is_asked_to_think_in_the_way_that_it_takes() {
    let request = json!({"input": "Go.", "reasoning": {"effort": "medium"}});
    let thinking = |model| {
        try_send(Responses, &request, &Destination { model, ..to(Messages) }).unwrap().0["thinking"]
            ["type"]
            .take()
    };
    let models = [
        "claude-opus-4-6",
        "claude-sonnet-5",
        "claude-sonnet-4-5-20250929",
        "claude-opus-4-20250514",
        "deepseek-v4",
    ];
    assert_eq!(models.map(thinking), ["adaptive", "adaptive", "enabled", "enabled", "enabled"]);
}

#[test]
fn an_effort_that_cannot_be_honoured_is_refused_with_what_is_in_its_way() {
    for (key, refused, taken) in [
        ("temperature", json!(0.2), json!(1)),
        ("top_p", json!(0.5), json!(0.95)),
        ("max_tokens", json!(1367), json!(1368)),
    ] {
        let send = |value| {
            let request = json!({"messages": [], "reasoning_effort": "high", key: value});
            try_send(Chat, &request, &to(Messages)).map(|(body, _)| body)
        };
        assert!(send(refused).unwrap_err().message.contains(key));
        assert_eq!(send(taken).unwrap()["thinking"]["type"], "enabled");
    }
}

#[test]
fn what_harnesses_send_out_of_habit_is_not_refused() {
    let mut request = hello(Messages);
    request["thinking"] = json!({"type": "disabled"});
    request["context_management"] = json!({"edits": [{"type": "clear_thinking_20251015"}]});
    assert_eq!(sent(Messages, Chat, &request), sent(Messages, Chat, &hello(Messages)));
    let result = json!({"role": "tool", "name": "run", "tool_call_id": "a", "content": "Ok."});
    sent(Chat, Messages, &json!({"messages": [result]}));
}
