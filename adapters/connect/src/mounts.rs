//! What is mounted: its entries in the journal, and what the funnel has of it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rmcp::model::Tool;
use sar_protocols::{
    Code, Fault, Timestamp,
    api::{
        Entry, Nothing,
        documents::{Page, Query},
        governance::Named,
        mounts::{self, Mount, MountDocument, MountKind, MountManifest, MountMcp},
    },
    text::{join, suggest},
};
use sar_runtime::{
    funnel::{Call, Caller, Capability, Funnel, GOVERN, Parts, Resource},
    journal::Batch,
};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::json;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{FETCH, Http, MAX_BYTES, document::Remote, http::origin, manifest, mcp, secret::tidy};

const MOUNTS: &str = "mount/";
const WAIT_FOR_JOURNAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Mounts(Arc<Inner>);

/// Ends the connections, and with them the servers' processes, when dropped.
pub struct Mounted {
    _open: DropGuard,
}

struct Inner {
    http: Http,
    is_inherited: fn(&str) -> bool,
    closing: CancellationToken,
    /// What the funnel has of each, or why it has nothing.
    live: Mutex<BTreeMap<String, Result<Live, Fault>>>,
    changing: tokio::sync::Mutex<()>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    mount: Mount,
    /// The whole [`Definition`], since a URL, a header or an argument may hold a secret too.
    sealed: ByteBuf,
}

/// All that it takes to register a mount without asking the other side.
#[derive(Serialize, Deserialize)]
enum Definition {
    Mcp(MountMcp, Vec<Tool>),
    Manifest(MountManifest),
    Document(MountDocument),
}

#[derive(Clone, Default)]
struct Live {
    capabilities: Vec<Capability>,
    resource: Option<Arc<dyn Resource>>,
}

impl Mounts {
    /// `is_inherited` picks the daemon's variables that a server's process gets.
    pub fn new(http: Http, is_inherited: fn(&str) -> bool) -> Self {
        let (closing, live, changing) = Default::default();
        Self(Arc::new(Inner { http, is_inherited, closing, live, changing }))
    }

    pub fn add_to(&self, parts: &mut Parts) {
        parts.services.entry(FETCH.into()).or_insert(Arc::new(self.0.http.clone()));
        let mcp = "Makes the tools of an MCP server capabilities, or reads them again.";
        let manifest = "Makes the GET requests of a manifest capabilities.";
        let document = "Makes a document of another SAR a resource here.";
        let remove = "Takes a mount away, with its capabilities and its keys.";
        let list = "Lists what is mounted, without its keys.";
        parts.capabilities.extend([
            Capability::write("mount.mcp", mcp, GOVERN, self.clone(), Self::mcp),
            Capability::write("mount.manifest", manifest, GOVERN, self.clone(), Self::manifest),
            Capability::write("mount.document", document, GOVERN, self.clone(), Self::document),
            Capability::write("mount.remove", remove, GOVERN, self.clone(), Self::remove),
            Capability::read("mount.list", list, GOVERN, self.clone(), Self::list),
        ]);
    }

    /// Registers all that is stored. One that no longer fits is listed with its problem.
    pub fn restore(&self, funnel: &Funnel) -> Result<Mounted, Fault> {
        for stored in funnel.journal().entries::<Stored>(MOUNTS)? {
            self.follow(funnel, &stored.mount.name, Some(&stored));
        }
        Ok(Mounted { _open: self.0.closing.clone().drop_guard() })
    }

    async fn mcp(self, call: Call, mut input: MountMcp) -> Result<Mount, Fault> {
        mcp::check(&input)?;
        input.key.iter_mut().try_for_each(tidy)?;
        let server = self.server(input.clone());
        let tools = call.unless_cancelled(server.tools()).await?;
        let live = Live { capabilities: mcp::capabilities(server, &tools)?, resource: None };
        self.add(call, Definition::Mcp(input, tools), live).await
    }

    async fn manifest(self, call: Call, mut input: MountManifest) -> Result<Mount, Fault> {
        input.key.iter_mut().try_for_each(tidy)?;
        let live = self.live_of(Definition::Manifest(input.clone()))?;
        self.add(call, Definition::Manifest(input), live).await
    }

