use clap::{Args, Subcommand};
use sar_protocols::{
    Code, Fault, OrFault,
    api::{
        Nothing,
        account::{
            Account, AccountRef, Accounts, AddAccount, BeginLogin, FinishLogin, LoginBegun, Site,
        },
    },
    workflow::file::Forge,
};
use sar_server::Callback;

use super::{
    Context, daemon,
    gateway::key_in,
    output::{Exit, table},
};

#[derive(Subcommand)]
pub enum AccountAction {
    /// Adds an account by its token, or gives a known one a new token
    Add {
        #[command(flatten)]
        site: SiteArguments,
        /// The environment variable that holds the token
        #[arg(long, value_name = "VAR", required_unless_present = "gh")]
        token_env: Option<String>,
        /// Takes the token that `gh` is signed in with
        #[arg(long, conflicts_with = "token_env")]
        gh: bool,
    },
    /// Signs in through an OAuth application of yours: with a code, or with --web in a browser
    Login {
        #[command(flatten)]
        site: SiteArguments,
        #[arg(long, value_name = "ID")]
        client_id: String,
        /// The environment variable that holds the application's secret
        #[arg(long, value_name = "VAR")]
        client_secret_env: Option<String>,
        /// Has the browser return to http://127.0.0.1:PORT/callback
        #[arg(long)]
        web: bool,
        /// [default: any free one]
        #[arg(long, requires = "web", default_value_t = 0, hide_default_value = true)]
        port: u16,
    },
    /// Lists the accounts
    List,
    /// Removes an account that no unfinished run uses
    Remove { account: String },
}

#[derive(Args)]
pub struct SiteArguments {
    /// github or gitea
    #[arg(value_parser = provider)]
    provider: Forge,
    /// The site [default: https://github.com]
    #[arg(long)]
    url: Option<String>,
    /// Allows a loopback address or plain HTTP
    #[arg(long)]
    allow_local: bool,
}

pub async fn execute(context: &Context, action: AccountAction) -> Result<Exit, Fault> {
    let account: Account = match action {
        AccountAction::List => {
            let Accounts { accounts } = context.client()?.call("account.list", Nothing {}).await?;
            return Ok(context.output.show(&accounts, |accounts| {
                let rows =
                    accounts.iter().map(|it| [it.to_string(), it.id.to_string(), it.url.clone()]);
                table([["ACCOUNT", "ID", "SITE"].map(String::from)].into_iter().chain(rows))
            }));
        }
        AccountAction::Remove { account } => {
            let removed: Account = daemon::ensure(context)
                .await?
                .call("account.remove", AccountRef { account })
                .await?;
            return Ok(context.output.show(&removed, |removed| format!("{removed} is removed.")));
        }
        AccountAction::Add { site, token_env, .. } => {
            let token =
                token_env.map_or_else(|| token_of_gh(&site), |variable| key_in(&variable))?;
            daemon::ensure(context)
                .await?
                .call("account.add", AddAccount { site: site.into(), token })
                .await?
        }
        AccountAction::Login { site, client_id, client_secret_env, web, port } => {
            let client_secret = client_secret_env.as_deref().map(key_in).transpose()?;
            let callback = if web { Some(Callback::listen(port).await?) } else { None };
            let redirect_url = callback.as_ref().map(|callback| callback.url.clone());
            log_in(
                context,
                BeginLogin { site: site.into(), client_id, client_secret, redirect_url },
                callback,
            )
            .await?
        }
    };
    Ok(context
        .output
        .show(&account, |account| format!("{account} is saved, with its token sealed.")))
}

async fn log_in(
    context: &Context,
    begin: BeginLogin,
    callback: Option<Callback>,
) -> Result<Account, Fault> {
    let client = daemon::ensure(context).await?;
    let LoginBegun { url, user_code, ticket } = client.call("account.begin_login", begin).await?;
    context.output.note(format_args!(
        "Open {url}{}",
        user_code.map(|code| format!(" and enter {code}")).unwrap_or_default()
    ));
    let mut brought = match callback {
        Some(callback) => callback.query().await,
        None => Default::default(),
    };
    let (code, state) = (brought.remove("code"), brought.remove("state"));
    client.call("account.finish_login", FinishLogin { ticket, code, state }).await
}

fn token_of_gh(site: &SiteArguments) -> Result<String, Fault> {
    let host = site.url.as_deref().and_then(|url| url.split('/').nth(2)).unwrap_or("github.com");
    let asked =
        std::process::Command::new("gh").args(["auth", "token", "--hostname", host]).output();
    let answer = asked.or_fault("run gh")?;
    match String::from_utf8(answer.stdout).ok().filter(|_| answer.status.success()) {
        Some(token) => Ok(token),
        None => Err(Fault::new(
            Code::NotFound,
            format!("gh is not signed in to {host}"),
            "Run `gh auth login`.",
        )),
    }
}

fn provider(word: &str) -> Result<Forge, &'static str> {
    serde_json::from_value(word.into()).map_err(|_| "choose github or gitea")
}

impl From<SiteArguments> for Site {
    fn from(SiteArguments { provider, url, allow_local }: SiteArguments) -> Self {
        Self { provider, url, allow_local }
    }
}
