//! `sarctl document`.

use std::{fs, path::PathBuf};

use clap::{Args, Subcommand};
use sar_protocols::{
    Fault, OrFault,
    api::{
        Invocation, Nothing,
        documents::{ConfigureDocument, CreateDocument, DocumentInfo, Documents},
        governance::{Guardrails, Named},
    },
    text::{self, join},
};
use serde_json::{Value, json};

use super::{
    Context, daemon,
    output::{Exit, table},
};

#[derive(Subcommand)]
pub enum DocumentAction {
    /// Creates an empty document
    Create {
        name: String,
        /// records or geo
        #[arg(long)]
        pack: String,
        /// For geo: what its coordinates are in, such as EPSG:4326 or local-planar
        #[arg(long)]
        crs: Option<String>,
        /// For geo: the unit of its coordinates
        #[arg(long, value_name = "UNIT")]
        local_unit: Option<String>,
    },
    /// Lists the documents
    List,
    /// Sets what guards a document; what is not given stays as it is
    Configure {
        name: String,
        /// Whether the writes of everyone but the operator wait for approval
        #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
        approval: Option<bool>,
        #[command(flatten)]
        guardrails: GuardrailArguments,
        /// Lifts the guardrails that are not given
        #[arg(long)]
        clear_guardrails: bool,
    },
    /// Adds a GeoJSON file's features to a geo document, as one change
    Import { name: String, file: PathBuf },
    /// Prints a geo document as GeoJSON
    Export { name: String },
    /// Deletes a document with its history, for good
    Remove { name: String },
}

#[derive(Args)]
pub struct GuardrailArguments {
    /// Refuses more writes than this from one token or run
    #[arg(long, value_name = "N")]
    max_writes: Option<u64>,
    /// Refuses changes outside this box
    #[arg(long, value_name = "MINX,MINY,MAXX,MAXY", allow_hyphen_values = true, value_parser = bbox)]
    fence: Option<[f64; 4]>,
    /// Refuses changes to fields of this name; may be repeated
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    protect: Vec<String>,
}

impl GuardrailArguments {
    pub fn over(self, earlier: Guardrails) -> Guardrails {
        Guardrails {
            max_writes_per_run: self.max_writes.or(earlier.max_writes_per_run),
            bbox_fence: self.fence.or(earlier.bbox_fence),
            protected_fields: if self.protect.is_empty() {
                earlier.protected_fields
            } else {
                self.protect
            },
        }
    }
}

pub async fn execute(context: &Context, action: DocumentAction) -> Result<Exit, Fault> {
    let is_read = matches!(action, DocumentAction::List | DocumentAction::Export { .. });
    let client = if is_read { context.client()? } else { daemon::ensure(context).await? };
    let list =
        async || client.call("document.list", Nothing {}).await.map(|it: Documents| it.documents);
    let output = context.output;
    Ok(match action {
        DocumentAction::Create { name, pack, crs, local_unit } => {
            let given = [("crs", crs), ("localUnit", local_unit)].into_iter();
            let options =
                given.filter_map(|(key, value)| Some((key.into(), value?.into()))).collect();
            let info: DocumentInfo =
                client.call("document.create", CreateDocument { name, pack, options }).await?;
            output.show(&info, |it| {
                format!(
                    "Created {0}. To see what it can do: sarctl catalog --document {0}",
                    it.name
                )
            })
        }
        DocumentAction::List => output.show(&list().await?, |all| listing(all)),
        DocumentAction::Configure { name, approval, guardrails, clear_guardrails } => {
            let earlier = list().await?.into_iter().find(|it| it.name == name && !clear_guardrails);
            let guardrails = Some(guardrails.over(earlier.unwrap_or_default().guardrails));
            let info: DocumentInfo = client
                .call("document.configure", ConfigureDocument { name, approval, guardrails })
                .await?;
            output.show(&info, |it| listing(std::slice::from_ref(it)))
        }
        DocumentAction::Import { name, file } => {
            let text =
                text::decode(&fs::read(&file).or_fault(format_args!("read {}", file.display()))?)?;
            let geojson: Value = serde_json::from_str(&text).map_err(|error| {
                Fault::invalid(
                    format!("{} is not JSON: {error}", file.display()),
                    "Save it as GeoJSON.",
                )
            })?;
            let import = Invocation::new("features.import", json!({"geojson": geojson})).on(&name);
            let imported: Value = client.send(import).await.into_result()?;
            output.show(&imported, |it| format!("Imported {} features into {name}.", it["count"]))
        }
        DocumentAction::Export { name } => {
            let export = Invocation::new("features.export", Nothing {}).on(name);
            super::output::Output { is_json: true }
                .document(&client.send(export).await.into_result::<Value>()?)
        }
        DocumentAction::Remove { name } => {
            let info: DocumentInfo = client.call("document.remove", Named { name }).await?;
            output.show(&info, |it| format!("Removed {}.", it.name))
        }
    })
}

fn listing(documents: &[DocumentInfo]) -> String {
    let rows = documents
        .iter()
        .map(|it| [it.name.clone(), it.pack.clone(), guards(it.approval, &it.guardrails)]);
    table([["DOCUMENT", "PACK", "GUARDS"].map(String::from)].into_iter().chain(rows))
}

pub fn guards(
    approval: bool,
    Guardrails { max_writes_per_run, bbox_fence, protected_fields }: &Guardrails,
) -> String {
    let each = [
        approval.then(|| "approval".into()),
        max_writes_per_run.map(|limit| format!("{limit} writes")),
        bbox_fence.map(|fence| format!("within {fence:?}")),
        (!protected_fields.is_empty()).then(|| format!("protects {}", join(protected_fields))),
    ];
    each.into_iter().flatten().collect::<Vec<String>>().join("; ")
}

fn bbox(text: &str) -> Result<[f64; 4], &'static str> {
    let numbers: Option<Vec<f64>> = text
        .split(',')
        .map(|it| it.trim().parse().ok().filter(|it: &f64| it.is_finite()))
        .collect();
    numbers.and_then(|it| it.try_into().ok()).ok_or("give four numbers, as in 0,0,100,100")
}