    async fn document(self, call: Call, mut input: MountDocument) -> Result<Mount, Fault> {
        tidy(&mut input.key)?;
        let live = self.live_of(Definition::Document(input.clone()))?;
        if let Some(remote) = &live.resource {
            let first = Query { filter: None, page: Page { offset: 0, limit: Some(1) } };
            call.unless_cancelled(remote.query(first)).await?;
        }
        self.add(call, Definition::Document(input), live).await
    }

    async fn remove(self, call: Call, Named { name }: Named) -> Result<Mount, Fault> {
        let _changing = self.0.changing.lock().await;
        let all = self.clone().list(call.clone(), Nothing {}).await?.mounts;
        let Some(mount) = all.iter().find(|it| it.name == name).cloned() else {
            let advice = suggest(&name, all.iter().map(|it| it.name.as_str()));
            return Err(Fault::new(Code::NotFound, format!("there is no mount `{name}`"), advice));
        };
        self.swap(call.funnel(), &name, None)?;
        let mut batch = Batch::default();
        batch.remove(entry(&name));
        self.commit(&call, batch, mount).await
    }

    async fn list(self, call: Call, Nothing {}: Nothing) -> Result<mounts::Mounts, Fault> {
        let stored = call.funnel().journal().entries::<Stored>(MOUNTS)?;
        let live = self.0.live.lock();
        let mounts = stored.into_iter().map(|Stored { mount, .. }| {
            let fault = live.get(&mount.name).and_then(|it| it.as_ref().err());
            Mount { problem: fault.map(|it| format!("{it}. {}", it.hint)), ..mount }
        });
        Ok(mounts::Mounts { mounts: mounts.collect() })
    }

    /// It replaces one of the same name and kind.
    async fn add(&self, call: Call, definition: Definition, live: Live) -> Result<Mount, Fault> {
        let (funnel, mount) = (call.funnel(), definition.mount(&live));
        let (key, text) = (entry(&mount.name), json!(definition).to_string());
        if text.len() > MAX_BYTES {
            let message = format!("its declarations are larger than {} MiB", MAX_BYTES >> 20);
            return Err(Fault::invalid(message, "Mount less at once."));
        }
        let _changing = self.0.changing.lock().await;
        let earlier = funnel.journal().entry::<Stored>(&key)?;
        if let Some(Stored { mount: Mount { name, kind, .. }, .. }) =
            earlier.filter(|it| it.mount.kind != mount.kind)
        {
            let hint = format!("Choose another name, or: sarctl mount remove {name}");
            return Err(Fault::conflict(format!("`{name}` is a mount of the kind {kind}"), hint));
        }
        // The funnel does not guard these, and the new one would hide them.
        let catalog = funnel.catalog(&Caller::operator(Entry::Program).grant);
        if let Some(twin) =
            catalog.iter().find(|it| it.on_document && mount.capabilities.contains(&it.id))
        {
            return Err(Fault::conflict(
                format!("a document has {} already", twin.id),
                "Rename one.",
            ));
        }
        self.swap(funnel, &mount.name, Some(live))?;
        let (sealed, mut batch) = (funnel.secrets().seal(&key, &text).into(), Batch::default());
        batch.put(key, &Stored { mount: mount.clone(), sealed });
        self.commit(&call, batch, mount).await
    }

    /// A commit that has failed may be in the journal or not, so the funnel follows what is found.
    async fn commit(&self, call: &Call, batch: Batch, mount: Mount) -> Result<Mount, Fault> {
        let (mounts, funnel, name) = (self.clone(), call.funnel().clone(), mount.name.clone());
        call.commit(batch, mount).await.inspect_err(|_| {
            tokio::spawn(self.0.closing.clone().run_until_cancelled_owned(async move {
                loop {
                    tokio::time::sleep(WAIT_FOR_JOURNAL).await;
                    let _changing = mounts.0.changing.lock().await;
                    if let Ok(stored) = funnel.journal().entry::<Stored>(&entry(&name)) {
                        return mounts.follow(&funnel, &name, stored.as_ref());
                    }
                }
            }));
        })
    }

