//! The scripted model judges what the proxy sends, so each of its rules is shown to bite.

use sar_testkit::model::{Reply, ScriptedModel};
use serde_json::{Value, json};

/// A JSON pointer into a valid request, what is put there (null removes), and the complaint.
type Case = (&'static str, Value, &'static str);

struct Provider {
    model: ScriptedModel,
    path: &'static str,
    runtime: tokio::runtime::Runtime,
    client: reqwest::Client,
}

impl Provider {
    fn at(path: &'static str) -> Self {
        Self {
            model: ScriptedModel::start(|_| Reply::Call("look".into(), json!({"at": "it"}))),
            path,
            runtime: tokio::runtime::Runtime::new().unwrap(),
            client: reqwest::Client::builder().no_proxy().build().unwrap(),
        }
    }

    fn post(&self, body: &Value, header: &str) -> (u16, Value) {
        let request = self.client.post(format!("{}/{}", self.model.url, self.path));
        self.runtime.block_on(async {
            let reply =
                request.header(header, "2023-06-01").body(body.to_string()).send().await.unwrap();
            (reply.status().as_u16(), serde_json::from_str(&reply.text().await.unwrap()).unwrap())
        })
    }

    fn accepts(&self, body: &Value) -> Value {
        let (status, reply) = self.post(body, "anthropic-version");
        assert_eq!(status, 200, "{reply}");
        reply
    }

    fn refuses_each(&self, valid: &Value, cases: &[Case]) {
        self.accepts(valid);
        for (pointer, value, complaint) in cases {
            let (status, reply) = self.post(&changed(valid, pointer, value), "anthropic-version");
            assert_eq!(
                (status, &reply["error"]["type"]),
                (400, &json!("invalid_request_error")),
                "{pointer}"
            );
            let violation = self.model.violations().pop().unwrap();
            assert!(violation.contains(complaint), "{pointer}: {violation}");
        }
    }
}

fn changed(valid: &Value, pointer: &str, value: &Value) -> Value {
    let (mut body, (parent, key)) = (valid.clone(), pointer.rsplit_once('/').unwrap());
    match (body.pointer_mut(parent).unwrap(), value.clone()) {
        (Value::Array(items), Value::Null) => drop(items.remove(key.parse().unwrap())),
        (Value::Array(items), value) => items.insert(key.parse().unwrap(), value),
        (Value::Object(fields), Value::Null) => drop(fields.remove(key)),
        (object, value) => object[key] = value,
    }
    body
}

#[test]
fn messages_refuses_what_anthropic_refuses() {
    let provider = Provider::at("messages");
    let user = json!({"role": "user", "content": "Look."});
    let first = json!({"model": "scripted", "max_tokens": 9, "messages": [user]});
    assert_eq!(provider.post(&first, "other").0, 400);
    let content = &provider.accepts(&first)["content"];
    let tool = json!({"name": "look", "input_schema": {"type": "object"}});
    let marked =
        json!({"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}});
    let valid = json!({
        "model": "scripted", "max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1024},
        "system": vec![&marked; 4], "tools": [tool], "messages": [
            user,
            {"role": "assistant", "content": content},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": content[1]["id"]}]},
            {"role": "system", "content": "Go on."},
        ],
    });
    let said = json!({"role": "assistant", "content": "So"});
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "data:"}});
    #[rustfmt::skip]
    let cases = [
        ("/store", json!(false), "store: Extra inputs"),
        ("/context_management", json!({}), "anthropic-beta"),
        ("/max_tokens", Value::Null, "max_tokens: Field required"),
        ("/max_tokens", json!(1024), "greater than"),
        ("/thinking/budget_tokens", json!(1023), "at least 1024"),
        ("/temperature", json!(0.5), "temperature: may not"),
        ("/top_k", json!(5), "top_k: must be unset"),
        ("/tool_choice", json!({"type": "any"}), "may not force"),
        ("/tool_choice", json!({"type": "tool", "name": "leap"}), "not among the tools"),
        ("/tools/1", tool, "names must be unique"),
        ("/tools/0/name", json!("a.b"), "name: must be a match"),
        ("/tools/0/input_schema/type", Value::Null, "of type \"object\""),
        ("/tools/0/input_schema/anyOf", json!([]), "at the top level"),
        ("/system/4", marked.clone(), "maximum of 4"),
        ("/system/1/cache_control/ttl", json!("1h"), "must not come after"),
        ("/system/0/text", json!(" \n"), "non-whitespace"),
        ("/model", json!("plain"), "Unexpected role"),
        ("/messages/0", Value::Null, "first message"),
        ("/messages/4", said, "prefill"),
        ("/messages/0/content", json!([]), "non-empty"),
        ("/messages/0/content", json!([image]), "must be base64"),
        ("/messages/0/content", json!([{"type": "input_text"}]), "is not one of"),
        ("/messages/1/content/0", Value::Null, "must start with a thinking block"),
        ("/messages/1/content/0/signature", json!("c2lnbmVk"), "Invalid `signature`"),
        ("/messages/1/content/0/thinking", json!("Other."), "Invalid `signature`"),
        ("/messages/1/content/0/cache_control", json!({"type": "ephemeral"}), "Extra inputs"),
        ("/messages/1/content/0", json!({"type": "redacted_thinking", "data": "x"}), "Invalid `data`"),
        ("/messages/1/content/2", content[0].clone(), "final block"),
        ("/messages/1/content/2", content[1].clone(), "ids must be unique"),
        ("/messages/1/content/1/id", json!("a:1"), "id: must be a match"),
        ("/messages/1/content/1/name", json!("n".repeat(65)), "name: must be a match"),
        ("/messages/1/content/1/input", json!("{}"), "must be an object"),
        ("/messages/1", Value::Null, "unexpected `tool_use_id`"),
        ("/messages/2", user, "without `tool_result`"),
        ("/messages/2/content/0", json!({"type": "text", "text": "Here:"}), "must come first"),
        ("/messages/2/content/0/is_error", json!(true), "cannot be empty"),
    ];
    provider.refuses_each(&valid, &cases);

    let count = changed(&first, "/max_tokens", &Value::Null);
    Provider::at("messages/count_tokens")
        .refuses_each(&count, &[("/max_tokens", json!(9), "Extra inputs")]);
}

