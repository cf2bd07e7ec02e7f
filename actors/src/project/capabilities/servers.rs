//! An Agent's own MCP servers.

use sar_protocols::{
    Code, Fault,
    api::control::{ServerLaunch, ServerRef},
};
use sar_runtime::funnel::{Call, Caller};
use secrecy::ExposeSecret;

use crate::{
    Tree,
    identity::ActingTurn,
    project::{ServerKind, spec::secret_id},
};

/// `sarctl mcp --server` asks for this inside the Agent's confinement, and then becomes the server.
/// So its variables are in no file, and not in the harness's environment.
pub async fn launch(
    tree: Tree,
    call: Call,
    ServerRef { name }: ServerRef,
) -> Result<ServerLaunch, Fault> {
    let id = secret_id(ActingTurn::of(call.caller())?.run);
    let Some(ServerKind::Program { argv, sealed_env }) =
        tree.server_of(call.caller(), name.clone()).await?
    else {
        return Err(Fault::new(
            Code::NotFound,
            format!("this Agent has no stdio server `{name}`"),
            "See its mcpServers.",
        ));
    };
    let env = sealed_env.into_iter().map(|(name, sealed)| {
        Some((name, tree.services.secrets.unseal(&id, &sealed)?.expose_secret().into()))
    });
    let env = env.collect::<Option<_>>().ok_or_else(|| {
        Fault::new(
            Code::Unauthorized,
            format!("the variables of {name} cannot be unsealed"),
            "Restore private/master.key.",
        )
    })?;
    Ok(ServerLaunch { argv, env })
}

impl Tree {
    pub(crate) async fn server_of(
        &self,
        caller: &Caller,
        name: String,
    ) -> Result<Option<ServerKind>, Fault> {
        let ActingTurn { run, turn, .. } = ActingTurn::of(caller)?;
        self.inspect(run, move |run, _| {
            let servers = &run.spec.equipment.get(&run.open_turns.get(&turn)?.agent)?.servers;
            servers.iter().find(|server| server.name == name).map(|server| server.kind.clone())
        })
        .await
    }
}