    fn follow(&self, funnel: &Funnel, name: &str, stored: Option<&Stored>) {
        let live = stored.map(|it| self.live_of(it.open(funnel)?)).transpose();
        if let Err(fault) = live.and_then(|live| self.swap(funnel, name, live)) {
            tracing::warn!("the mount {name} is out of use: {fault}");
            let before = self.0.live.lock().insert(name.into(), Err(fault));
            before.iter().flatten().for_each(|it| it.withdraw(funnel));
        }
    }

    /// Gives the funnel `new` in place of what it has of this mount, or else leaves that.
    fn swap(&self, funnel: &Funnel, name: &str, new: Option<Live>) -> Result<(), Fault> {
        let mut all = self.0.live.lock();
        let before = all.get(name).and_then(|it| it.clone().ok()).unwrap_or_default();
        before.withdraw(funnel);
        if let Err(fault) = new.iter().try_for_each(|it| it.offer(funnel)) {
            return before.offer(funnel).and(Err(fault));
        }
        match new {
            Some(live) => all.insert(name.into(), Ok(live)),
            None => all.remove(name),
        };
        Ok(())
    }

    fn live_of(&self, definition: Definition) -> Result<Live, Fault> {
        let capabilities = match definition {
            Definition::Mcp(mount, tools) => mcp::capabilities(self.server(mount), &tools)?,
            Definition::Manifest(mount) => manifest::capabilities(mount, &self.0.http)?,
            Definition::Document(mount) => {
                let remote = Remote { mount, http: self.0.http.clone() };
                return Ok(Live { resource: Some(Arc::new(remote)), ..Live::default() });
            }
        };
        Ok(Live { capabilities, resource: None })
    }

    fn server(&self, mount: MountMcp) -> Arc<mcp::Server> {
        let Inner { http, is_inherited, closing, .. } = &*self.0;
        Arc::new(mcp::Server::new(mount, http.clone(), *is_inherited, closing.clone()))
    }
}

impl Live {
    /// All of it, or nothing.
    fn offer(&self, funnel: &Funnel) -> Result<(), Fault> {
        for (count, capability) in self.capabilities.iter().enumerate() {
            funnel.register(capability.clone()).inspect_err(|_| {
                self.capabilities[..count].iter().for_each(|it| funnel.unregister(it.id()))
            })?;
        }
        self.resource.iter().try_for_each(|it| funnel.add_resource(it.clone()))
    }

    fn withdraw(&self, funnel: &Funnel) {
        self.capabilities.iter().for_each(|it| funnel.unregister(it.id()));
        self.resource.iter().for_each(|it| funnel.remove_resource(&it.about().id));
    }
}

impl Definition {
    fn mount(&self, live: &Live) -> Mount {
        let (name, kind, source) = match self {
            Self::Mcp(MountMcp { name, url: Some(url), .. }, _) => {
                (name, MountKind::Mcp, origin(url))
            }
            Self::Mcp(it, _) => (&it.name, MountKind::Mcp, it.command[0].clone()),
            Self::Manifest(it) => {
                let origins = it.manifest.capabilities.iter().map(|read| origin(&read.url));
                (
                    &it.name,
                    MountKind::Manifest,
                    join(std::collections::BTreeSet::from_iter(origins)),
                )
            }
            Self::Document(it) => (&it.name, MountKind::Document, origin(&it.url)),
        };
        let capabilities = live.capabilities.iter().map(|it| it.id().into()).collect();
        Mount {
            name: name.clone(),
            kind,
            source,
            capabilities,
            mounted_at: Timestamp::now(),
            problem: None,
        }
    }
}

impl Stored {
    fn open(&self, funnel: &Funnel) -> Result<Definition, Fault> {
        let text = funnel.secrets().unseal(&entry(&self.mount.name), &self.sealed);
        text.and_then(|text| serde_json::from_str(text.expose_secret()).ok()).ok_or_else(|| {
            let message = "it was sealed under another master.key";
            Fault::new(Code::DataDirRefused, message, "Mount it again.")
        })
    }
}

fn entry(name: &str) -> String {
    format!("{MOUNTS}{name}")
}
