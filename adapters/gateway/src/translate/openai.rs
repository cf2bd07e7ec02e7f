//! What OpenAI's two protocols have in common.

use sar_protocols::api::Usage;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Trouble,
    fields::Fields,
    reply::Reply,
    request::{Format, Part, ToolChoice},
};

/// Its input includes what was cached.
#[derive(Deserialize)]
pub struct Counts {
    prompt_tokens: Option<u64>,
    input_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    output_tokens: Option<u64>,
    prompt_tokens_details: Option<Details>,
    input_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
    output_tokens_details: Option<Details>,
    /// DeepSeek's.
    prompt_cache_hit_tokens: Option<u64>,
}

#[derive(Default, Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
}

impl Counts {
    pub fn record(self, reply: &mut Reply) {
        let input = self.prompt_tokens_details.or(self.input_tokens_details).unwrap_or_default();
        let output = self.completion_tokens_details.or(self.output_tokens_details);
        // No request is free, so a server that says zero has not counted.
        let Some(input_tokens @ 1..) = self.prompt_tokens.or(self.input_tokens) else { return };
        reply.reasoning_tokens = output.and_then(|it| it.reasoning_tokens).unwrap_or(0);
        reply.usage = Some(Usage {
            input_tokens,
            output_tokens: self.completion_tokens.or(self.output_tokens).unwrap_or(0),
            cached_tokens: input.cached_tokens.or(self.prompt_cache_hit_tokens).unwrap_or(0),
            cache_write_tokens: input.cache_write_tokens.unwrap_or(0),
            ..Usage::default()
        });
    }
}

impl ToolChoice {
    pub fn of_openai(word: &Value) -> Result<Option<Self>, Trouble> {
        match word.as_str().unwrap_or("auto") {
            "auto" => Ok(None),
            "none" => Ok(Some(Self::None)),
            "required" => Ok(Some(Self::Required)),
            other => Err(Trouble::untranslatable("the tool choice", other)),
        }
    }

    pub fn for_openai(self, named: impl FnOnce(String) -> Value) -> Value {
        match self {
            Self::None => "none".into(),
            Self::Required => "required".into(),
            Self::Named(name) => named(name),
        }
    }
}

impl Format {
    pub fn of_openai(kind: &str, mut details: Fields) -> Result<Option<Self>, Trouble> {
        Ok(match kind {
            "text" => None,
            "json_object" => Some(Self::AnyObject),
            "json_schema" => Some(Self::Schema {
                name: details.text("name")?,
                schema: details.take("schema"),
                is_strict: details.get("strict")? == Some(true),
            }),
            other => return Err(Trouble::untranslatable("the format", other)),
        })
    }
}

impl Part {
    pub fn of_openai_file(mut file: Fields) -> Result<Self, Trouble> {
        let (name, data) = (file.get("filename")?, file.get::<String>("file_data")?);
        let data = data.ok_or_else(|| Trouble::untranslatable("a file without", "file_data"))?;
        let is_url = data.starts_with("data:");
        Ok(Self::File {
            name,
            url: if is_url { data } else { format!("data:application/pdf;base64,{data}") },
        })
    }
}
