//! GET requests that a manifest declares as reads.

use std::sync::Arc;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use sar_protocols::{
    Code, Fault, Issue, Shape,
    api::{
        CapabilityKind, ExternalEffect,
        mounts::{Fetched, ManifestRead, MountManifest},
    },
    text::{clip, suggest},
};
use sar_runtime::funnel::{Call, Capability, OPERATE};
use serde_json::{Map, Value, json};

use crate::{
    FETCH, Http,
    http::{exchange, origin},
    secret::Mask,
};

const KEY: &str = "$key";
/// They would change where the request goes, or how it is framed.
const RESERVED_HEADERS: [&str; 4] = ["host", "content-length", "transfer-encoding", "connection"];

struct Read {
    declared: ManifestRead,
    key: Option<String>,
    allow_local: bool,
}

pub fn capabilities(mount: MountManifest, http: &Http) -> Result<Vec<Capability>, Fault> {
    let MountManifest { manifest, key, allow_local, .. } = mount;
    let (mut capabilities, mut issues) = (Vec::new(), Vec::new());
    for (index, declared) in manifest.capabilities.into_iter().enumerate() {
        let read = Read { declared, key: key.clone(), allow_local };
        let placed =
            |it: Issue| Issue::new(format!("capabilities[{index}].{}", it.path), it.message);
        issues.extend(read.problems(http).into_iter().map(placed));
        capabilities.push(read.capability()?);
    }
    if issues.is_empty() {
        Ok(capabilities)
    } else {
        Err(Fault::with_issues("the manifest", issues))
    }
}

impl Read {
    fn capability(self) -> Result<Capability, Fault> {
        let ManifestRead { id, title, description, tags, .. } = self.declared.clone();
        let shape = Shape::from_schema(self.schema())
            .map_err(|problem| Fault::invalid(format!("{id}: {problem}"), "Correct its params."))?;
        let read = Arc::new(self);
        let handler = move |call, input| read.clone().fetch(call, input);
        let capability = Capability::new(CapabilityKind::Read, &id, &description, OPERATE, handler);
        Ok(capability.taking(Arc::new(shape)).described(|about| {
            about.title = title.unwrap_or(about.title.clone());
            (about.category, about.tags) = ("manifest".into(), tags);
            (about.effects.external, about.requires) = (ExternalEffect::Read, vec![FETCH.into()]);
        }))
    }

    fn schema(&self) -> Value {
        let (mut properties, mut required) = (Map::new(), Vec::new());
        for (name, parameter) in &self.declared.params {
            if (parameter.required || self.is_in_url(name)) && parameter.default.is_none() {
                required.push(name);
            }
            let mut rule = json!(parameter).as_object().cloned().unwrap_or_default();
            rule.retain(|key, value| key != "required" && !value.is_null());
            properties.insert(name.clone(), rule.into());
        }
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
    }

    fn is_in_url(&self, name: &str) -> bool {
        placeholders(&self.declared.url).any(|it| it == name)
    }

    fn problems(&self, http: &Http) -> Vec<Issue> {
        let ManifestRead { url, params, headers, .. } = &self.declared;
        let mut issues = Vec::new();
        let mut refuse = |path: &str, message: String| issues.push(Issue::new(path, message));
        let host = url.split(['/', '?']).take(3).collect::<Vec<_>>().join("/");
        if host.contains('{') {
            refuse("url", "may have placeholders only in its path and its query".into());
        } else if let Err(fault) = http.client(&host, self.allow_local) {
            refuse("url", format!("{fault}. {}", fault.hint));
        }
        if url.contains(['#', '\\']) || fill(url, |_| String::new()).contains(['{', '}']) {
            refuse("url", "has a `#`, a `\\`, or a brace without its partner".into());
        }
        for name in placeholders(url).filter(|it| *it != KEY && !params.contains_key(*it)) {
            let advice = suggest(name, params.keys().map(String::as_str));
            refuse("url", format!("`{{{name}}}` is not in params. {advice}"));
        }
        if self.key.is_none() && self.places_key() {
            refuse("headers", format!("`{{{KEY}}}` needs a key. Pass --key-env."));
        }
        for (name, value) in headers {
            if self.header(name, value).is_none()
                || RESERVED_HEADERS.contains(&&*name.to_lowercase())
            {
                refuse(&format!("headers.{name}"), "cannot be sent as a header".into());
            }
        }
        let defaults =
            params.iter().filter_map(|(name, it)| Some((name.clone(), it.default.clone()?)));
        let mut defaults = Value::Object(defaults.collect());
        let misfits = Shape::from_schema(self.schema()).map(|it| it.check(&mut defaults));
        for Issue { path, message } in misfits.unwrap_or_default() {
            if params.get(&path).is_some_and(|it| it.default.is_some()) {
                refuse(&format!("params.{path}.default"), message);
            }
        }
        issues
    }