#[test]
fn chat_refuses_what_openai_and_deepseek_refuse() {
    let provider = Provider::at("chat/completions");
    let user = json!({"role": "user", "content": "Look."});
    let first = json!({"model": "plain", "messages": [user]});
    let message = &provider.accepts(&first)["choices"][0]["message"];
    let call = &message["tool_calls"][0];
    let tool =
        json!({"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}});
    let valid = json!({"model": "plain", "max_tokens": 9, "tools": [tool], "tool_choice": "auto", "messages": [
        {"role": "system", "content": "Be brief."}, user, message,
        {"role": "tool", "tool_call_id": call["id"], "content": "Seen."},
    ]});
    let image = json!([{"type": "image_url", "image_url": {"url": "AAAA"}}]);
    #[rustfmt::skip]
    let cases = [
        ("/thinking", json!({}), "thinking: Extra inputs"),
        ("/max_completion_tokens", json!(9), "together with"),
        ("/stream_options", json!({"include_usage": true}), "when 'stream'"),
        ("/stop", json!(["a", "b", "c", "d", "e"]), "at most 4"),
        ("/metadata", json!({"a": 1}), "with strings"),
        ("/tools", json!([]), "non-empty"),
        ("/tools", Value::Null, "when 'tools'"),
        ("/tools/1", tool, "names must be unique"),
        ("/tools/0/function/strict", json!(true), "strict schema"),
        ("/messages/0/role", json!("developer"), "one system message"),
        ("/messages/1/role", json!("system"), "one system message"),
        ("/messages/1/content", image.clone(), "data URL"),
        ("/messages/2", Value::Null, "must be a response"),
        ("/messages/2/reasoning_content", Value::Null, "passed back"),
        ("/messages/2/tool_calls", json!([]), "non-empty"),
        ("/messages/2/tool_calls", Value::Null, "content or tool_calls"),
        ("/messages/2/tool_calls/1", call.clone(), "ids must be unique"),
        ("/messages/2/tool_calls/0/id", json!("i".repeat(41)), "1 to 40"),
        ("/messages/2/tool_calls/0/function/name", json!("a.b"), "must be a match"),
        ("/messages/3", user, "must be followed"),
        ("/messages/3", Value::Null, "must be followed"),
        ("/messages/3/content", image, "is not one of: text"),
    ];
    provider.refuses_each(&valid, &cases);
    provider.accepts(&changed(
        &changed(&valid, "/model", &json!("scripted")),
        "/messages/1/role",
        &json!("developer"),
    ));
}

#[test]
fn responses_refuses_what_openai_refuses() {
    let provider = Provider::at("responses");
    let output = &provider.accepts(&json!({"model": "scripted", "input": "Look."}))["output"];
    let tool = json!({"type": "function", "name": "look", "parameters": {"type": "object"}});
    let valid = json!({"model": "scripted", "store": false, "tools": [tool], "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "Look."}]}, output[0], output[1],
        {"type": "function_call_output", "call_id": output[1]["call_id"], "output": "Seen."},
    ]});
    #[rustfmt::skip]
    let cases = [
        ("/max_tokens", json!(99), "max_tokens: Extra inputs"),
        ("/max_output_tokens", json!(15), "at least 16"),
        ("/previous_response_id", json!("resp_1"), "not found"),
        ("/prompt_cache_key", json!("k".repeat(65)), "1 to 64"),
        ("/tools/1", tool, "names must be unique"),
        ("/tools/0/function", json!({}), "Extra inputs"),
        ("/input/0/role", json!("assistant"), "is not one of: output_text"),
        ("/input/0/content/0/type", json!("output_text"), "is not one of: input_text"),
        ("/input/0/id", json!("item_1"), "begins with 'msg'"),
        ("/input/1", output[0].clone(), "item ids must be unique"),
        ("/input/1/id", json!("rs_1"), "another id"),
        ("/input/1/summary", Value::Null, "Field required"),
        ("/input/1/summary/0/text", json!("Other."), "not the one"),
        ("/input/1/content", json!([{"type": "reasoning_text", "text": "Hm."}]), "must be empty"),
        ("/input/1/encrypted_content", Value::Null, "not persisted"),
        ("/input/1/encrypted_content", json!("c2VhbGVk"), "could not be verified"),
        ("/input/2", Value::Null, "no tool call found"),
        ("/input/2", changed(&output[1], "/id", &Value::Null), "call ids must be unique"),
        ("/input/2/id", json!("call_1"), "begins with 'fc'"),
        ("/input/2/call_id", json!("i".repeat(65)), "1 to 64"),
        ("/input/2/name", json!("a.b"), "must be a match"),
        ("/input/3", Value::Null, "no tool output found"),
        ("/input/3/type", json!("custom_tool_call_output"), "no tool output found"),
    ];
    provider.refuses_each(&valid, &cases);
}
