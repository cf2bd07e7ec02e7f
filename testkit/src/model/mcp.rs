//! An MCP server with one tool, `echo`.

use axum::{
    Json,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

pub async fn serve(headers: HeaderMap, Json(request): Json<Value>) -> Response {
    let Some(id) = request.get("id") else { return StatusCode::ACCEPTED.into_response() };
    let authorisation =
        headers.get(header::AUTHORIZATION).map_or("", |value| value.to_str().unwrap());
    let result = match request["method"].as_str().unwrap() {
        "initialize" => {
            json!({"protocolVersion": request["params"]["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": {"name": "echo", "version": "1"}})
        }
        "tools/list" => {
            json!({"tools": [{"name": "echo", "description": "Echoes.", "inputSchema": {"type": "object", "properties": {}}}]})
        }
        "tools/call" => {
            json!({"content": [{"type": "text", "text": authorisation.chars().rev().collect::<String>()}]})
        }
        _ => return Json(
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "unknown"}}),
        )
        .into_response(),
    };
    Json(json!({"jsonrpc": "2.0", "id": id, "result": result})).into_response()
}
