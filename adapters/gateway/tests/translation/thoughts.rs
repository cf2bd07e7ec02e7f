use sar_gateway::translate::Destination;
use serde_json::{Value, json};

use crate::*;

/// The client's next request: the reply as it came, and its call's result.
fn continued(client: Protocol, upstream: Protocol, stream: &str) -> Value {
    let (mut request, reply) = (hello(client), collected(client, upstream, hello(client), stream));
    let (key, more) = match client {
        Responses => {
            let result =
                json!({"type": "function_call_output", "call_id": "call_123456", "output": "Ok."});
            ("input", [reply["output"].as_array().unwrap().clone(), vec![result]].concat())
        }
        Chat => {
            let result = json!({"role": "tool", "tool_call_id": "call_123456", "content": "Ok."});
            ("messages", vec![reply["choices"][0]["message"].clone(), result])
        }
        Messages => {
            let result =
                json!({"type": "tool_result", "tool_use_id": "call_123456", "content": "Ok."});
            (
                "messages",
                vec![
                    json!({"role": "assistant", "content": reply["content"]}),
                    json!({"role": "user", "content": [result]}),
                ],
            )
        }
    };
    request[key].as_array_mut().unwrap().extend(more);
    request
}

#[test]
fn reasoning_content_goes_back_in_the_spelling_that_it_came_in() {
    for (client, spelling) in [Responses, Messages]
        .into_iter()
        .flat_map(|it| [(it, "reasoning_content"), (it, "reasoning")])
    {
        let stream = full_reply(Chat).replace("reasoning_content", spelling);
        let message = sent(client, Chat, &continued(client, Chat, &stream))["messages"][1].take();
        assert_eq!(message[spelling], "Hmm, 思考.");
        assert_eq!(
            message.as_object().unwrap().keys().filter(|key| key.starts_with("reasoning")).count(),
            1
        );

        let whole = json!({"choices": [{"message": {spelling: "Whole.", "content": "Hi."}, "finish_reason": "stop"}]});
        let (_, mut relay) = try_send(client, &hello(client), &to(Chat)).unwrap();
        relay.whole(whole.to_string().as_bytes());
        assert!(String::from_utf8(relay.take_output()).unwrap().contains("Whole."));
    }
}

#[test]
fn a_thinking_model_never_gets_a_call_with_empty_reasoning() {
    let mut request = continued(Responses, Chat, &full_reply(Chat));
    request["input"].as_array_mut().unwrap().extend([
        json!({"type": "function_call", "call_id": "b", "name": "run", "arguments": "{}"}),
        json!({"type": "function_call_output", "call_id": "b", "output": "Ok."}),
    ]);
    assert_eq!(
        at(&sent(Responses, Chat, &request)["messages"], "/reasoning_content"),
        json!(["Hmm, 思考.", " "])
    );
}

#[test]
fn signed_reasoning_returns_unchanged_to_its_issuer_and_to_nobody_else() {
    let issued = [
        (
            Messages,
            "/messages/1/content/0",
            json!({"type": "thinking", "thinking": "Hmm, 思考.", "signature": "signed"}),
        ),
        (
            Responses,
            "/input/1",
            json!({"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hmm, 思考."}], "encrypted_content": "signed"}),
        ),
    ];
    for ((issuer, place, original), client) in
        issued.iter().flat_map(|it| ALL.map(|client| (it, client)))
    {
        if client == *issuer {
            continue;
        }
        let request = continued(client, *issuer, &full_reply(*issuer));
        assert_eq!(sent(client, *issuer, &request).pointer(place), Some(original));
        for other in ALL {
            let body = try_send(client, &request, &Destination { gateway: "other", ..to(other) })
                .unwrap()
                .0
                .to_string();
            assert!(
                !body.contains("Hmm") && !body.contains("signed") && !body.contains("U0FS"),
                "{body}"
            );
        }
    }
}

#[test]
fn no_signature_is_invented_and_a_fallback_gets_none_of_anothers() {
    let thought =
        |signature| json!({"type": "thinking", "thinking": "Hmm.", "signature": signature});
    let content = json!([thought(""), thought("native"), {"type": "text", "text": "Hi."}]);
    let request = json!({"messages": [{"role": "user", "content": "Go."}, {"role": "assistant", "content": content}, {"role": "user", "content": "On."}]});

    let substitute = Destination { is_substitute: true, ..to(Messages) };
    for body in
        [try_send(Messages, &request, &substitute).unwrap().0, sent(Messages, Responses, &request)]
    {
        assert!(!body.to_string().contains("Hmm") && body.to_string().contains("Hi."), "{body}");
    }
}

#[test]
fn a_routers_details_and_geminis_signatures_go_back_too() {
    let detail = |text| json!({"reasoning": text, "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text}]});
    let mut call = fragment(0, "call_123456", "run", "{}");
    call["tool_calls"][0]["extra_content"] = json!({"google": {"thought_signature": "signed"}});
    let stream = chat(&[detail("Hm"), detail("m."), call.clone()], "tool_calls");

    let message = sent(Messages, Chat, &continued(Messages, Chat, &stream))["messages"][1].take();
    assert_eq!(message["reasoning_details"], detail("Hmm.")["reasoning_details"]);
    assert_eq!(message["tool_calls"][0]["extra_content"], call["tool_calls"][0]["extra_content"]);
}

#[test]
fn a_fallback_of_the_same_protocol_is_passed_all_that_involves_no_signature() {
    let spare = |protocol| Destination {
        is_substitute: true,
        max_output_tokens: Some(64),
        keeps_effort: false,
        ..to(protocol)
    };
    let request = json!({"messages": [], "frequency_penalty": 0.5, "max_tokens": 100, "reasoning_effort": "low"});
    assert_eq!(
        try_send(Chat, &request, &spare(Chat)).unwrap().0,
        json!({"messages": [], "frequency_penalty": 0.5, "max_tokens": 64, "model": "m"})
    );

    for (client, key, value) in [
        (
            Chat,
            "messages",
            json!([{"role": "assistant", "reasoning_details": [{"data": "signed"}]}]),
        ),
        (
            Responses,
            "input",
            json!([{"type": "reasoning", "summary": [], "encrypted_content": "signed"}]),
        ),
        (Responses, "include", json!(["reasoning.encrypted_content"])),
        (Messages, "thinking", json!({"type": "adaptive"})),
    ] {
        let mut request = hello(client);
        assert!(try_send(client, &request, &spare(client)).unwrap().1.is_passthrough());
        request[key] = value;
        let (body, relay) = try_send(client, &request, &spare(client)).unwrap();
        assert!(!relay.is_passthrough() && !body.to_string().contains("signed"), "{body}");
    }
}