    fn places_key(&self) -> bool {
        let mut texts = self.declared.headers.values().chain([&self.declared.url]);
        texts.any(|text| placeholders(text).any(|it| it == KEY))
    }

    fn header(&self, name: &str, value: &str) -> Option<(HeaderName, HeaderValue)> {
        let value = value.replace(&format!("{{{KEY}}}"), self.key.as_deref().unwrap_or_default());
        Some((name.parse().ok()?, value.parse().ok()?))
    }

    fn url(&self, input: &Map<String, Value>) -> Result<String, Fault> {
        let ManifestRead { url: template, params, .. } = &self.declared;
        let encoded = |name: &str| match input
            .get(name)
            .or(params.get(name).and_then(|it| it.default.as_ref()))
        {
            _ if name == KEY => self.key.as_deref().map(encode),
            Some(Value::String(text)) => Some(encode(text)),
            other => other.map(|it| encode(&it.to_string())),
        };
        let filled = |text: &str| fill(text, |name| encoded(name).unwrap_or_default());
        // These are the only segments that encoding leaves able to move the path.
        for segment in template.split('?').next().unwrap_or_default().split('/') {
            let dots = filled(segment).to_lowercase().replace("%2e", ".");
            if let (Some(name), "" | "." | "..") = (placeholders(segment).next(), &*dots) {
                let issue = Issue::new(name, "cannot be empty, `.` or `..`");
                return Err(Fault::with_issues("the input", vec![issue]));
            }
        }
        let mut url = filled(template);
        for name in params.keys().filter(|name| !self.is_in_url(name)) {
            if let Some(value) = encoded(name) {
                let joint = if url.contains('?') { '&' } else { '?' };
                url += &format!("{joint}{}={value}", encode(name));
            }
        }
        Ok(url)
    }

    async fn fetch(
        self: Arc<Self>,
        call: Call,
        input: Map<String, Value>,
    ) -> Result<Fetched, Fault> {
        let (url, mask) =
            (self.url(&input)?, Mask::of(self.key.iter().chain(&self.key.as_deref().map(encode))));
        let failed = |cause: String, hint| {
            Fault::new(Code::HandlerError, format!("{}: {cause}", origin(&url)), hint)
        };
        let declared = self.declared.headers.iter();
        let headers: HeaderMap =
            declared.filter_map(|(name, value)| self.header(name, value)).collect();
        let bearer = self
            .key
            .as_ref()
            .filter(|_| !self.places_key() && !headers.contains_key(AUTHORIZATION));
        let mut request = call.service::<Http>(FETCH)?.client(&url, self.allow_local)?.get(&url);
        if let Some(key) = bearer {
            request = request.bearer_auth(key);
        }
        let (status, body) = exchange(request.headers(headers))
            .await
            .map_err(|it| failed(it.cause, "Try again later, or ask for less."))?;
        let text = || mask.text(&body);
        if !status.is_success() {
            let hint = match status.as_u16() {
                300..400 => "Redirects are not followed. Put the final URL in the manifest.",
                401 | 403 => "Mount the manifest again with a valid key.",
                400..429 => "Check the input.",
                _ => "Try again later.",
            };
            return Err(failed(format!("it answered {status}. {}", clip(&text(), 500)), hint));
        }
        let mut data =
            serde_json::from_str(&body).map_or_else(|_| text().into(), |it| mask.value(it));
        for step in self.declared.output_pick.iter().flat_map(|path| path.split('.')) {
            let found = match step.parse::<usize>() {
                Ok(index) if data.is_array() => data.get_mut(index),
                _ => data.get_mut(step),
            };
            let missing = || {
                failed(format!("its answer has no `{step}`"), "Check the input, and outputPick.")
            };
            data = found.map(Value::take).ok_or_else(missing)?;
        }
        Ok(Fetched { data })
    }
}

fn placeholders(template: &str) -> impl Iterator<Item = &str> {
    template.split('{').skip(1).filter_map(|part| Some(part.split_once('}')?.0))
}

/// The values must hold no brace.
fn fill(template: &str, value: impl Fn(&str) -> String) -> String {
    let names = placeholders(template);
    names.fold(template.into(), |text: String, name| {
        text.replace(&format!("{{{name}}}"), &value(name))
    })
}

/// For a path and a query alike.
fn encode(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}
