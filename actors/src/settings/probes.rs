//! The results of trying gateways and harnesses.

use std::{os::unix::fs::MetadataExt, path::Path};

use sar_protocols::{
    Fault, Timestamp,
    api::{ListProbes, Probe, Probes, RecordProbe, TestGateway},
};
use sar_runtime::funnel::Call;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{SealedGateway, SettingsEvent, state::SavedProbe};
use crate::{Tree, services::Services};

pub async fn test(
    tree: Tree,
    call: Call,
    TestGateway { name, model }: TestGateway,
) -> Result<Probe, Fault> {
    let tested = tree.services.settings().gateway(&name)?.clone();
    let (model, upstream) =
        (model.unwrap_or(tested.gateway.model.clone()), tree.services.upstream(&tested)?);
    let problem = tree.services.ports.providers.test(&upstream, &model).await.err();
    let probe =
        Probe { gateway: name, model, harness: None, problem, at: Timestamp::now(), stale: false };
    save(&tree, call, &tested, probe, None).await
}

pub async fn record(tree: Tree, call: Call, input: RecordProbe) -> Result<Probe, Fault> {
    let RecordProbe { gateway, model, harness, problem, search_path } = input;
    let tested = tree.services.settings().gateway(&gateway)?.clone();
    let probe = Probe {
        gateway,
        model,
        harness: Some(harness),
        problem,
        at: Timestamp::now(),
        stale: false,
    };
    save(&tree, call, &tested, probe, search_path).await
}

pub async fn list(
    tree: Tree,
    _: Call,
    ListProbes { search_path }: ListProbes,
) -> Result<Probes, Fault> {
    Ok(Probes { probes: tree.probes(&search_path)? })
}

impl Tree {
    pub(crate) fn probes(&self, search_path: &Option<String>) -> Result<Vec<Probe>, Fault> {
        let settings = self.services.settings();
        let probes = settings.probes.iter().map(|SavedProbe { probe, fingerprint: then }| {
            let now =
                fingerprint(&self.services, settings.gateway(&probe.gateway)?, probe, search_path);
            Ok(Probe { stale: now != *then, ..probe.clone() })
        });
        probes.collect()
    }
}

async fn save(
    tree: &Tree,
    call: Call,
    tested: &SealedGateway,
    probe: Probe,
    search_path: Option<String>,
) -> Result<Probe, Fault> {
    let fingerprint = fingerprint(&tree.services, tested, &probe, &search_path);
    tree.services
        .change_settings(call, move |settings| {
            settings.gateway(&probe.gateway)?;
            Ok((SettingsEvent::ProbeSaved(SavedProbe { probe: probe.clone(), fingerprint }), probe))
        })
        .await
}

fn fingerprint(
    services: &Services,
    SealedGateway { gateway, sealed_key, .. }: &SealedGateway,
    probe: &Probe,
    search_path: &Option<String>,
) -> String {
    let build =
        |program: &Path| program.metadata().ok().map(|it| (it.size(), it.mtime(), it.mtime_nsec()));
    let search_path = search_path.clone().map(Into::into).or_else(|| std::env::var_os("PATH"));
    let harness = probe.harness.as_ref().and_then(|name| services.ports.harnesses.get(name));
    let program = harness.and_then(|harness| harness.program(&search_path.unwrap_or_default()));
    let model = gateway.described(&probe.model);
    let facts = json!([
        [gateway.url, gateway.protocol, sealed_key, model.context_tokens, model.max_output_tokens],
        build(Path::new("/proc/self/exe")),
        program.map(|program| (program.to_string_lossy().into_owned(), build(&program))),
    ]);
    hex::encode(Sha256::digest(facts.to_string()))
}
