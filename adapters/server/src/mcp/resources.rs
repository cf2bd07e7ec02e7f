//! Resources are read through the funnel, so permissions and the audit log apply.

use rmcp::model::{
    ListResourceTemplatesResult, ListResourcesResult, ReadResourceResult, Resource,
    ResourceContents, ResourceTemplate,
};
use sar_protocols::{
    Fault,
    api::{
        Nothing,
        documents::{ResourceInfo, Resources},
    },
};
use sar_runtime::entry::Api;
use serde_json::{Map, Value, json};
use url::form_urlencoded;

const PREFIX: &str = "sar://resource/";
const JSON: &str = "application/json";

pub async fn list(api: &impl Api) -> Result<ListResourcesResult, Fault> {
    let Resources { resources } = api.call("resource.list", Nothing {}).await?;
    let listed = resources.into_iter().map(|ResourceInfo { id, description }| {
        Resource::new(uri_of(&id), id).with_description(description).with_mime_type(JSON)
    });
    Ok(ListResourcesResult::with_all_items(listed.collect()))
}

pub fn templates() -> ListResourceTemplatesResult {
    let page = ResourceTemplate::new(format!("{PREFIX}{{id}}{{?offset,limit}}"), "page")
        .with_description("A page of a resource's items: by default the first 100.")
        .with_mime_type(JSON);
    ListResourceTemplatesResult::with_all_items(vec![page])
}

pub async fn read(api: &impl Api, uri: &str) -> Result<ReadResourceResult, Fault> {
    let query = match uri.strip_prefix(PREFIX) {
        None => json!({"resource": uri}),
        Some(rest) => {
            let (id, page) = rest.split_once('?').unwrap_or((rest, ""));
            let id = form_urlencoded::parse(id.as_bytes()).next().unwrap_or_default().0;
            // The funnel says what is wrong with any other key or value.
            let page = form_urlencoded::parse(page.as_bytes()).map(|(key, value)| {
                (key.into_owned(), value.parse::<u64>().map_or_else(|_| json!(value), Value::from))
            });
            json!({"resource": id, "page": page.collect::<Map<_, _>>()})
        }
    };
    let items: Value = api.call("resource.query", query).await?;
    Ok(ReadResourceResult::new(vec![
        ResourceContents::text(items.to_string(), uri).with_mime_type(JSON),
    ]))
}

/// An id that is a URI already stays as it is.
fn uri_of(id: &str) -> String {
    match id.contains("://") {
        true => id.into(),
        false => {
            [PREFIX].into_iter().chain(form_urlencoded::byte_serialize(id.as_bytes())).collect()
        }
    }
}
