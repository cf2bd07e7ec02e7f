//! The library of forge accounts.

use std::{sync::Arc, time::Duration};

use sar_protocols::{
    Code, Fault, Timestamp,
    api::{
        Nothing,
        account::{Account, AccountRef, Accounts, AddAccount, Site},
    },
    text::{clip, join, suggest},
    workflow::file::Forge,
};
use sar_runtime::funnel::Call;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Settings, SettingsEvent, endpoint};
use crate::{
    Tree,
    repository::forge::{Access, Application, Setback, Tokens},
    services::Services,
};

/// Longer than any one operation at a forge takes.
const REFRESH_AHEAD: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SealedAccount {
    pub account: Account,
    /// A [`Grant`].
    sealed: ByteBuf,
}

#[derive(Serialize, Deserialize)]
struct Grant {
    access: String,
    refresh: Option<String>,
    expires_at: Option<Timestamp>,
    client: Option<Client>,
}

/// The OAuth application that a token is from.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Client {
    pub id: String,
    pub secret: Option<String>,
}

pub async fn list(tree: Tree, _: Call, Nothing {}: Nothing) -> Result<Accounts, Fault> {
    Ok(Accounts {
        accounts: tree.services.settings().accounts.iter().map(|it| it.account.clone()).collect(),
    })
}

pub async fn add(
    tree: Tree,
    call: Call,
    AddAccount { site, token }: AddAccount,
) -> Result<Account, Fault> {
    let tokens = Tokens { access: token.trim().into(), refresh: None, expires_at: None };
    save(&tree, call, site.provider, url_of(&site)?, tokens, None).await
}

pub async fn remove(
    tree: Tree,
    call: Call,
    AccountRef { account }: AccountRef,
) -> Result<Account, Fault> {
    let account = tree.services.settings().account(&account)?.account.clone();
    let bound = account.clone();
    let users = tree.live_runs_where(move |spec| {
        spec.git.iter().flat_map(|git| &git.remote).any(|it| it.account.is(&bound))
    });
    match &users.await?[..] {
        [] => {
            tree.services
                .change_settings(call, |_| {
                    Ok((SettingsEvent::AccountRemoved(account.clone()), account))
                })
                .await
        }
        users => Err(Fault::conflict(
            format!("unfinished runs use {account}: {}", join(users)),
            "Let them finish, or cancel them.",
        )),
    }
}

/// The forge tells whose the token is. An account that is known already gets the new token.
pub(super) async fn save(
    tree: &Tree,
    call: Call,
    provider: Forge,
    url: String,
    tokens: Tokens,
    client: Option<Client>,
) -> Result<Account, Fault> {
    let user = tree.services.ports.forges.authority(provider, &url).user(&tokens.access).await?;
    let saved = tree.services.seal_account(
        Account { provider, url, id: user.id, login: user.login },
        &tokens,
        client,
    );
    tree.services
        .change_settings(call, |_| Ok((SettingsEvent::AccountSaved(saved.clone()), saved.account)))
        .await
}

pub(super) fn url_of(site: &Site) -> Result<String, Fault> {
    let typed = match (site.provider, site.url.as_deref()) {
        (Forge::Local, _) => {
            return Err(Fault::invalid(
                "the local forge needs no account",
                "Choose github or gitea.",
            ));
        }
        (Forge::Gitea, None) => {
            return Err(Fault::invalid("a Gitea account needs its site", "Pass --url."));
        }
        (_, url) => url.unwrap_or("https://github.com"),
    };
    Ok(endpoint::check_url(typed, site.allow_local)?.as_str().trim_end_matches('/').into())
}

impl Settings {
    pub fn account(&self, typed: &str) -> Result<&SealedAccount, Fault> {
        let names = |it: &Account| [it.to_string(), it.login.clone(), it.id.to_string()];
        let found: Vec<_> = self
            .accounts
            .iter()
            .filter(|it| names(&it.account).iter().any(|name| name.eq_ignore_ascii_case(typed)))
            .collect();
        let all: Vec<_> = self.accounts.iter().map(|it| it.account.to_string()).collect();
        let problem = match found[..] {
            [only] => return Ok(only),
            [] => "there is no account",
            _ => "several accounts are",
        };
        let hint = format!(
            "{} `sarctl account` adds one.",
            suggest(typed, all.iter().map(String::as_str))
        );
        Err(Fault::new(Code::NotFound, format!("{problem} `{}`", clip(typed, 80)), hint))
    }
}

impl Services {
    /// The account's token, refreshed first if it is about to expire.
    pub(crate) async fn access(self: &Arc<Self>, account: &Account) -> Result<Access, Setback> {
        let (services, account) = (self.clone(), account.clone());
        // A refresh voids the old tokens, so it must not be dropped before the new ones are saved.
        let access = tokio::spawn(async move { services.fresh_access(&account).await });
        access.await.map_err(|error| Setback::Unreachable(error.to_string()))?
    }

    async fn fresh_access(&self, account: &Account) -> Result<Access, Setback> {
        let _one_at_a_time = self.refreshing.lock().await;
        let (settings, Account { provider, url, .. }) = (self.settings(), account.clone());
        let saved = settings.accounts.iter().find(|saved| saved.account.is(account));
        let saved = saved.ok_or_else(|| Setback::Refused(format!("{account} has been removed")))?;
        let grant: Grant = self.unseal_value(&seal_id(account), &saved.sealed)?;
        let is_due = grant.expires_at.is_some_and(|at| at < Timestamp::now() + REFRESH_AHEAD);
        let Some((client, refresh)) = grant.client.zip(grant.refresh).filter(|_| is_due) else {
            return Ok(Access { provider, url, token: grant.access.into() });
        };
        let tokens = self
            .ports
            .forges
            .authority(provider, &url)
            .refresh(&client.application(), &refresh.into())
            .await?;
        let renewed = self.seal_account(saved.account.clone(), &tokens, Some(client));
        self.change_settings(None, |_| Ok((SettingsEvent::AccountSaved(renewed), ()))).await?;
        Ok(Access { provider, url, token: tokens.access })
    }

    fn seal_account(
        &self,
        account: Account,
        tokens: &Tokens,
        client: Option<Client>,
    ) -> SealedAccount {
        let plain = |secret: &SecretString| secret.expose_secret().to_owned();
        let (access, refresh) = (plain(&tokens.access), tokens.refresh.as_ref().map(plain));
        let grant = Grant { access, refresh, expires_at: tokens.expires_at, client };
        SealedAccount { sealed: self.seal_value(&seal_id(&account), &grant).into(), account }
    }
}

impl Client {
    pub fn application(&self) -> Application {
        Application {
            client_id: self.id.clone(),
            client_secret: self.secret.clone().map(Into::into),
        }
    }
}

/// For a call that somebody waits for, and which is therefore not retried.
impl From<Setback> for Fault {
    fn from(setback: Setback) -> Self {
        match setback {
            Setback::Failed(fault) => fault,
            Setback::Refused(said) => Fault::new(
                Code::Unauthorized,
                format!("the forge refuses: {said}"),
                "Check the token, or sign in again.",
            ),
            Setback::RateLimited { wait } => Fault::new(
                Code::HandlerError,
                "the forge's rate limit is reached",
                format!("Try again in {} s.", wait.as_secs()),
            ),
            Setback::Unreachable(cause) => {
                Fault::new(Code::HandlerError, cause, "Check the URL, and try again.")
            }
        }
    }
}

fn seal_id(account: &Account) -> String {
    format!("account {} at {}", account.id, account.url)
}
