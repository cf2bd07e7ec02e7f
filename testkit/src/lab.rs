use std::sync::Arc;

use sar_protocols::{
    Fault,
    api::{
        Entry, Invocation, Nothing, Outcome,
        documents::{Items, Stats},
        governance::Approval,
    },
};
use sar_runtime::{
    DataDir, Secrets,
    funnel::{Caller, Funnel, Parts},
    journal::{Journal, RealDisk},
};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

/// A funnel on a journal in a scratch folder, without the rest of a daemon.
pub struct Lab {
    pub funnel: Funnel,
    _dir: TempDir,
}

impl Lab {
    pub async fn open(parts: Parts) -> Result<Self, Fault> {
        let dir = tempfile::tempdir().unwrap();
        let data = DataDir::new(dir.path());
        std::fs::create_dir_all(data.private()).unwrap();
        let journal = Journal::open(&data.journal(), Arc::new(RealDisk))?;
        let funnel = Funnel::open(journal, Arc::new(Secrets::open(&data)?), parts).await?;
        Ok(Self { funnel, _dir: dir })
    }

    /// As the operator, who grants an approval at once if the call needs one.
    pub async fn invoke(&self, invocation: Invocation) -> Outcome {
        let operator = Caller::operator(Entry::Program);
        let outcome = self.funnel.invoke(&operator, invocation).await;
        let Some(id) = &outcome.approval_id else { return outcome };
        let approve = Invocation::new("approval.approve", json!({"id": id}));
        match self.funnel.invoke(&operator, approve).await.into_result::<Approval>() {
            Ok(approval) => approval.outcome.unwrap_or(outcome),
            Err(fault) => Outcome::new(outcome.capability_id, Err(fault)),
        }
    }

    /// Makes a document in place of any of this name, and fills it. Each call's key is its place in
    /// `setup` under `keys`, so the same keys give the same new ids.
    pub async fn create(
        &self,
        name: &str,
        (pack, options): (&str, &Map<String, Value>),
        setup: &[Invocation],
        keys: &str,
    ) -> Result<(), Fault> {
        self.invoke(Invocation::new("document.remove", json!({"name": name}))).await;
        let input = json!({"name": name, "pack": pack, "options": options});
        self.invoke(Invocation::new("document.create", input)).await.into_result::<Value>()?;
        for (index, call) in setup.iter().enumerate() {
            let outcome = self.invoke(call.clone().on(name).keyed(format!("{keys} {index}"))).await;
            outcome.into_result::<Value>().map_err(|fault| Fault {
                message: format!("{} fails in the setup of {name}: {fault}", call.id),
                ..fault
            })?;
        }
        Ok(())
    }

    pub async fn stats(&self, document: &str) -> Result<Stats, Fault> {
        self.invoke(Invocation::new("runtime.stats", Nothing {}).on(document)).await.into_result()
    }

    /// All of them, sorted by their ids, and each with its keys sorted.
    pub async fn entities(&self, document: &str) -> Result<Vec<Value>, Fault> {
        let mut all = Vec::new();
        loop {
            let query = json!({"page": {"offset": all.len(), "limit": 10_000}});
            let page = self.invoke(Invocation::new("document.entities", query).on(document)).await;
            let Items { items, has_more, .. } = page.into_result()?;
            all.extend(items);
            if !has_more {
                all.iter_mut().for_each(Value::sort_all_objects);
                all.sort_by_cached_key(|it| (it["id"].as_str().map(String::from), it.to_string()));
                return Ok(all);
            }
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.funnel.close();
        self.funnel.journal().close();
    }
}

/// A JSON or YAML file.
pub(crate) fn read<T: serde::de::DeserializeOwned>(file: &std::path::Path) -> Result<T, Fault> {
    use sar_protocols::{OrFault, workflow};
    let bytes = std::fs::read(file).or_fault(format_args!("read {}", file.display()))?;
    let value = workflow::parse(&bytes, workflow::Syntax::of(file)).and_then(|value| {
        T::deserialize(value).map_err(|error| Fault::invalid(error.to_string(), "Correct it."))
    });
    value.map_err(|fault| Fault { message: format!("{}: {fault}", file.display()), ..fault })
}

/// With all that it lists.
pub(crate) fn told(fault: &Fault) -> String {
    fault.issues.iter().fold(fault.message.clone(), |text, issue| format!("{text}; {issue}"))
}
